"""Resumes of datasets that fill the default shuffle window, as the model's small ones never do."""

import itertools
import json
import os
import random

import numpy as np
import pyarrow.compute as pc
import pytest

import feedrail as fr

WINDOW_ROWS = 1 << 20

# Each makes the ids below `rows`, once.
SOURCES = {
    "range": fr.range,
    "fine": lambda rows: fr.range(rows, override_num_blocks=3001),
    "union": lambda rows: fr.range(rows // 3).union(ids_from(rows // 3, rows)),
    "function": lambda rows: fr.range(rows).map_batches(lambda x: x, batch_size=5000),
    "filter": lambda rows: fr.range(rows + 50_000).filter(expr=pc.field("id") < rows),
}


def ids_from(first, end):
    return fr.from_numpy({"id": np.arange(first, end)})


def resume_through(dataset, remainder, phases, batch_size):
    """The ids of an epoch in phases of (world size, steps), and then the rest on the last size."""
    delivered, states = [], None
    for world, steps in [*phases, (phases[-1][0], None)]:
        earlier, states = states, []
        for rank in range(world):
            sharded = dataset.shard(rank, world, remainder=remainder)
            with sharded.iter_batches(batch_size=batch_size) as loader:
                if earlier:
                    loader.load_state_dict(json.loads(json.dumps(earlier)))
                batches = iter(loader)
                delivered += [batch["id"].copy() for batch in itertools.islice(batches, steps)]
                states.append(loader.state_dict())
    return np.concatenate(delivered)


def check(delivered, rows, most_dropped):
    counts = np.bincount(delivered, minlength=rows)
    assert len(counts) == rows and counts.max() == 1
    assert rows - len(delivered) <= most_dropped


@pytest.mark.parametrize("beyond", [0, 1, WINDOW_ROWS // 8, WINDOW_ROWS // 8 + 1])
@pytest.mark.parametrize("remainder", ["drop", "keep"])
def test_a_share_of_about_one_window_resumes(remainder, beyond):
    rows = 2 * (WINDOW_ROWS + beyond)
    check(resume_through(fr.range(rows).shuffle(7), remainder, [(2, 1)], 50_000), rows, 0)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FEEDRAIL_PROPERTY_CASES", "10"))))
def test_each_row_comes_once_through_changes_of_world_size(seed):
    rng = random.Random(seed)
    source = rng.choice(sorted(SOURCES))
    remainder = "keep" if source == "filter" else rng.choice(["drop", "keep"])
    rows, batch_size = rng.randint(WINDOW_ROWS, 5 * WINDOW_ROWS), rng.randint(5_000, 20_000)
    worlds = [rng.randint(1, 4) for _ in range(3)]
    phases = [(world, rng.randint(1, rows // 4 // world // batch_size)) for world in worlds]
    print(source, remainder, rows, batch_size, phases)
    delivered = resume_through(SOURCES[source](rows).shuffle(seed), remainder, phases, batch_size)
    check(delivered, rows, worlds[-1] - 1 if remainder == "drop" else 0)
