"""Grain's ConcatThenSplit, over documents that are already in memory."""

import functools

import grain
import numpy as np
import pyarrow.parquet as pq

from benchmarks.packed.data import BATCH_SIZE, LENGTH, PAD, consume
from benchmarks.padded.data import COLUMN


@functools.cache
def _documents(*paths):
    column = pq.read_table(list(paths))[COLUMN]
    return [{COLUMN: document} for document in column.to_numpy()]


def read(paths, verify=False):
    shuffled = grain.MapDataset.source(_documents(*paths)).shuffle(seed=0)
    documents = shuffled.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    rows = grain.experimental.ConcatThenSplitIterDataset(documents, length_struct={COLUMN: LENGTH})
    batches = (
        np.where(batch[f"{COLUMN}_segment_ids"], batch[COLUMN], PAD) if verify else batch[COLUMN]
        for batch in rows.batch(BATCH_SIZE)
    )
    return consume(batches, verify)
