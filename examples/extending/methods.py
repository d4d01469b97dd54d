"""The Python side of the operator and the format that docs/architecture.md shows."""

from collections.abc import Mapping
from typing import Any, Literal

from feedrail import Dataset
from feedrail._readers.files import read_files
from feedrail._storage import Paths


def sort_within(self: Dataset, column: str, *, window: int) -> Dataset:
    """Sorts each `window` rows by a column of integers."""
    return self._then("sort_within", column=column, window=window)


def read_records(
    paths: Paths,
    *,
    column: str = "bytes",
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads a row for each record in files of records that all have one width."""
    return read_files(read_records, locals())
