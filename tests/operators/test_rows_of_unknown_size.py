"""Sorted data mixes also where only the user's code knows how large the rows are."""

import itertools
import re
import warnings

import numpy as np
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids, flat, ids

LARGE = 2**17  # A default window holds about a thousand such rows.
SHARDS = 32


def labels_in_first_batch(dataset):
    with warnings.catch_warnings(action="error"):
        return len(set(dataset.shuffle().take_batch(256)["label"]))


def load(row):
    return {"label": row["id"] // 1000, "x": np.zeros(LARGE, "u1")}


def same(row):
    return row


def load_all(batch):
    return {"label": batch["id"] // 1000, "x": np.zeros((len(batch["id"]), LARGE), "u1")}


def large_batches(shard, first_row=0):
    for row in range(first_row, 2000, 4):
        rows = min(4, 2000 - row)
        yield {"label": np.full(rows, shard), "x": np.zeros((rows, LARGE), "u1")}


class Uncounted:
    num_splits = SHARDS

    def read(self, split, first_row):
        return large_batches(split, first_row)


class Counted(Uncounted):
    def count(self, split):
        return 2000


@pytest.mark.parametrize(
    "after",
    [
        lambda rows: rows,
        lambda rows: rows.filter(lambda row: True).map(lambda row: row),
        lambda rows: rows.filter(expr=pc.field("label") >= 0).train_test_split(0.1)[0],
    ],
    ids=["alone", "functions", "native steps"],
)
def test_a_map_that_loads_its_rows_is_mixed_as_by_a_permutation(after):
    assert labels_in_first_batch(after(fr.range(100_000).map(load))) >= 85


@pytest.mark.parametrize(
    "dataset",
    [
        fr.from_generator(large_batches, SHARDS),
        fr.from_generator(large_batches, SHARDS).map_batches(lambda batch: batch),
        fr.from_source(Uncounted()),
        fr.from_source(Counted()),
    ],
    ids=["generator", "generator and function", "uncounted", "counted"],
)
def test_large_rows_of_the_users_come_from_all_open_shards(dataset):
    assert labels_in_first_batch(dataset) == 16


def test_batches_larger_than_the_window_are_taken_in_parts():
    rows = fr.from_generator(lambda shard: [{"label": np.full(5000, shard)}], SHARDS)
    assert len(set(rows.shuffle(window=256).take_batch(256)["label"])) == 16


@pytest.mark.parametrize(
    ("enlarged", "name"),
    [
        (lambda rows: rows.map_batches(load_all), "map_batches(load_all)"),
        (lambda rows: rows.map(load, concurrency=1), "map(load)"),
        (lambda rows: fr.mix([rows.map(load)] * 2, [1, 1]), "map(load)"),
    ],
    ids=["batches", "serial", "mix"],
)
def test_a_function_that_cannot_move_is_told_to_follow_the_shuffle(enlarged, name):
    rows = fr.range(100_000)
    with pytest.warns(UserWarning, match=re.escape(name) + ".*after the shuffle"):
        enlarged(rows).shuffle().take(1)
    assert labels_in_first_batch(enlarged(rows.shuffle())) >= 85


def test_a_map_that_shrinks_what_a_function_made_stays_before_the_shuffle():
    labels = fr.range(3000).map_batches(load_all).map(lambda row: {"label": row["label"]})
    assert labels_in_first_batch(labels.with_options(memory_limit="64MiB")) == 3


class Numbering:
    def __init__(self):
        self.numbers = itertools.count()

    def __call__(self, row):
        return row | {"call": next(self.numbers)}


@pytest.mark.parametrize(
    "numbered",
    [
        lambda rows: rows.map(Numbering).shuffle(),
        lambda rows: rows.map(Numbering(), concurrency=1).shuffle(),
        lambda rows: rows.map(same).map(Numbering).map(same).shuffle(),
    ],
    ids=["class", "concurrency", "between maps"],
)
def test_a_serial_function_sees_the_rows_in_order(numbered):
    rows = numbered(fr.range(100, override_num_blocks=1)).take_all()
    assert sorted((row["id"], row["call"]) for row in rows) == [(n, n) for n in range(100)]


def test_a_state_knows_whether_the_shuffle_went_first():
    def loader(concurrency):
        return fr.range(100).map(same, concurrency=concurrency).shuffle().iter_batches(batch_size=9)

    with loader(2) as first:
        next(iter(first))
        state = first.state_dict()
    loader(3).load_state_dict(state)
    with pytest.raises(ValueError, match="plan"):
        loader(1).load_state_dict(state)


def uneven_batches(shard):
    sizes = np.random.default_rng(shard).integers(1, 14, size=2 + shard % 5)
    yield from (
        {"id": part} for part in np.split(np.arange(sizes.sum()) + 100 * shard, sizes.cumsum()[:-1])
    )


def test_shards_that_take_turns_by_batches_resume_anywhere(backend):
    rows = fr.from_generator(uneven_batches, 20)
    whole = rows.map_batches(lambda batch: batch | {"size": [len(batch["id"])] * len(batch["id"])})
    dataset = rows.shuffle(window=40)
    loader, batches, states = dataset.iter_batches(batch_size=23), [], []
    for batch in loader:
        batches.append(list(batch["id"]))
        states.append(loader.state_dict())
    assert sorted(flat(batches)) == all_ids(rows)
    assert flat(batches) == all_ids(dataset.with_options(backend="local", threads=1))
    for done, state in list(enumerate(states[:-1], 1))[:: 1 if backend == "local" else 6]:
        resumed = dataset.iter_batches(batch_size=23)
        resumed.load_state_dict(state)
        assert ids(resumed) == batches[done:]
    # Each batch still reaches a function in one call.
    assert sorted(all_ids(whole.shuffle(), "size")) == sorted(all_ids(whole, "size"))
