"""What this package needs to know of a dataset beyond its public methods."""

import contextlib
import os
from collections.abc import Iterator

import pyarrow as pa

from feedrail import _core
from feedrail._dataset import Dataset
from feedrail._errors import UsageError
from feedrail._report.progress import is_wanted


def check_dataset(value: object, name: str) -> None:
    if not isinstance(value, Dataset):
        raise TypeError(
            f"{name} must be a feedrail.Dataset, not {type(value).__name__}. Make one with "
            "read_parquet, from_pandas or from_numpy."
        )


def known_schema(ds: Dataset) -> pa.Schema | None:
    """None if finding it out would run a user's function."""
    return ds._plan.schema()


def is_sharded(ds: Dataset) -> bool:
    return ds._plan.is_sharded


def is_cut_in_several_places(ds: Dataset) -> bool:
    """Whether a shard is several runs of its rows: one from each input, or each repetition."""
    return ds._plan.has_several_runs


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


def shows_progress(ds: Dataset) -> bool:
    return is_wanted(ds._preferences.progress)
