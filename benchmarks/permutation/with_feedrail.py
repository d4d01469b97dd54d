"""Feedrail's shuffle(window="all"), with its defaults."""

import itertools

import feedrail as fr
from benchmarks.harness.consume import consume
from benchmarks.permutation.data import BATCH_SIZE, parts

_seeds = itertools.count()


def generate(folder):
    fr.from_generator(lambda _: ({"data": part} for part in parts()), 1).write_parquet(
        folder, mode="overwrite"
    )


def read(path, cache_dir=None, verify=False):
    data = fr.read_numpy(path) if path.endswith(".npy") else fr.read_parquet(path)
    data = data.shuffle(next(_seeds), window="all").with_options(cache_dir=cache_dir)
    return consume(data.iter_batches(batch_size=BATCH_SIZE), verify)
