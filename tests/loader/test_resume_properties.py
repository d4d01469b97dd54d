"""Resuming, over random plans, file layouts, world sizes and stopping points."""

import collections
import copy
import json
import os
import random

import numpy as np
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import flat, ids
from support.numbered import files, take

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*skipped bad input"),
    pytest.mark.usefixtures("backend"),
    pytest.mark.ray_sample(every=20),
]

CASES = int(os.environ.get("FEEDRAIL_PROPERTY_CASES", "200"))


def draw(batch):
    return {**batch, "noise": fr.rng().integers(2**40, size=len(batch["id"]))}


def in_parts(batch):
    for part in np.array_split(batch["id"], 3):
        yield {"id": part[part % 7 != 0]}


class Plan:
    """A random dataset, the rows that it should give, and whether counts alone foretell them."""

    def __init__(self, rng, folder):
        self.rng, self.folder = rng, folder
        self.foreseeable = True
        self.sources = 0
        self.dataset, self.rows = self.branch(depth=0)

    def source(self):
        rng, first = self.rng, 1000 * self.sources
        self.sources += 1
        sizes = [rng.choice([0, 1, 7, 30, 90]) for _ in range(rng.randint(1, 5))]
        rows = list(range(first, first + sum(sizes)))
        folder = self.folder / str(first)
        kind = rng.choice(["memory", "parquet", "tfrecords", "damaged", "generator"])
        if kind == "memory":
            return fr.from_numpy(
                {"id": np.array(rows, int)}, override_num_blocks=rng.choice([None, 6])
            ), rows
        if kind == "generator":
            self.foreseeable = False
            return fr.from_generator(
                lambda n: ({"id": rows[n::3][i::2]} for i in range(2)), 3
            ), rows
        read = files(folder, sizes, "parquet" if kind == "parquet" else "tfrecords", first)
        if kind != "damaged" or sizes[0] < 7:
            return read(), rows
        self.foreseeable = False
        data, start = bytearray((folder / "000.tfrecords").read_bytes()), 0
        for _ in range(3):
            start += 16 + int.from_bytes(data[start : start + 8], "little")
        data[start + 13] ^= 1
        (folder / "000.tfrecords").write_bytes(data)
        return read(on_error="skip", max_errors=None), rows[:3] + rows[4:]

    def branch(self, depth):
        rng = self.rng
        dataset, rows = self.source()
        if rng.random() < 0.15 and self.foreseeable:
            dataset, rows = (
                dataset.filter(expr=pc.bit_wise_and(pc.field("id"), 3) != 0),
                [n for n in rows if n & 3],
            )
        for _ in range(rng.randint(0, 4 - depth)):
            step = rng.choice(
                [
                    "shuffle",
                    "shuffle",
                    "map",
                    "filter",
                    "flat_map",
                    "parts",
                    "repeat",
                    "union",
                    "mix",
                ]
            )
            self.foreseeable &= step not in ("filter", "flat_map", "parts")
            if step == "shuffle":
                dataset = dataset.shuffle(window=rng.choice([None, 5, 48, "chunk"]))
            elif step == "map":
                dataset = dataset.map_batches(
                    copy.copy,
                    batch_size=rng.choice([None, 4, 25]),
                    concurrency=rng.choice([None, 1]),
                )
            elif step == "filter":
                dataset, rows = (
                    dataset.filter(lambda row: row["id"] % 5 < 3),
                    [n for n in rows if n % 5 < 3],
                )
            elif step == "flat_map":
                dataset = dataset.flat_map(lambda row: [row] * (row["id"] % 3))
                rows = [n for n in rows for _ in range(n % 3)]
            elif step == "parts":
                dataset, rows = dataset.map_batches(in_parts), [n for n in rows if n % 7]
            elif step == "repeat":
                times = rng.choice([2, 3])
                dataset, rows = dataset.repeat(times), rows * times
            elif depth < 2:
                other, more = self.branch(depth + 1)
                dataset = (
                    dataset.union(other) if step == "union" else fr.mix([dataset, other], [1, 2])
                )
                rows = rows + more
        return dataset, rows


def loader_for(dataset, state=None, **options):
    loader = dataset.iter_batches(epoch=1, **options)
    if state is not None:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def in_epoch(loader):
    """A rank that had finished the epoch, at this same size, goes on to the next."""
    return loader.state_dict()["epoch"] == 1


def contents(loader):
    return [(batch["id"].tolist(), batch["noise"].tolist()) for batch in loader]


@pytest.mark.parametrize("seed", range(CASES))
def test_resuming_at_the_same_size_gives_the_very_same_batches(seed, tmp_path):
    rng = random.Random(seed)
    plan = Plan(rng, tmp_path)
    world = rng.randint(1, 4)
    rank = rng.randrange(world)
    equal = plan.foreseeable and rng.random() < 0.7
    options = {"remainder": rng.choice(["drop", "pad"]) if equal else "keep"}
    if plan.rows and rng.random() < 0.2:
        options = {"rows_per_rank": rng.randint(1, 2 * len(plan.rows))}
        equal = False
    dataset = plan.dataset.map_batches(draw)
    if rng.random() < 0.2 and "remainder" in options:
        dataset = dataset.limit(rng.randint(0, len(plan.rows)))
    batching = {"batch_size": rng.choice([1, 6, 50]), "drop_last": rng.random() < 0.3}
    expected = contents(loader_for(dataset.shard(rank, world, **options), **batching))

    state, done = None, 0
    while len(expected) - done > 1 and rng.random() < 0.8:
        steps = rng.randrange(1, len(expected) - done)
        saver = rng.randrange(world) if equal else rank
        _, state = take(
            loader_for(dataset.shard(saver, world, **options), state, **batching), steps
        )
        done += steps
        other_machine = dataset.shard(rank, world, **options).with_options(
            threads=rng.randint(1, 4)
        )
        assert contents(loader_for(other_machine, state, **batching)) == expected[done:]


@pytest.mark.parametrize("seed", range(CASES))
def test_resuming_at_other_sizes_gives_each_remaining_row_once(seed, tmp_path):
    rng = random.Random(-1 - seed)
    plan = Plan(rng, tmp_path)
    equal = plan.foreseeable and rng.random() < 0.8
    batch_size = rng.choice([1, 6, 20])

    def loaders(world, state):
        shards = (
            plan.dataset.shard(rank, world, remainder="drop" if equal else "keep")
            for rank in range(world)
        )
        return [loader_for(shard, state, batch_size=batch_size) for shard in shards]

    seen, state = [], None
    for _ in range(rng.randint(1, 3)):
        world = rng.randint(1, 5)
        share = (len(plan.rows) - len(seen)) // world // batch_size
        steps = rng.randint(0, max(0, share - 1))
        taken = [
            take(loader, (steps if equal else rng.randint(0, share + 1)) * in_epoch(loader))
            for loader in loaders(world, state)
        ]
        if all(saved["epoch"] == 2 for _, saved in taken) or any(
            saved["epoch"] > 2 for _, saved in taken
        ):
            break
        seen += flat(flat(batches for batches, _ in taken))
        state = rng.choice(taken)[1] if equal else [saved for _, saved in taken]
    world = rng.randint(1, 5)
    last = loaders(world, state)
    shards = [flat(ids(loader)) if in_epoch(loader) else [] for loader in last]
    seen += flat(shards)

    missing = collections.Counter(plan.rows) - collections.Counter(seen)
    assert not collections.Counter(seen) - collections.Counter(plan.rows)
    if equal:
        assert len({len(shard) for shard in shards}) == 1
        assert (
            missing.total()
            == sum(loader.stats().to_dict()["iterator"]["rows_dropped"] for loader in last)
            < world
        )
    else:
        assert not missing
