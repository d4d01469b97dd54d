"""Grain's Parquet reader and window shuffle, with NumPy padding each batch."""

import grain

from benchmarks.padded.batches import consume
from benchmarks.padded.by_hand import pad_arrays
from benchmarks.padded.data import BATCH_SIZE, COLUMN

WINDOW = 10_000


def read(files, verify=False):
    (file,) = files
    rows = grain.experimental.ParquetIterDataset(file)
    shuffled = grain.experimental.WindowShuffleIterDataset(rows, window_size=WINDOW, seed=7)
    batches = shuffled.batch(
        BATCH_SIZE, batch_fn=lambda rows: pad_arrays([row[COLUMN] for row in rows])
    )
    return consume(batches, verify)
