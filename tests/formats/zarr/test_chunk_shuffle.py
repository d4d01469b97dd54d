"""Long rows are shuffled on their way out of the chunks, which must not show in the result."""

import numpy as np
import pytest
from zarr import codecs

import feedrail as fr
from formats.zarr.reference import assert_same, gather, numbers, write
from support import all_ids, flat, ids

LAYOUTS = {
    "whole rows": {"chunks": (6, 4, 600)},
    "one row": {"chunks": (1, 4, 600)},
    "Blosc blocks": {
        "chunks": (6, 3, 300),
        "compressors": codecs.BloscCodec(cname="zstd", blocksize=4096),
    },
    "version 2": {"chunks": (6, 3, 300), "zarr_format": 2},
    "shards": {"chunks": (6, 2, 300), "shards": (12, 4, 600)},
    "transposed rows": {"chunks": (6, 3, 300), "filters": codecs.TransposeCodec(order=(0, 2, 1))},
}


def store(folder, layout):
    values = numbers(41, 4, 600)
    values[12:18] = 0  # the fill value, so that these chunks are absent
    version = {"zarr_format": LAYOUTS[layout].get("zarr_format", 3)}
    write(folder, values.astype(">f4") if layout == "version 2" else values, "u", **LAYOUTS[layout])
    write(folder, np.arange(41), "id", chunks=(25,), **version)
    write(folder, np.array([f"row {n}" for n in range(41)], "T"), "name", chunks=(4,), **version)
    return values


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("index", [np.s_[:, :], np.s_[38:2:-2, 1:], np.s_[3:, 1]], ids=str)
def test_columns_stay_aligned_and_rows_stay_in_their_step(tmp_path, layout, index):
    values = store(tmp_path, layout)
    dataset = fr.read_zarr(tmp_path, ["u", "id", "name"], select=index).shuffle(window="chunk")
    found = gather(dataset)
    rows = found["id"]

    assert sorted(rows) == sorted(range(41)[index[0]])
    assert_same(found["u"], values[rows, index[1]])
    assert list(found["name"]) == [f"row {n}" for n in rows]
    steps = rows // LAYOUTS[layout]["chunks"][0]
    assert np.count_nonzero(np.diff(steps)) == len(set(steps)) - 1
    reading, shuffling = dataset.stats().to_dict()["operators"]
    assert shuffling["rows"]["total"] == reading["rows"]["total"] == len(rows)
    assert shuffling["cpu_s"]["total"] == 0


def test_rows_may_run_along_a_later_axis(tmp_path):
    values = numbers(3, 20, 400)
    write(tmp_path, values, chunks=(2, 6, 400))
    found = gather(fr.read_zarr(tmp_path, select=np.s_[1]).shuffle(window="chunk"))["data"]
    assert_same(found[np.argsort(found[:, 0])], values[1])


def test_the_rows_of_each_step_get_an_order_of_their_own_in_each_epoch(tmp_path):
    store(tmp_path, "whole rows")
    dataset = fr.read_zarr(tmp_path, ["u", "id"], select=np.s_[:36]).shuffle(window="chunk")
    loader = dataset.iter_batches(batch_size=6)
    orders = {tuple(n % 6 for n in batch) for _ in range(2) for batch in ids(loader)}
    assert len(orders) >= 11


def test_ranks_resume_in_the_middle_of_a_step_at_any_world_size(tmp_path):
    store(tmp_path, "shards")
    dataset = fr.read_zarr(tmp_path, ["u", "id"]).shuffle(3, window="chunk")

    def loader(rank, world, states=None):
        made = dataset.shard(rank, world, remainder="keep").iter_batches(batch_size=4, epoch=1)
        if states:
            made.load_state_dict(states)
        return made

    seen, states = [], []
    for rank in range(2):
        running = loader(rank, 2)
        batches = iter(running)
        seen += flat(ids([next(batches), next(batches)]))
        states.append(running.state_dict())
        assert ids(loader(rank, 2, states[-1])) == ids(batches)
    seen += flat(flat(ids(loader(rank, 3, states)) for rank in range(3)))
    assert sorted(seen) == list(range(41))


def test_ranks_whose_plans_have_other_seeds_share_a_shuffle_that_has_its_own(tmp_path):
    store(tmp_path, "whole rows")
    dataset = fr.read_zarr(tmp_path, ["u", "id"]).shuffle(3, window="chunk")
    shards = [dataset.with_options(seed=n).shard(n, 5, remainder="keep") for n in range(5)]
    assert sorted(flat(map(all_ids, shards))) == list(range(41))
