"""The datasets that the scenarios train on, and the rows that an epoch of each has."""

import feedrail as fr


def shuffled(rows):
    return fr.range(rows).shuffle(seed=3)


def skewed():
    """The first rank's share keeps 4 rows, and the others' keep all."""
    return fr.range(90).filter(lambda row: row["id"] < 4 or row["id"] >= 45)


PLANS = {
    "unsharded": (lambda: shuffled(65), range(65)),
    "sharded": (lambda: shuffled(72).shard(), range(72)),
    "skewed": (skewed, [*range(4), *range(45, 90)]),
    "limited": (lambda: skewed().limit(45), [*range(4), *range(45, 86)]),
    "streams": (lambda: shuffled(72).shard(streams=6), range(72)),
}
