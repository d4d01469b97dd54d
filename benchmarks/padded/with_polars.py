"""polars reading a file at a time, ahead on a thread, and NumPy shuffling within it and padding."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from benchmarks.padded.batches import consume
from benchmarks.padded.by_hand import pad_rows, pad_run
from benchmarks.padded.data import BATCH_SIZE, COLUMN


def _load(file, gathers):
    column = pl.read_parquet(file)[COLUMN]
    column = column.shuffle(seed=7) if gathers else column
    lists = column.rechunk().to_arrow()
    return lists.values.to_numpy(), lists.offsets.to_numpy()


def _ahead(files, gathers):
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(_load, files[0], gathers)
        for file in files[1:]:
            loaded, loading = loading.result(), pool.submit(_load, file, gathers)
            yield loaded
        yield loading.result()


def _gathered(files):
    for values, offsets in _ahead(files, True):
        lengths, ends = np.diff(offsets).astype(np.int32), offsets.tolist()
        for first in range(0, len(lengths), BATCH_SIZE):
            last = min(first + BATCH_SIZE, len(lengths))
            yield pad_run(values[ends[first] : ends[last]], lengths[first:last])


def _row_by_row(files):
    rng = np.random.default_rng(7)
    for values, offsets in _ahead(files, False):
        order = rng.permutation(len(offsets) - 1)
        starts, lengths = offsets[order], np.diff(offsets).astype(np.int32)[order]
        for first in range(0, len(order), BATCH_SIZE):
            rows = slice(first, first + BATCH_SIZE)
            yield pad_rows(values, starts[rows], lengths[rows])


def read(files, way, verify=False):
    return consume({"gathered": _gathered, "row by row": _row_by_row}[way](files), verify)
