"""Checks and reads a trainer's datasets, and divides the machine's memory for them."""

import contextlib
import os
from collections.abc import Iterator

import pyarrow as pa

from feedrail import _core
from feedrail._dataset import Dataset
from feedrail._errors import UsageError


def check_dataset(value: object, name: str) -> None:
    if not isinstance(value, Dataset):
        raise TypeError(
            f"{name} must be a feedrail.Dataset, not {type(value).__name__}. Make one with "
            "read_parquet, from_pandas or from_numpy."
        )


def blocks(
    ds: Dataset, asked: Dataset
) -> contextlib.AbstractContextManager[Iterator[pa.RecordBatch]]:
    """One pass over `ds`, which was made from `asked` and reports its statistics there."""
    if ds._plan.is_endless:
        raise UsageError("the dataset repeats for ever, and XGBoost needs each row once.")
    return ds._blocks(stats=asked._stats)


def _memory_limit(ds: Dataset) -> int | None:
    """The limit that the user set, if any."""
    given, inherited = ds._plan.memory_limit, os.environ.get("FEEDRAIL_MEMORY_LIMIT")
    return given or (_core.parse_bytes(inherited) if inherited else None)


def room_for_matrices(ds: Dataset) -> int:
    return _memory_limit(ds) or _core.memory_share() * 2 // 3


def share(ds: Dataset, threads: int, workers: int) -> Dataset:
    """The dataset, as one of several trainers on this machine should run it."""
    limit = _memory_limit(ds) or _core.memory_share() // 4
    return ds.with_options(threads=threads, memory_limit=max(1, limit // workers))
