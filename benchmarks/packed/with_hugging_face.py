"""Hugging Face datasets, from its own Arrow cache: a shuffle, then joining by hand, in Arrow."""

import functools

import datasets

from benchmarks.packed.data import consume, into_batches
from benchmarks.padded.data import COLUMN


@functools.cache
def _documents(*paths):
    return datasets.Dataset.from_parquet(list(paths))


def read(paths, verify=False):
    tables = _documents(*paths).shuffle(keep_in_memory=True).with_format("arrow").iter(1000)
    stretches = (table[COLUMN].combine_chunks().flatten().to_numpy() for table in tables)
    return consume(into_batches(stretches), verify)
