"""By hand: joins permuted documents from a NumPy memmap, on one thread or two that run ahead."""

from pathlib import Path

import numpy as np

from benchmarks.harness.consume import ahead
from benchmarks.packed.data import consume, into_batches

DOCUMENTS_AT_ONCE = 500


def read(paths, threads, verify=False):
    tokens = np.asarray(np.memmap(paths[0], np.int32, "r"))
    offsets = np.load(Path(paths[0]).with_name("offsets.npy"))

    def join(numbers):
        bounds = zip(offsets[numbers].tolist(), offsets[numbers + 1].tolist(), strict=True)
        return np.concatenate([tokens[begin:end] for begin, end in bounds])

    order = np.random.default_rng().permutation(len(offsets) - 1).reshape(-1, DOCUMENTS_AT_ONCE)
    return consume(into_batches(ahead(join, order, threads)), verify)
