"""Going to a place in an epoch without the rows before it: seek, and other ranks' cursors."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import flat, ids
from support.numbered import files, take


def noisy(batch):
    return {"id": batch["id"] * 1000 + fr.rng().integers(1000, size=len(batch["id"]))}


PLANS = {
    "counted": lambda rows: rows.shuffle(window=50).repeat(2),
    "default window": lambda rows: rows.shuffle(),
    "chunks": lambda rows: rows.shuffle(window="chunk"),
    "function": lambda rows: rows.shuffle(window=50).map_batches(noisy, batch_size=16),
    "native step, then function": lambda rows: (
        rows.with_column("x", pc.field("id") + 1).map_batches(noisy, batch_size=13).shard(0, 2)
    ),
    "filter": lambda rows: rows.filter(lambda row: row["id"] % 3).shuffle(window=50),
    "shard": lambda rows: (
        rows.union(fr.range(99)).shuffle(window=50).map_batches(noisy).shard(1, 3)
    ),
    "streams": lambda rows: rows.shuffle().shard(1, 2, streams=6),
    "wraps": lambda rows: rows.map(lambda row: row).shard(1, 8, rows_per_rank=200),
}


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("batch_size", [9, None])
@pytest.mark.ray_sample(every=6)
def test_the_next_pass_starts_at_that_batch(tmp_path, backend, name, batch_size):
    dataset = PLANS[name](files(tmp_path, [130, 7, 200], "tfrecords")())
    loader = dataset.iter_batches(batch_size=batch_size, epoch=3)
    expected, following = ids(loader), ids(loader)
    for step in {0, 1, len(expected) // 2, len(expected)}:
        loader.set_epoch(3)
        loader.seek(step)
        state = loader.state_dict()
        assert ids(loader) == expected[step:]
        if step < len(expected):
            loader.load_state_dict(state)
            assert ids(loader) == expected[step:]
    assert ids(loader) == following
    loader.set_epoch(3)
    loader.seek(len(expected) + 1)
    with pytest.raises(ValueError, match=f"the epoch has {len(expected)} batches"):
        ids(loader)


def test_a_dropped_last_batch_is_no_place_to_seek():
    loader = fr.range(105).iter_batches(batch_size=10, drop_last=True)
    loader.seek(11)
    with pytest.raises(ValueError, match="the epoch has 10 batches"):
        ids(loader)


def test_seeking_calls_no_function_for_the_rows_before():
    seen = []
    dataset = (
        fr.range(10**9, override_num_blocks=5000)
        .shuffle(window=1000)
        .map(lambda row: seen.append(1) or row)
    )
    loader = dataset.iter_batches(batch_size=10, prefetch_batches=0)
    loader.seek(10**8 - 5)
    assert len(flat(ids(loader))) == 50
    assert len(seen) <= 1000


def test_a_resume_after_a_trillion_rows_gives_each_row_that_is_left():
    def loader(rank, world):
        rows = fr.range(10**12, override_num_blocks=5000).shuffle(window=50_000)
        return rows.shard(rank, world).iter_batches(batch_size=100, epoch=0)

    def last_batch(rank):
        ending = loader(rank, 4)
        ending.seek(10**12 // 400 - 1)
        return ending

    expected = flat(flat(ids(last_batch(rank))) for rank in range(4))
    rest = [loader(rank, 5) for rank in range(5)]
    state = last_batch(2).state_dict()
    for each in rest:
        each.load_state_dict(state)
    assert sorted(flat(flat(ids(each)) for each in rest)) == sorted(expected)


def test_a_resume_from_thousands_of_ranks_has_a_small_state_and_no_row_twice():
    def loader(rank, world, state=None):
        rows = fr.mix([fr.range(10**6).shuffle(window=100).repeat(), fr.range(10**5)], [9, 1])
        made = rows.shard(rank, world).iter_batches(batch_size=20, epoch=0)
        if state:
            made.load_state_dict(state)
        return made

    before, state = take(loader(5, 4096), 3)
    between, state = take(loader(5, 4000, state), 3)
    after, state = take(loader(5, 4096, state), 3)
    rows = flat(before + between + after)
    assert len(set(rows)) == len(rows) == 180
    assert len(json.dumps(state)) < 10_000


def test_a_rank_that_was_given_nothing_of_an_endless_repeat_can_be_resumed():
    def loader(rank, world, state=None):
        rows = fr.range(40).repeat().limit(21).shard(rank, world, remainder="keep")
        made = rows.iter_batches(batch_size=10, epoch=0)
        if state:
            made.load_state_dict(state)
        return made

    states = [take(loader(rank, 2), 1)[1] for rank in range(2)]
    states = [loader(rank, 2, states).state_dict() for rank in range(2)]
    assert ids(loader(0, 1, states)) == [[10]]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """32 compressed files of unequal size, too large to be counted unasked."""
    folder, random = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    numbers = itertools.count()
    for file in range(32):
        lines = (
            f'{{"id": {next(numbers)}, "text": "{random.bytes(2000).hex()}"}}\n'
            for _ in range(120 + file * 7 % 60)
        )
        with pa.output_stream(str(folder / f"{file:02}.jsonl.zst")) as out:
            out.write("".join(lines).encode())
    return folder, next(numbers)


@pytest.mark.parametrize("world", [5, 16, 50])
def test_shares_by_estimate_hold_every_row_once_and_nothing_else_is_read(corpus, world):
    folder, total = corpus
    rows = fr.read_json(folder).select_columns("id").shuffle(window=100)
    loaders = [
        rows.shard(rank, world, remainder="keep").iter_batches(epoch=0) for rank in range(world)
    ]
    shards = [flat(ids(loader)) for loader in loaders]
    assert sorted(flat(shards)) == list(range(total))
    assert max(map(len, shards)) < 1.2 * total / world
    size = sum(file.stat().st_size for file in folder.iterdir())
    for loader in loaders:
        assert loader.stats().to_dict()["io"]["bytes"] < size / world + 2.5 * size / 32
    assert len(loaders[1]) == -(-len(shards[1]) // 256)


@pytest.mark.parametrize(
    "shard",
    [
        lambda rows, rank, world: rows.shard(rank, world, rows_per_rank=6000 // world),
        lambda rows, rank, world: rows.repeat().limit(6000).shard(rank, world),
    ],
)
def test_any_one_state_serves_ranks_whose_shares_were_estimated(corpus, shard):
    rows = fr.read_json(corpus[0]).select_columns("id").shuffle(window=300)

    def loader(rank):
        return shard(rows, rank, 3).iter_batches(batch_size=100, epoch=0)

    for steps in (7, 18):
        resumed = loader(2)
        resumed.load_state_dict(take(loader(0), steps)[1])
        assert ids(resumed) == ids(loader(2))[steps:]
