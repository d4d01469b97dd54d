"""`to_keras` on the back end that KERAS_BACKEND names."""

import contextlib
import itertools
import json
from unittest import mock

import keras
import numpy as np
from models import Recorder, order_of, table
from pytest import approx, raises
from scenarios import run_checks, run_examples

import feedrail as fr

BACKEND = keras.backend.backend()
KNOWN = table(22).shuffle(seed=5)
UNKNOWN = KNOWN.filter(lambda row: True)
ENDLESS = KNOWN.repeat()
MODEL, BY_FOURS = Recorder.compiled(), Recorder.compiled(steps_per_execution=4)
BY_FOURS.build((None, 2))


def data_of(ds, **options):
    return ds.to_keras(**{"x": "x", "y": "y", "batch_size": 4, "epoch": 0} | options)


def trained(data, model=MODEL, **options):
    model.fit(data, **{"verbose": 0} | options)
    return model.trained()


def stream_of(ds, first, last):
    """The rows of those batches, counted over all epochs."""
    loader = ds.iter_batches(batch_size=4, epoch=0)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    return [n for batch in itertools.islice(batches, first, last) for n in batch["id"].tolist()]


class Crash(keras.callbacks.Callback):
    """Saves the data's state after so many calls, and raises."""

    def __init__(self, data, calls):
        super().__init__()
        self.data, self.left = data, calls

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            self.state = json.dumps(self.data.state_dict())
            raise InterruptedError


def check_three_epochs_have_every_row_in_their_own_order():
    for ds in (KNOWN, UNKNOWN):
        collate = mock.Mock(side_effect=lambda batch: (batch["x"], batch["y"]))
        data = ds.to_keras(batch_size=4, collate_fn=collate)
        model = Recorder.compiled()  # Keras peeks at a batch to build it.
        assert trained(data, model, epochs=3, verbose=1) == order_of(ds, 0, 1, 2)
        assert len(collate.call_args_list) == 18
        assert trained(data, model) == order_of(ds, 3)
    assert order_of(KNOWN, 0) != order_of(KNOWN, 1) and sorted(order_of(KNOWN)) == list(range(22))
    assert len(data_of(KNOWN)) == 6 and data_of(UNKNOWN).num_batches is None


def check_a_later_epoch_may_be_longer_than_the_first():
    ds = table(40).filter(lambda row: fr.rng().random() < 0.5)
    lengths = [len(order_of(ds, epoch)) for epoch in range(20)]
    first = next(e for e in range(19) if lengths[e + 1] > lengths[e] + 4)
    data = data_of(ds, epoch=first, batch_size=1)
    assert trained(data, epochs=2) == order_of(ds, first, first + 1)


def check_validation_and_prediction_read_all_and_move_no_epoch():
    for ds in (KNOWN, UNKNOWN):
        data = data_of(ds)
        MODEL.evaluated()
        assert MODEL.evaluate(data, verbose=0) == approx(0.5)
        assert trained(data, epochs=3, validation_data=data) == order_of(ds, 0, 1, 2)
        assert MODEL.evaluated() == order_of(ds) * 4
        trained(data, epochs=2, validation_data=data_of(ds), validation_steps=2)
        assert MODEL.evaluated() == order_of(ds)[:8] * 2
        assert len(MODEL.predict(data, verbose=0)) == 22
        assert len(BY_FOURS.predict(data, steps=9, verbose=0)) == 22
        assert trained(data) == order_of(ds, 5)
    assert len(Recorder().predict(table(5).select_columns("x").to_keras(), verbose=0)) == 5
    with raises(fr.UsageError, match="endless"):
        MODEL.evaluate(data_of(ENDLESS))


def check_steps_per_epoch_go_on_through_the_passes():
    for ds, model in itertools.product((KNOWN, UNKNOWN, ENDLESS), (MODEL, BY_FOURS)):
        data = data_of(ds)
        assert trained(data, model, epochs=3, steps_per_epoch=5) == stream_of(ds, 0, 15)
        assert trained(data, model, steps_per_epoch=5) == stream_of(ds, 15, 20)


def check_bad_data_leaves_the_model_whole():
    empty = KNOWN.filter(lambda row: False)
    for steps in (None, 2):
        with raises(fr.UsageError, match="gives no batch"):
            trained(data_of(empty), steps_per_epoch=steps)
    with raises(fr.SchemaError, match="no column 'z'"):
        MODEL.evaluate(data_of(KNOWN, y="z"))
    assert trained(data_of(KNOWN)) == order_of(KNOWN)


def check_steps_per_execution_lose_no_batch():
    for ds in (KNOWN, UNKNOWN):
        assert trained(data_of(ds), BY_FOURS, epochs=3) == order_of(ds, 0, 1, 2)


def check_initial_epoch_picks_the_order():
    assert trained(data_of(KNOWN), initial_epoch=2, epochs=4) == order_of(KNOWN, 2, 3)
    data = data_of(KNOWN)
    data.set_epoch(7)
    assert trained(data, initial_epoch=2, epochs=4) == order_of(KNOWN, 7, 8)
    for ds in (KNOWN, UNKNOWN, ENDLESS):
        rows = trained(data_of(ds), initial_epoch=2, epochs=4, steps_per_epoch=4)
        assert rows == stream_of(ds, 8, 16)


def check_backup_and_restore_goes_on_with_the_epoch_that_failed():
    for ds, steps in ((KNOWN, None), (ENDLESS, 6)):
        for is_resumed in (False, True):
            model, data = Recorder.compiled(), data_of(ds)
            model.build((None, 2))
            callbacks = [
                keras.callbacks.BackupAndRestore("backup"),
                Crash(data, 9 - 9 * is_resumed),
            ]
            with contextlib.nullcontext() if is_resumed else raises(InterruptedError):
                rows = trained(data, model, epochs=3, steps_per_epoch=steps, callbacks=callbacks)
        assert rows == stream_of(ds, 0, 18)  # The restored weights hold the first epoch.


def resumes(ds, model, steps, calls):
    data = data_of(ds)
    crash = Crash(data, calls)
    with raises(InterruptedError):
        model.fit(data, epochs=3, steps_per_epoch=steps, callbacks=[crash], verbose=0)
    before, state = model.trained(), json.loads(crash.state)
    assert data.state_dict() == state
    data = data_of(ds)
    data.load_state_dict(state)
    after = trained(
        data, model, epochs=3, steps_per_epoch=steps, initial_epoch=state["initial_epoch"]
    )
    assert before + after == stream_of(ds, 0, 3 * (steps or 6)), (steps, calls)


def check_a_state_resumes_with_the_first_batch_that_was_not_trained_on():
    for ds, steps in ((KNOWN, None), (UNKNOWN, None), (UNKNOWN, 4), (ENDLESS, 4)):
        for calls in (1, 4, 6, 8):
            resumes(ds, MODEL, steps, calls)
        resumes(ds, BY_FOURS, steps, 2)
        resumes(ds, BY_FOURS, steps, 3)
    with raises(TypeError, match="what state_dict"):
        data_of(KNOWN).load_state_dict(KNOWN.iter_batches(epoch=0).state_dict())
    for change, cause in (({"step": "1"}, "damaged"), ({"version": 2}, "newer")):
        with raises(fr.UsageError, match=cause):
            data_of(KNOWN).load_state_dict(data_of(KNOWN).state_dict() | change)


def check_on_jax_a_state_leaves_out_what_keras_has_taken_ahead_for_an_accelerator():
    with mock.patch("jax.default_backend", lambda: "gpu"):
        for steps, calls in ((None, 2), (None, 5), (None, 6), (4, 5), (4, 6), (4, 7)):
            resumes(KNOWN, MODEL, steps, calls)
        resumes(KNOWN, BY_FOURS, 9, 1)


def check_class_weight_and_sample_weight_reach_the_loss():
    def loss(data, **options):
        return MODEL.fit(data, verbose=0, **options).history["loss"][0]

    assert loss(data_of(table(8)), class_weight={0: 9.0, 1: 3.0}) == approx(1.5)
    weighted = data_of(table(8), sample_weight="id")
    assert loss(weighted) == approx((1 + 3 + 5 + 7) / 8)
    with raises(fr.UsageError, match="not both"):
        loss(weighted, class_weight={1: 2.0})
    MODEL.trained()


def check_columns_become_inputs_labels_and_weights():
    def first(ds, **options):
        return keras.tree.map_structure(np.ndarray.tolist, next(iter(ds.to_keras(**options))))

    ds = fr.from_items([{"a": 1, "b": 2, "c": 3}])
    assert first(ds, x=["b", "a"], y={"out": "c"}) == (([2], [1]), {"out": [3]})
    assert first(ds, y="c") == ({"a": [1], "b": [2]}, [3])
    assert first(ds, y="c", sample_weight="a") == ([2], [3], [1])
    assert first(ds) == {"a": [1], "b": [2], "c": [3]}
    assert first(ds, x="a", y="d", collate_fn=lambda b: b | {"d": -b["c"]}) == ([1], [-3])
    rows = [{"a": 1, "s": "x", "ragged": [1] * n, "big": 2**40, "n": n or None} for n in range(2)]
    assert first(fr.from_items(rows), x="a") == ([1, 1],)
    if BACKEND == "tensorflow":
        assert first(fr.from_items(rows), x="s", y="big") == (["x", "x"], [2**40, 2**40])
    else:
        for column, cause in (("s", "makes no tensor"), ("big", "set_x64_mode")):
            with raises(fr.SchemaError, match=f"column '{column}'.*{cause}"):
                first(fr.from_items(rows), x=column)
    with raises(fr.SchemaError, match="no column 'z'"):
        first(ds, x="z")
    with raises(fr.UsageError, match="4 items"):
        first(ds, collate_fn=lambda b: [b["a"]] * 4)
    with raises(fr.UsageError, match=r"no labels.*y=.*\['id', 'x', 'y'\]"):
        MODEL.fit(table(4).to_keras(), verbose=0)
    with raises(fr.UsageError, match="labels and weights are columns"):
        MODEL.fit(data_of(KNOWN), np.zeros(22))


def check_a_collator_may_return_tensors_of_the_back_end():
    def collate(batch):
        return keras.ops.convert_to_tensor(batch["x"]), keras.ops.cast(batch["y"], "bfloat16")

    data = KNOWN.to_keras(batch_size=4, collate_fn=collate, epoch=0)
    assert "bfloat16" in str(next(iter(data))[1].dtype)
    assert trained(data) == order_of(KNOWN, 1)


def check_padded_lengths_may_change_after_the_first_batches():
    rows = [{"t": [1] * (2 + n // 4), "f": np.ones(3, np.float32)} for n in range(6)]
    tokens, features = keras.Input((None,), name="t"), keras.Input((3,), name="f")
    total = keras.ops.sum(tokens, axis=1) + keras.ops.sum(features, axis=1)
    model = keras.Model({"t": tokens, "f": features}, total)
    data = fr.from_items(rows).to_keras(batch_size=2, pad_value=0)
    assert model.predict(data, verbose=0).tolist() == [5, 5, 5, 5, 6, 6]


def check_on_jax_data_parallel_gives_each_row_once():
    with keras.distribution.DataParallel().scope():
        model = Recorder.compiled(weighted_metrics=["mae"])
        assert trained(data_of(KNOWN), model, epochs=2) == order_of(KNOWN, 0, 1)
        with raises(fr.UsageError, match="has 1 row, .*pad_last_batch"):
            model.evaluate(data_of(table(33)))
        data = data_of(table(33), pad_last_batch="valid", sample_weight="valid")
        assert model.evaluate(data, verbose=0, return_dict=True)["mae"] == approx(16 / 33)
        for steps in (1, 3):
            leaves_repeats_out(Recorder.compiled(metrics=["mse"], steps_per_execution=steps))


def leaves_repeats_out(model):
    data = data_of(table(23), y="id", pad_last_batch="valid")
    expected = approx([np.arange(23).mean(), (np.arange(23) ** 2).mean()])
    assert model.evaluate(data, verbose=0) == expected and model.evaluated() == list(range(23))
    assert len(model.predict(data, verbose=0)) == 23
    losses = model.fit(data_of(table(4)), validation_data=data, epochs=2, verbose=0).history
    assert losses["val_loss"] == approx([11, 11])


def check_evaluation_leaves_out_the_rows_that_fill_the_last_batch():
    leaves_repeats_out(Recorder.compiled(metrics=["mse"]))
    with raises(fr.UsageError, match="dict that still has 'valid'"):
        MODEL.predict(table(4).to_keras(pad_last_batch="valid", collate_fn=lambda b: b["x"]))


def check_the_manuals_example():
    names = run_examples("keras.md")
    losses = names["history"].history["val_loss"]
    assert len(losses) == 3 and losses[2] < losses[0]


run_checks(globals())
