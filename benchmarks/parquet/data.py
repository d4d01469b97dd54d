"""The rows of the Parquet files, the same in every process that asks."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FEATURES = [f"x{i:02}" for i in range(40)]
FILES = 8
ROWS_PER_FILE = 250_000
WINDOW = 100_000


def random_columns(rows: int, seed: int = 0) -> dict[str, np.ndarray]:
    """40 normal float32 columns and an int64 label."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.standard_normal(rows, np.float32) for name in FEATURES}
    return columns | {"label": rng.integers(0, 2, rows)}


def write_files(folder: Path, columns: Callable) -> None:
    """Snappy files as pyarrow writes them by default."""
    for file in range(FILES):
        table = pa.table(columns(ROWS_PER_FILE, file))
        pq.write_table(table, folder / f"{file:03}.parquet")
