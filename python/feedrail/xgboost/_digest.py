"""A checksum of rows that is the same in any order, and adds up over trainers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from feedrail.xgboost._features import Matrix

MODULUS = 2**64

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def digest_of(parts: Sequence[Matrix], query_starts: NDArray[np.int64] | None) -> int:
    """Of the rows that the matrices hold side by side, and of which of them share a query.

    Checkpoints store it, so it never changes.
    """
    rows = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        factors = _mixed(np.arange(part.shape[1], dtype=np.uint64)) | np.uint64(1)
        rows = _mixed(rows + np.einsum("ij,j->i", part.view(np.uint32), factors))
    if query_starts is not None:
        rows = _mixed(np.add.reduceat(rows, query_starts))
    return int(rows.sum())


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64."""
    values = values + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
