"""Datasets of rows that are in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from .._arguments import explains_ray_arguments
from .._conversion.frames import is_frame
from .._conversion.results import Results
from .._conversion.snapshots import is_array
from .._dataset import Dataset
from .._plan.tables import Tables
from .foreign import is_hugging_face, table_of
from .generators import from_iterable_dataset

if TYPE_CHECKING:
    import pandas as pd


@explains_ray_arguments
def range(
    n: int, *, include_row_ids: bool = False, override_num_blocks: int | None = None
) -> Dataset:
    """The numbers from 0 to `n` - 1, in the column `id`."""
    return Dataset._make(
        "range", n=n, include_row_ids=include_row_ids, override_num_blocks=override_num_blocks
    )


@explains_ray_arguments
def range_tensor(
    n: int,
    shape: Sequence[int] = (1,),
    *,
    include_row_ids: bool = False,
    override_num_blocks: int | None = None,
) -> Dataset:
    """`n` int64 tensors in the column `data`, each filled with its row's number."""
    shape = list(shape) if isinstance(shape, Iterable) else [shape]
    return Dataset._make(
        "range",
        name="range_tensor",
        n=n,
        shape=shape,
        include_row_ids=include_row_ids,
        override_num_blocks=override_num_blocks,
    )


@explains_ray_arguments
def from_items(
    items: Iterable[Any], *, include_row_ids: bool = False, override_num_blocks: int | None = None
) -> Dataset:
    """A row for each dict. Any other item goes into the column `item`."""
    if isinstance(items, Mapping | str | bytes):
        raise TypeError(f"from_items takes a list of rows, not a {type(items).__name__}.")
    results = Results()
    rows = [
        results.copy_row(each if isinstance(each, Mapping) else {"item": each}) for each in items
    ]
    return _from_tables(
        "from_items", results.from_rows(rows), pa.table, override_num_blocks, include_row_ids
    )


@explains_ray_arguments
def from_numpy(
    ndarrays: Any, *, include_row_ids: bool = False, override_num_blocks: int | None = None
) -> Dataset:
    """The rows of an array, as the column `data`, or of a dict of arrays.

    A list of either gives a block each. The arrays are not copied, so do not change them.
    """

    def table(arrays: Any) -> pa.Table:
        if not isinstance(arrays, Mapping) and not is_array(arrays):
            raise TypeError(
                f"from_numpy takes an array or a dict of them, not {type(arrays).__name__}."
            )
        columns = arrays if isinstance(arrays, Mapping) else {"data": arrays}
        return pa.Table.from_batches([Results().from_batch(columns)])

    return _from_tables("from_numpy", ndarrays, table, override_num_blocks, include_row_ids)


@explains_ray_arguments
def from_pandas(
    dfs: "pd.DataFrame | Sequence[pd.DataFrame]",
    *,
    include_row_ids: bool = False,
    override_num_blocks: int | None = None,
) -> Dataset:
    """The rows of a DataFrame, and its index if that has a name. A list gives a block each."""

    def table(frame: Any) -> pa.Table:
        if not is_frame(frame):
            raise TypeError(f"from_pandas takes a DataFrame, not {type(frame).__name__}.")
        return pa.Table.from_batches([Results().from_batch(frame)])

    return _from_tables("from_pandas", dfs, table, override_num_blocks, include_row_ids)


@explains_ray_arguments
def from_arrow(
    tables: Any, *, include_row_ids: bool = False, override_num_blocks: int | None = None
) -> Dataset:
    """The rows of a table, or of anything with `__arrow_c_stream__`, which is read now.

    That includes DuckDB relations and polars frames. A list of them gives a block each. A Hugging
    Face dataset gives its selected rows in their order, and an iterable one is read when needed.
    """
    if is_hugging_face(tables, "IterableDataset"):
        return from_iterable_dataset(tables, override_num_blocks, include_row_ids)
    return _from_tables("from_arrow", tables, table_of, override_num_blocks, include_row_ids)


def _from_tables(
    name: str,
    data: Any,
    table: Callable[[Any], pa.Table],
    override_num_blocks: int | None,
    include_row_ids: bool = False,
) -> Dataset:
    is_list = isinstance(data, list | tuple)
    tables = [table(part) for part in (data if is_list else [data])]
    return Dataset._make(
        "source",
        name=name,
        source=Tables(tables, is_list),
        include_row_ids=include_row_ids,
        override_num_blocks=override_num_blocks,
        is_in_memory=True,
    )
