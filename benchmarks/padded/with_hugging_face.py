"""Hugging Face datasets on its own Arrow copy, made before the timing, with NumPy padding."""

from functools import cache

import datasets
import numpy as np

from benchmarks.padded.batches import consume
from benchmarks.padded.by_hand import pad_run
from benchmarks.padded.data import BATCH_SIZE, COLUMN


@cache
def _converted(*files):
    return datasets.Dataset.from_parquet(list(files))


def _padded(table):
    lists = table[COLUMN].combine_chunks()
    return pad_run(lists.flatten().to_numpy(), np.diff(lists.offsets.to_numpy()))


def read(files, verify=False):
    shuffled = _converted(*files).shuffle(seed=7, keep_in_memory=True)
    return consume(map(_padded, shuffled.with_format("arrow").iter(BATCH_SIZE)), verify)
