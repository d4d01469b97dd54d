"""Embeddings as most writers store them: lists that do not state their length."""

import numpy as np
import pyarrow as pa

from benchmarks.harness.checksum import digest

FILES = 8
ROWS_PER_FILE = 25_000
GROUP_ROWS = 10_000
WIDTH = 768
BATCH_SIZE = 256


def random_table(seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(ROWS_PER_FILE * WIDTH, np.float32)
    lists = pa.ListArray.from_arrays(np.arange(ROWS_PER_FILE + 1) * WIDTH, values)
    return pa.table({"embedding": lists, "label": rng.integers(1000, size=ROWS_PER_FILE)})


def matrices(table: pa.Table):
    """Views of the table's chunks."""
    for batch in table.to_batches():
        values = batch["embedding"].flatten().to_numpy()
        yield {"embedding": values.reshape(-1, WIDTH), "label": batch["label"].to_numpy()}


def digest_of(table: pa.Table) -> dict[str, int]:
    return digest(matrices(table))
