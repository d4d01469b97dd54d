"""Batches and states on Ray, beside those of the local back end."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import zarr

import feedrail as fr
from backends.ray.support import blocks, on_ray, tasks_of, wide_files
from support import all_ids, ids
from support.numbered import files, take
from support.tables import assert_same, every_type


def noisy(batch):
    return {"id": batch["id"] * 1000 + fr.rng().integers(1000, size=len(batch["id"]))}


class Noisy:
    def __call__(self, batch):
        return noisy(batch)


def thrice(batch):
    for _ in range(3):
        yield noisy(batch)


PLANS = {
    "fused with the read": lambda ds: ds.map_batches(noisy, batch_size=7).shuffle(window=90),
    "after a shuffle": lambda ds: ds.shuffle(window=90).map_batches(noisy, batch_size=7),
    "several phases": lambda ds: (
        ds.filter(expr=pc.field("id") != 5).map_batches(noisy).map_batches(Noisy).limit(700)
    ).map_batches(thrice),
    "beside rows in memory": lambda ds: (
        ds.union(fr.from_numpy({"id": np.arange(3000)})).shuffle(window=500).map_batches(noisy)
    ),
    "a split of a shard": lambda ds: ds.train_test_split(0.3)[0].shuffle(window=64).shard(1, 3),
}


@pytest.mark.parametrize("plan", PLANS)
def test_batches_are_the_same_and_a_state_loads_on_the_other_back_end(tmp_path, plan):
    local = PLANS[plan](files(tmp_path, [300, 10, 0, 450])()).with_options(seed=3)
    expected = ids(local.iter_batches(batch_size=32, epoch=2))
    for first, second in [(local, on_ray(local)), (on_ray(local), local)]:
        seen, state = take(first.iter_batches(batch_size=32, epoch=2), 3)
        rest = second.iter_batches(batch_size=32, epoch=0)
        rest.load_state_dict(state)
        assert seen + ids(rest) == expected


@pytest.mark.parametrize("shuffled", [False, True])
def test_splits_larger_than_a_tasks_credit_give_the_same_blocks(tmp_path, shuffled):
    local = wide_files(tmp_path, 3, 250_000)
    local = local.shuffle(window=100_000) if shuffled else local
    remote = on_ray(local, memory_limit="32MiB")
    for found, expected in zip(
        *(each.iter_batches(batch_size=None) for each in (remote, local)), strict=True
    ):
        np.testing.assert_array_equal(found["x7"], expected["x7"])
    assert sum(tasks_of(remote)[0].values()) > 6


def test_every_type_comes_back_from_a_worker_that_read_it(tmp_path):
    table = every_type(3).drop_columns(["fixed", "fixed_floats"])
    pq.write_table(table, tmp_path / "a.parquet")
    assert_same(on_ray(fr.read_parquet(tmp_path)).to_arrow(), fr.read_parquet(tmp_path).to_arrow())


def test_a_slice_without_nulls_keeps_its_blocks_container_on_a_worker(tmp_path):
    pq.write_table(pa.table({"n": [1, 2, 3, None]}), tmp_path / "a.parquet")
    kinds = fr.read_parquet(tmp_path).map_batches(
        lambda batch: {"id": [np.ma.isMaskedArray(batch["n"])]}, batch_size=1
    )
    assert all_ids(on_ray(kinds)) == all_ids(kinds) == [True] * 4


def test_batches_are_the_loops_own_to_change():
    loader = on_ray(fr.range_tensor(1000, shape=(100,))).iter_batches(batch_size=500)
    for _ in range(2):
        batches = list(loader)
        assert batches[1]["data"][0, 0] == 500
        batches[1]["data"][:] = -1


def test_a_zarr_array_warns_only_if_no_worker_finds_a_chunk(tmp_path, recwarn):
    array = zarr.create_array(tmp_path / "a", shape=(64, 2), chunks=(4, 2), dtype="i4")
    with pytest.warns(UserWarning, match="no chunk was found"):
        on_ray(fr.read_zarr(tmp_path / "a", override_num_blocks=16)).take_all()
    array[20:24] = 7
    found = on_ray(fr.read_zarr(tmp_path / "a", override_num_blocks=16)).take_batch(100)
    np.testing.assert_array_equal(found["data"], array[:])
    assert not [each for each in recwarn if "no chunk" in str(each.message)]


def test_a_source_that_shuffles_its_own_chunks_does_so_on_the_workers(tmp_path):
    array = zarr.create_array(tmp_path / "a", shape=(48, 4096), chunks=(8, 1024), dtype="i4")
    array[:] = np.arange(48).repeat(4096).reshape(48, -1)
    local = fr.read_zarr(tmp_path / "a").shuffle(5, window="chunk")
    found, expected = (each.take_batch(48)["data"] for each in (on_ray(local), local))
    np.testing.assert_array_equal(found, expected)
    assert list(found[:8, 0]) != sorted(found[:8, 0])


def test_the_drivers_seed_holds_on_the_workers(monkeypatch):
    monkeypatch.setenv("FEEDRAIL_SEED", "11")
    local = fr.range(200).train_test_split(0.5)[0].map_batches(noisy)
    assert all_ids(on_ray(local)) == all_ids(local)


def test_counting_and_keeping_rows_run_on_the_workers():
    driver = os.getpid()
    elsewhere = blocks(6, 10).filter(lambda row: os.getpid() != driver and row["id"] % 2)
    assert elsewhere.count() == 30
    kept = elsewhere.materialize().map(lambda row: {"id": row["id"] * (os.getpid() != driver)})
    assert all_ids(kept) == list(range(1, 60, 2))
    assert all_ids(fr.range(2).union(elsewhere).limit(3)) == [0, 1, 1]


def test_a_damaged_file_is_reported_by_its_path_and_skips_count_over_all_workers(tmp_path):
    read = files(tmp_path, [5] * 8, "tfrecords")
    for path in sorted(tmp_path.iterdir())[2:]:
        path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(fr.DataError, match="002.tfrecords"):
        on_ray(read()).take_all()
    with pytest.warns(UserWarning, match="skipped bad input"):
        skipping = on_ray(read(on_error="skip"))
        assert len(all_ids(skipping)) == 34
        assert skipping.stats().to_dict()["operators"][0]["skipped"] == 6
        with pytest.raises(fr.DataError, match="max_errors=5"):
            on_ray(read(on_error="skip", max_errors=5)).take_all()


def test_an_unknown_back_end_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="backend must be one of 'local', 'ray'"):
        fr.range(1).with_options(backend="dask")
    monkeypatch.setenv("FEEDRAIL_BACKEND", "dask")
    with pytest.raises(ValueError, match="FEEDRAIL_BACKEND"):
        fr.range(1).take()
