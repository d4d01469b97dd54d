"""shard(streams=): the same steps at every world size."""

import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids, flat, ids
from support.numbered import files, take

pytestmark = pytest.mark.usefixtures("backend")

GLOBAL_BATCH = 24


def noisy(batch):
    return {"id": batch["id"] * 1000 + fr.rng().integers(1000, size=len(batch["id"]))}


PLANS = {
    "plain": lambda rows: rows,
    "shuffled": lambda rows: rows.shuffle(window=20).map_batches(noisy, batch_size=7),
    "default window": lambda rows: rows.filter(expr=pc.field("id") != 7).shuffle(),
    "mixed": lambda rows: fr.mix([rows.shuffle().repeat(), fr.range(50).repeat()], [3, 1]).limit(
        600
    ),
    "united": lambda rows: rows.union(fr.range(130)).shuffle(window=16),
}


def loaders(dataset, world, state=None, batch_size=None, **sharding):
    made = [
        dataset.shard(rank, world, streams=12, **sharding).iter_batches(
            batch_size=batch_size or GLOBAL_BATCH // world, epoch=0
        )
        for rank in range(world)
    ]
    for loader in made if state else ():
        loader.load_state_dict(state)
    return made


def steps_of(batches_by_rank):
    return [sorted(flat(step)) for step in zip(*batches_by_rank, strict=True)]


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.ray_sample(every=5)
def test_each_step_has_the_same_rows_through_changes_of_world_size(tmp_path, name):
    dataset = PLANS[name](files(tmp_path, [200, 3, 300])())
    expected = steps_of(map(ids, loaders(dataset, 1)))
    assert len(loaders(dataset, 4)[3]) == len(expected)
    steps, state = [], None
    for world in (2, 12, 1, 3):
        taken = [take(loader, 3) for loader in loaders(dataset, world, state)]
        steps += steps_of(batches for batches, _ in taken)
        state = taken[-1][1]
    steps += steps_of(map(ids, loaders(dataset, 4, state)))
    assert steps == expected


@pytest.mark.local_only
def test_a_function_that_filters_runs_in_each_stream_and_needs_all_states():
    dataset = fr.range(900).shuffle(window=30).filter(lambda row: fr.rng().random() < 0.6).repeat()
    expected = steps_of([take(loader, 30)[0] for loader in loaders(dataset, 1)])
    taken = [take(loader, 10) for loader in loaders(dataset, 3)]
    with pytest.raises(ValueError, match="list of all ranks' states"):
        loaders(dataset, 2, taken[0][1])
    rest = [take(loader, 20)[0] for loader in loaders(dataset, 2, [s for _, s in taken])]
    assert steps_of(batches for batches, _ in taken) + steps_of(rest) == expected


def test_a_rank_takes_a_row_from_each_of_its_streams_in_turn():
    assert all_ids(fr.range(13).shard(1, 2, streams=4)) == [4, 10, 5, 11, 6, 12]


@pytest.mark.local_only
@pytest.mark.parametrize("remainder", ["drop", "pad", "keep"])
def test_a_state_from_within_a_turn_keeps_the_ranks_in_step(remainder):
    dataset = fr.range(120)
    taken = [take(loader, 1) for loader in loaders(dataset, 2, batch_size=5, remainder=remainder)]
    rest = loaders(dataset, 3, [state for _, state in taken], remainder=remainder)
    shards = [flat(ids(loader)) for loader in rest]
    lengths = {"drop": [36, 36, 36], "pad": [37, 37, 37], "keep": [36, 37, 37]}
    assert list(map(len, shards)) == lengths[remainder]
    seen = set(flat(shards) + flat(flat(batches for batches, _ in taken)))
    counts = [loader.stats().to_dict()["iterator"] for loader in rest]
    assert sum(count["rows_dropped"] for count in counts) == 120 - len(seen)
    assert len(seen) == (118 if remainder == "drop" else 120)
    assert sum(count["rows_repeated"] for count in counts) == (remainder == "pad")


@pytest.mark.local_only
def test_counts_for_a_rank_are_not_for_each_stream():
    rows = fr.range(1000)
    assert len(all_ids(rows.shard(1, 2, streams=8, rows_per_rank=50))) == 50
    assert len(all_ids(rows.shard(1, 2, streams=8).limit(20))) == 20
    assert len(all_ids(rows.shard(1, 2, streams=8).limit(20).repeat(3))) == 60
    assert len(all_ids(rows.shard(1, 2).limit(20).repeat(3))) == 60
    with pytest.raises(ValueError, match="a rank's 4 streams"):
        all_ids(rows.shard(1, 2, streams=8).limit(21))


@pytest.mark.local_only
def test_other_streams_and_a_world_size_that_does_not_divide_them_are_refused(monkeypatch):
    _, state = take(fr.range(100).shard(0, 2, streams=4).iter_batches(batch_size=4), 2)
    for streams in (None, 8):
        with pytest.raises(ValueError, match="another plan"):
            fr.range(100).shard(0, 2, streams=streams).iter_batches().load_state_dict(state)
    with pytest.raises(ValueError, match="must divide"):
        fr.range(100).shard(0, 3, streams=4)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="must divide"):
        fr.range(100).shard(streams=4).take()
