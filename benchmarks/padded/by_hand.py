"""Ways to pad documents with NumPy, of which the fastest depends on their length."""

import numpy as np
import torch

from benchmarks.padded.batches import MASK
from benchmarks.padded.data import COLUMN


def _mask(lengths):
    return np.arange(lengths.max(), dtype=lengths.dtype) < lengths[:, None]


def _tensors(tokens, mask):
    return {COLUMN: torch.from_numpy(tokens), MASK: torch.from_numpy(mask)}


def pad_run(values, lengths):
    """For documents that lie end to end: one assignment through the mask."""
    mask = _mask(lengths)
    tokens = np.zeros(mask.shape, np.int64)
    tokens[mask] = values
    return _tensors(tokens, mask)


def pad_rows(values, starts, lengths):
    """For documents anywhere in `values`: a copy for each, and no gather before it."""
    mask = _mask(lengths)
    tokens = np.zeros(mask.shape, np.int64)
    for row, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        tokens[row, :length] = values[start : start + length]
    return _tensors(tokens, mask)


def pad_arrays(documents):
    return pad_run(np.concatenate(documents), np.fromiter(map(len, documents), np.int32))
