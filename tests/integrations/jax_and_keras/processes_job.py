"""Global arrays and Keras's distributions, on two processes of two devices each."""

import sys

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from pytest import raises
from scenarios import run_checks, run_examples

import feedrail as fr

RANK, ADDRESS = int(sys.argv[2]), sys.argv[3]
EARLY = fr.range(8).iter_jax_batches()
jax.distributed.initialize(
    ADDRESS, 2, RANK, cluster_detection_method="deactivate", coordinator_bind_address=ADDRESS
)

DEVICES = np.array(jax.devices())
SPLIT = NamedSharding(Mesh(DEVICES, ("data",)), P("data"))


def over(devices, *spec):
    return NamedSharding(Mesh(devices, ("data", "model")), P("data", *spec))


def whole(batches, column="id"):
    return [process_allgather(batch[column], tiled=True).tolist() for batch in batches]


def steps_of(ds, size, order=(0, 1), epoch=0):
    shares = [ds.shard(rank, 2).iter_batches(batch_size=size, epoch=epoch) for rank in order]
    return [[*a["id"], *b["id"]] for a, b in zip(*shares, strict=True)]


def check_a_dataset_is_sharded_once():
    ds = fr.range(40).shuffle(seed=1)
    for given in (ds, ds.shard(), ds.shard(RANK, 2)):
        loader = given.iter_jax_batches(sharding=SPLIT, batch_size=8, epoch=0)
        assert len(loader) == 3
        assert [whole(loader), whole(loader)] == [steps_of(ds, 8), steps_of(ds, 8, epoch=1)]
    own = fr.from_numpy({"id": np.arange(2) + 2 * RANK}).shard(0, 1)
    assert whole(own.iter_jax_batches(sharding=SPLIT)) == [[0, 1, 2, 3]]


def check_datasets_that_differ_are_not_shared_out():
    with raises(fr.UsageError, match="Build the same dataset"):
        list(fr.range(16).shuffle(seed=RANK).iter_jax_batches(sharding=SPLIT, batch_size=4))


def check_ranks_follow_the_mesh():
    ds = fr.range(16).shuffle(seed=1)
    loader = ds.iter_jax_batches(sharding=over(DEVICES[::-1].reshape(2, 2)), batch_size=4, epoch=0)
    batches = list(loader)
    assert loader.state_dict()["rank"] == 1 - RANK
    local = [batch["id"].addressable_data(0).tolist() for batch in batches]
    assert local == [b["id"].tolist() for b in ds.shard(1 - RANK, 2).iter_batches(batch_size=4)]


def check_processes_that_hold_the_same_rows_get_the_same():
    values = np.arange(32).reshape(8, 4)
    ds = fr.from_numpy({"id": np.arange(8), "x": values})
    sharding = over(DEVICES.reshape(2, 2).T, "model")
    for given in (ds, ds.shard()):
        (batch,) = given.iter_jax_batches(sharding=sharding)
        assert whole([batch]) == [list(range(8))] and whole([batch], "x") == [values.tolist()]
    with raises(fr.UsageError, match="part 0 of 1.*without a rank"):
        ds.shard(RANK, 2).iter_jax_batches(sharding=sharding)
    with raises(fr.UsageError, match="preserve_order"):
        ds.iter_jax_batches(sharding=sharding, preserve_order=False)
    with raises(fr.UsageError, match="different parts"):
        ds.iter_jax_batches(sharding={"x": sharding, "id": SPLIT})


def check_33_rows_are_evaluated_once_or_refused():
    batches = list(fr.range(33).iter_jax_batches(sharding=SPLIT, batch_size=4, pad_last_batch="v"))
    assert sorted(np.array(whole(batches))[np.array(whole(batches, "v"))]) == list(range(33))
    for rows in (33, 34):
        with raises(fr.UsageError, match="do not divide.*pad_last_batch"):
            next(iter(fr.range(rows).iter_jax_batches(sharding=SPLIT, batch_size=4)))
    assert (
        len(whole(fr.range(33).iter_jax_batches(sharding=SPLIT, batch_size=4, drop_last=True))) == 4
    )


def check_parts_that_could_differ_are_refused():
    for ds in (fr.range(33), fr.range(32).filter(lambda row: row["id"] > 3)):
        with raises(fr.UsageError, match="equally many rows"):
            next(iter(ds.shard(remainder="keep").iter_jax_batches(sharding=SPLIT)))
    ragged = fr.from_items([{"t": [1] * (1 + n % 4 // 2)} for n in range(8)])
    with raises(fr.UsageError, match="pad_to"):
        ragged.iter_jax_batches(sharding=SPLIT, pad_value=0)
    with raises(fr.UsageError, match="one shape"):
        list(ragged.iter_jax_batches(sharding=SPLIT, batch_size=2))
    (batch,) = ragged.iter_jax_batches(sharding=SPLIT, pad_value=0, pad_to=3)
    assert batch["t"].shape == (8, 3)


def check_local_arrays_are_not_duplicated_unasked():
    for loader in (EARLY, fr.range(8).iter_jax_batches(sharding=jax.local_devices()[1])):
        with raises(fr.UsageError, match="same rows.*shard"):
            list(loader)
    (batch,) = fr.range(8).shard().iter_jax_batches()
    assert sorted(process_allgather(batch["id"]).ravel()) == list(range(8))
    assert len(next(iter(fr.range(8).shard(0, 1).iter_jax_batches()))["id"]) == 8


def check_a_gathered_state_resumes_on_any_number_of_processes():
    ds = fr.range(40).shuffle(seed=2)
    loader = ds.iter_jax_batches(sharding=SPLIT, batch_size=4, epoch=0)
    batches = iter(loader)
    (seen,) = whole([next(batches)])
    state = loader.state_dict(gather=True)
    assert "torch" not in sys.modules
    assert [each["rank"] for each in state["states"]] == [0, 1]
    again = ds.iter_jax_batches(sharding=SPLIT, batch_size=4, epoch=0)
    again.load_state_dict(state)
    assert whole(again) == steps_of(ds, 4)[1:]
    alone = ds.shard(0, 1).iter_batches(epoch=0)
    alone.load_state_dict(state)
    assert sorted([*seen, *next(iter(alone))["id"]]) == list(range(40))


def check_all_raise_if_one_cannot_save():
    loader = fr.range(4000).shard(RANK, 2).iter_batches(batch_size=4, preserve_order=RANK == 0)
    batches = iter(loader)
    next(batches)
    with raises(fr.UsageError, match="preserve_order=False"):
        loader.state_dict(gather=True)


def check_the_manuals_example():
    names = run_examples("jax.md")
    assert names["count"] == 33 and np.allclose(names["w"], [1, -2, 3], atol=0.1)


def check_keras_shards_once_under_data_parallel():
    import keras
    from models import Recorder, order_of, table

    ds = table(32).shuffle(seed=4)
    made_before = ds.to_keras(x="x", y="y", batch_size=4)
    with keras.distribution.DataParallel().scope():
        model = Recorder.compiled()
        for data in (made_before, ds.shard().to_keras(x="x", y="y", batch_size=4)):
            model.fit(data, epochs=2, verbose=0)
            expected = [n for e in range(2) for step in steps_of(ds, 4, epoch=e) for n in step]
            assert model.trained() == expected and sorted(expected[:32]) == order_of(table(32))
            assert data.state_dict(gather=True)["initial_epoch"] == 2
        data = table(33).to_keras(x="x", y="id", batch_size=4, pad_last_batch="valid")
        assert abs(model.evaluate(data, verbose=0) - 16) < 1e-4
        assert sorted(model.evaluated()) == list(range(33))


run_checks(globals())
