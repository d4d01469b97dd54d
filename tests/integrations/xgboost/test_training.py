"""Training in one process, beside plain XGBoost."""

import gc
import os
import signal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx
from feedrail.xgboost import _matrix, _rows


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(_matrix, "_BATCH_BYTES", 5000)
    monkeypatch.setattr(_matrix, "_PAGE_BYTES", 30_000)
    monkeypatch.setattr(_rows, "_SAMPLING_BYTES", 50_000)


def plain(params, features, rounds=10, **info):
    matrix = xgboost.QuantileDMatrix(features, enable_categorical=True, nthread=1, **info)
    return xgboost.train(params, matrix, rounds)


def assert_same(ours, theirs, features):
    np.testing.assert_allclose(
        ours.inplace_predict(features), theirs.inplace_predict(features), atol=1e-6
    )


@pytest.mark.parametrize("external_memory", [False, True])
def test_without_sampling_the_model_is_plain_xgboosts(
    frame, folder, params, external_memory, tmp_path
):
    result = frx.train(
        params,
        fr.read_parquet(folder),
        label_column="label",
        sketch_rows=None,
        external_memory=external_memory,
        temp_dir=tmp_path,
    )
    gc.collect()
    assert not list(tmp_path.iterdir())
    result.booster.save_model(tmp_path / "model.json")
    features = frame.drop(columns="label")
    alone = xgboost.Booster(model_file=tmp_path / "model.json")
    assert alone.feature_names == list(features)
    assert_same(alone, plain(params, features, label=frame.label), features)


def test_the_best_model_of_early_stopping_keeps_its_categories():
    ds = fr.from_items([{"city": "abc"[n % 3], "label": n % 3} for n in range(90)])
    stop = xgboost.callback.EarlyStopping(rounds=2, save_best=True)
    options = {"evals": {"all": ds}, "callbacks": [stop], "verbose_eval": False}
    booster = frx.train({"eta": 1, "nthread": 1}, ds, label_column="label", **options).booster
    found = frx.predict(booster, fr.from_items([{"city": "c"}, {"city": "a"}])).take_batch()
    assert found["predictions"] == pytest.approx([2, 0], abs=0.01)
    assert booster.best_iteration == booster.num_boosted_rounds() - 1


def test_weights_margins_and_a_missing_marker_reach_xgboost(frame, params):
    rng = np.random.default_rng(0)
    data = frame.assign(w=rng.integers(1, 5, len(frame)), m=rng.normal(size=len(frame)))
    ours = frx.train(
        params,
        fr.from_pandas(data),
        label_column="label",
        feature_columns=["n", "b"],
        weight_column="w",
        base_margin_column="m",
        missing=3,
    )
    features = data[["n", "b"]]
    theirs = plain(params, features, label=data.label, weight=data.w, base_margin=data.m, missing=3)
    assert_same(ours.booster, theirs, features)


def test_an_index_that_pandas_stored_is_a_feature_only_on_request(frame, tmp_path):
    frame.sample(500, random_state=0).to_parquet(tmp_path / "rows.parquet")
    ds, index = fr.read_parquet(tmp_path), "__index_level_0__"
    assert frx.dmatrix(ds, label_column="label").feature_names == ["a", "b", "n", "city"]
    assert frx.dmatrix(ds, label_column="label", feature_columns=[index]).feature_names == [index]


def test_tensors_give_features_and_several_labels():
    x = np.random.default_rng(0).random((500, 2, 3), np.float32)
    y = x[:, 0, :2] * 2
    ours = frx.train({"nthread": 1}, fr.from_numpy({"x": x, "y": y}), label_column="y").booster
    assert ours.feature_names == [f"x_{i}" for i in range(6)]
    assert_same(ours, plain({"nthread": 1}, x.reshape(500, 6), label=y), x.reshape(500, 6))


@pytest.mark.parametrize("external_memory", [False, True])
def test_ranking_groups_stay_whole_across_blocks(queries, external_memory):
    params = {"objective": "rank:ndcg", "nthread": 1}
    # A bin for each value: XGBoost's sketch weights a query's first row by the one before it in
    # the same batch, so its edges would depend a little on the batches.
    queries = queries.round(1)
    ds = fr.from_pandas(
        queries.assign(qid="q" + (99 - queries.qid).astype(str)), override_num_blocks=9
    )
    roles = {"label_column": "label", "qid_column": "qid", "weight_column": "w"}
    ours = frx.train(params, ds, external_memory=external_memory, **roles).booster
    features, weights = queries[["x", "y"]], queries.groupby("qid").w.first()
    theirs = plain(params, features, label=queries.label, qid=queries.qid, weight=weights)
    assert_same(ours, theirs, features)
    with pytest.raises(fr.DataError, match="not consecutive"):
        frx.train(params, ds.shuffle(), **roles)
    with pytest.raises(fr.DataError, match="same weight"):
        frx.train(params, ds.with_column("w", pc.abs(pc.field("x"))), **roles)


def test_bins_come_from_all_over_sorted_data():
    x = np.arange(200_000, dtype=np.float32)
    rare = np.where(x == 150_001, 1, 0)
    kind = np.where(x == 77_777, "rare", "common")
    ds = fr.from_numpy({"x": x, "rare": rare, "kind": kind, "label": x})
    matrix = frx.dmatrix(ds, label_column="label", sketch_rows=5000, max_bin=16, nthread=1)
    starts, cuts = matrix.get_quantile_cut()
    np.testing.assert_allclose(cuts[1:16], np.arange(1, 16) * 12_500, atol=5000)
    assert matrix.num_row() == len(x) and cuts[0] < 0 and cuts[16] > x[-1]
    assert 1 in cuts[starts[1] : starts[2]] and 1 in cuts[starts[2] :]


def test_a_function_sees_each_row_once(frame, params):
    seen = []

    def note(batch):
        seen.append(len(batch["a"]))
        return batch | {"noise": np.random.random(len(batch["a"]))}

    ds = fr.from_pandas(frame).map_batches(note).shuffle()
    frx.train(params, ds, label_column="label", evals={"train": ds}, sketch_rows=1000)
    assert sum(seen) == len(frame)


def test_metrics_and_early_stopping_are_plain_xgboosts(frame, params):
    first, second = frame[:2000], frame[2000:]  # the second has categories that the first lacks
    params |= {"eta": 1, "eval_metric": ["auc", "logloss"]}
    options = {"num_boost_round": 50, "early_stopping_rounds": 3, "verbose_eval": False}
    first = first.assign(city=first.city.cat.remove_unused_categories())
    train, valid = fr.from_pandas(first), fr.from_pandas(second)
    ours = frx.train(params, train, label_column="label", evals={"t": train, "v": valid}, **options)

    second = second.assign(city=second.city.cat.set_categories(first.city.cat.categories))
    matrix = xgboost.QuantileDMatrix(first.iloc[:, :4], first.label, enable_categorical=True)
    other = xgboost.DMatrix(second.iloc[:, :4], second.label, enable_categorical=True)
    history = {}
    evals = [(matrix, "t"), (other, "v")]
    theirs = xgboost.train(params, matrix, evals=evals, evals_result=history, **options)
    assert ours.booster.best_iteration == theirs.best_iteration < 40
    for name in "tv":
        assert ours.metrics[name]["logloss"] == pytest.approx(history[name]["logloss"], abs=1e-3)


def test_a_matrix_with_a_ref_takes_its_features_and_codes(frame, params):
    matrix = frx.dmatrix(fr.from_pandas(frame), label_column="label", sketch_rows=500)
    part = frame[frame.city == "Oslo"].astype({"city": str}).iloc[:, ::-1]
    other = frx.dmatrix(fr.from_pandas(part), label_column="label", ref=matrix)
    booster = xgboost.train(params, matrix, evals=[(other, "valid")], verbose_eval=False)
    expected = booster.predict(matrix)[frame.city == "Oslo"]
    np.testing.assert_array_equal(booster.predict(other), expected)


def test_external_memory_is_chosen_when_the_matrix_would_not_fit(frame):
    def kind(ds):
        return type(frx.dmatrix(ds, label_column="label", external_memory="auto"))

    ds = fr.from_pandas(frame)
    assert kind(ds) is xgboost.QuantileDMatrix
    assert kind(ds.with_options(memory_limit="100KiB")) is xgboost.ExtMemQuantileDMatrix


class Interrupt(xgboost.callback.TrainingCallback):
    def __init__(self, at=None):
        self.at, self.epochs = at, []

    def after_iteration(self, model, epoch, evals_log):
        self.epochs.append(epoch)
        if epoch == self.at:
            raise InterruptedError
        return False


@pytest.mark.parametrize("patience", [None, 4])
def test_a_resumed_job_ends_like_an_uninterrupted_one(frame, params, tmp_path, patience):
    train, valid = fr.from_pandas(frame).train_test_split(0.8)

    def run(*callbacks, params=params | {"eta": 1}, **options):
        options |= {"num_boost_round": 20, "early_stopping_rounds": patience, "evals": {"v": valid}}
        return frx.train(params, train, label_column="label", callbacks=callbacks, **options)

    whole = run()
    last = whole.booster.num_boosted_rounds() - 1
    assert (last < 19) == bool(patience)
    with pytest.raises(InterruptedError):
        run(Interrupt(last - 2), checkpoint_dir=tmp_path)
    for left in [last - 1, last], []:
        resumed = run(watch := Interrupt(), checkpoint_dir=tmp_path)
        assert watch.epochs == left
        assert resumed.metrics["v"]["logloss"] == pytest.approx(whole.metrics["v"]["logloss"])
        assert resumed.booster.attr("best_iteration") == whole.booster.attr("best_iteration")
        assert_same(resumed.booster, whole.booster, frame.iloc[:, :4])
    with pytest.raises(ValueError, match="other parameters"):
        run(params=params, checkpoint_dir=tmp_path)
    for content in b"{L", b"":
        (tmp_path / "checkpoint.ubj").write_bytes(content)
        with pytest.raises(fr.DataError, match="checkpoint.ubj is damaged"):
            run(checkpoint_dir=tmp_path)


@pytest.mark.parametrize(("first", "second"), [(np.nan, 0), (0, np.nan), (0, 1)])
def test_a_checkpoint_made_with_another_missing_marker_is_refused(
    frame, params, tmp_path, first, second
):
    def run(missing):
        options = {"num_boost_round": 1, "checkpoint_dir": tmp_path, "missing": missing}
        frx.train(params, fr.from_pandas(frame[:100]), label_column="label", **options)

    run(first)
    run(np.float32(first))
    with pytest.raises(fr.UsageError, match="other missing values"):
        run(second)


def test_a_checkpoint_is_for_the_same_labels_in_any_order(frame, params, tmp_path):
    def run(rows):
        options = {"num_boost_round": 1, "checkpoint_dir": tmp_path}
        frx.train(params, fr.from_pandas(rows), label_column="label", **options)

    run(frame)
    run(frame[::-1])
    with pytest.raises(fr.UsageError, match="other labels"):
        run(frame.assign(label=frame.label.where(frame.a > 0, 0)))


CHANGES = {
    "feature": lambda rows: rows.assign(x=rows.x.where(rows.index != 5, 9)),
    "sign": lambda rows: rows.assign(x=-rows.x, y=-rows.y),
    "swapped columns": lambda rows: rows.assign(x=rows.y, y=rows.x),
    "other labels' rows": lambda rows: rows.assign(label=rows.label.to_numpy()[::-1]),
    "other categories' rows": lambda rows: rows.assign(kind=rows.kind.to_numpy()[::-1]),
    "weight": lambda rows: rows.assign(w=rows.w + 1),
    "margin": lambda rows: rows.assign(margin=rows.x),
    "queries": lambda rows: rows.assign(qid=rows.qid // 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_checkpoint_is_for_the_same_values_in_any_order(queries, change, tmp_path):
    rows = queries.assign(w=1.0, margin=0.5, kind=np.where(queries.x > 0, "high", "low"))

    def run(training, held_out):
        roles = {"weight_column": "w", "qid_column": "qid", "base_margin_column": "margin"}
        return frx.train(
            {"objective": "rank:ndcg", "nthread": 1},
            fr.from_pandas(training.reset_index(drop=True)),
            label_column="label",
            evals={"valid": fr.from_pandas(held_out.reset_index(drop=True))},
            num_boost_round=1,
            checkpoint_dir=tmp_path,
            verbose_eval=False,
            **roles,
        )

    assert run(rows, rows).metrics == run(rows[::-1], rows[::-1]).metrics
    with pytest.raises(fr.UsageError, match="other values in the training set"):
        run(CHANGES[change](rows), rows)
    with pytest.raises(fr.UsageError, match="other values in the evaluation sets"):
        run(rows, CHANGES[change](rows))


def test_a_checkpoint_is_for_the_same_earlier_model(frame, params, tmp_path):
    def run(eta):
        earlier = plain(params | {"eta": eta}, frame.iloc[:, :4], 1, label=frame.label)
        options = {"num_boost_round": 1, "checkpoint_dir": tmp_path, "xgb_model": earlier}
        frx.train(params, fr.from_pandas(frame), label_column="label", **options)

    run(0.1)
    run(0.1)
    with pytest.raises(fr.UsageError, match="other trees in xgb_model"):
        run(0.2)


def test_a_resumed_job_keeps_to_its_schedule_of_learning_rates(frame, params, tmp_path):
    def run(*callbacks, **options):
        schedule = xgboost.callback.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch))
        options |= {"label_column": "label", "callbacks": [schedule, *callbacks]}
        return frx.train(params, fr.from_pandas(frame), **options).booster

    with pytest.raises(InterruptedError):
        run(Interrupt(4), checkpoint_dir=tmp_path)
    assert_same(run(checkpoint_dir=tmp_path), run(), frame.iloc[:, :4])


def test_a_missing_marker_may_be_a_numpy_scalar_or_none(frame, params):
    def run(rows, missing):
        ds = fr.from_pandas(rows)
        options = {"label_column": "label", "missing": missing}
        return frx.train(params | {"num_class": None}, ds, **options).booster

    gaps = frame.assign(a=frame.a.where(frame.a < 0.5))
    marked = run(gaps.fillna({"a": -999.9}), np.float64(-999.9))
    assert_same(marked, run(gaps, None), gaps.iloc[:, :4])


def test_parameters_as_pairs_are_refused_since_a_name_may_repeat(frame):
    with pytest.raises(TypeError, match="params must be a dict"):
        frx.train([("eval_metric", "auc")], fr.from_pandas(frame), label_column="label")


def test_training_goes_on_from_a_model(frame, params):
    ds = fr.from_pandas(frame)
    half = frx.train(params, ds, label_column="label", num_boost_round=5).booster
    turned = fr.from_pandas(frame.iloc[:, ::-1])
    whole = frx.train(params, turned, label_column="label", num_boost_round=5, xgb_model=half)
    assert half.num_boosted_rounds() == 5
    assert_same(
        whole.booster, frx.train(params, ds, label_column="label").booster, frame.iloc[:, :4]
    )


def test_progress_is_shown_when_asked_for(frame, params, capsys):
    frx.train(params, fr.from_pandas(frame), label_column="label")
    assert capsys.readouterr() == ("", "")
    frx.train(params, fr.from_pandas(frame).with_options(progress=True), label_column="label")
    assert "/10" in capsys.readouterr().err


def test_ctrl_c_while_quantising_is_not_taken_for_the_end_of_the_data(frame, monkeypatch):
    reset = _matrix._Replay.reset
    resets = iter([False, True])

    def interrupted_reset(self):
        if next(resets, False):
            os.kill(os.getpid(), signal.SIGINT)
        reset(self)

    monkeypatch.setattr(_matrix._Replay, "reset", interrupted_reset)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            frx.dmatrix(fr.from_pandas(frame), label_column="label")
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"label_column": "nope"}, "no column 'nope'"),
        ({}, {"feature_columns": ["x", "label"]}, "'label' is the label"),
        ({"label": [1, None]}, {}, "label 'label' is null"),
        ({"label": ["cat", "dog"]}, {}, "Map its values to numbers"),
        ({"x": [1, 1e300]}, {}, "'x'.*infinite"),
        ({"when": pd.to_datetime(["2024", "2025"])}, {}, "'when' is timestamp"),
        ({"x": pa.array([], "f4"), "label": pa.array([], "f4")}, {}, "no rows"),
        ({}, {"early_stopping_rounds": 2}, "needs an evaluation set"),
        ({}, {"sketch_rows": 0}, "sketch_rows"),
        ({}, {"num_workers": 2, "cpus_per_worker": 5000}, "can never be granted"),
    ],
)
def test_bad_input_is_refused_with_its_cause(columns, options, message):
    ds = fr.from_arrow(pa.table({"x": [1, 2], "label": [0, 1]} | columns))
    with pytest.raises(ValueError, match=message):
        frx.train({}, ds, **{"label_column": "label"} | options)


def test_an_endless_dataset_is_refused(frame):
    with pytest.raises(ValueError, match="for ever"):
        frx.dmatrix(fr.from_pandas(frame).repeat(), label_column="label")
