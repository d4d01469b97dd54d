"""polars reading Parquet into NumPy batches, in each of the ways that can be its fastest."""

from pathlib import Path

import polars as pl

from benchmarks.harness.consume import consume
from benchmarks.parquet.by_hand import permuted, rebatch
from benchmarks.parquet.data import FEATURES, WINDOW


def _frames(folder, layout):
    files = sorted(Path(folder).glob("*.parquet"))
    if layout == "streamed":
        return pl.scan_parquet(files).collect_batches()
    if layout == "all at once":
        return [pl.read_parquet(files)]
    return map(pl.read_parquet, files)


def _chunks(frame):
    for chunks in zip(*(column.get_chunks() for column in frame), strict=True):
        yield {chunk.name: chunk.to_numpy() for chunk in chunks}


def columns(folder, batch_size, layout, verify=False):
    if layout == "own slices":
        slices = (
            each for frame in _frames(folder, layout) for each in frame.iter_slices(batch_size)
        )
        return consume(
            ({column.name: column.to_numpy() for column in each} for each in slices), verify
        )
    blocks = (block for frame in _frames(folder, layout) for block in _chunks(frame))
    return consume(rebatch(blocks, batch_size), verify)


def shuffled(folder, batch_size, layout, verify=False):
    windows = (
        (window.select(FEATURES).to_numpy(order="c"), window["label"].to_numpy())
        for frame in _frames(folder, layout)
        for window in frame.iter_slices(WINDOW)
    )
    return consume(rebatch(permuted(windows), batch_size), verify)
