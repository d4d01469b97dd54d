"""pyarrow reading Parquet into NumPy batches."""

from pathlib import Path

import pyarrow.dataset
import pyarrow.parquet as pq

from benchmarks.harness.consume import consume
from benchmarks.parquet.by_hand import permuted, rebatch
from benchmarks.parquet.data import FEATURES, WINDOW


def _batches(folder, layout):
    if layout == "streamed":
        return pyarrow.dataset.dataset(folder).to_batches(batch_size=WINDOW)
    files = sorted(Path(folder).glob("*.parquet"))
    return (batch for file in files for batch in pq.ParquetFile(file).iter_batches(WINDOW))


def columns(folder, batch_size, layout, verify=False):
    blocks = (
        {name: batch[name].to_numpy() for name in batch.schema.names}
        for batch in _batches(folder, layout)
    )
    return consume(rebatch(blocks, batch_size), verify)


def shuffled(folder, batch_size, layout, verify=False):
    windows = (
        (batch.select(FEATURES).to_tensor(row_major=True).to_numpy(), batch["label"].to_numpy())
        for batch in _batches(folder, layout)
    )
    return consume(rebatch(permuted(windows), batch_size), verify)
