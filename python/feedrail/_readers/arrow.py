"""Reading Arrow IPC files and streams."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from .._arguments import column_names, explains_ray_arguments
from .._dataset import Dataset
from .._storage import Paths
from .files import read_files


@explains_ray_arguments
def read_arrow(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    schema: pa.Schema | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads Arrow IPC files (Feather 2) and streams, and what Hugging Face `datasets` saved.

    Args:
        paths: A file, folder or glob, or a list of them. Files are taken in sorted order, and
            those of `save_to_disk` in the order of their state.json. Of a DatasetDict, name a
            split's folder. Hive partition folders ("year=2024") become columns.
        columns: The columns to read, in this order.
        schema: The columns to read and their types. Without it, the files' schemas are merged.
        on_error: "skip" drops a damaged file or the rest of a damaged record batch, warns and
            counts, up to `max_errors` times.

    The other arguments are those of `read_tfrecords`.
    """
    if columns is not None and not (columns := column_names("columns", columns)):
        schema = pa.schema([])  # To the engine, an empty list means all columns.
    return read_files(read_arrow, locals())
