"""Datasets of rows that are in memory, or that the user's code makes."""

import builtins
import itertools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from .. import _core
from .._arguments import explains_ray_arguments, integer, optional_integer
from .._conversion.frames import is_frame
from .._conversion.results import Results
from .._conversion.snapshots import is_array
from .._dataset import Dataset
from .._functions.options import name_of
from .._functions.random import RandomScope
from .._functions.runner import Function
from .._plan.planned import Portable
from .._plan.tables import Tables
from .foreign import batches_of_iterable, is_hugging_face, table_of

if TYPE_CHECKING:
    import pandas as pd


@explains_ray_arguments
def range(n: int, *, override_num_blocks: int | None = None) -> Dataset:
    """The numbers from 0 to `n` - 1, in the column `id`."""
    return Dataset._make("range", n=n, override_num_blocks=override_num_blocks)


@explains_ray_arguments
def range_tensor(
    n: int, shape: Sequence[int] = (1,), *, override_num_blocks: int | None = None
) -> Dataset:
    """`n` int64 tensors in the column `data`, each filled with its row's number."""
    shape = list(shape) if isinstance(shape, Iterable) else [shape]
    return Dataset._make(
        "range", name="range_tensor", n=n, shape=shape, override_num_blocks=override_num_blocks
    )


@explains_ray_arguments
def from_items(items: Iterable[Any], *, override_num_blocks: int | None = None) -> Dataset:
    """A row for each dict. Any other item goes into the column `item`."""
    if isinstance(items, Mapping | str | bytes):
        raise TypeError(f"from_items takes a list of rows, not a {type(items).__name__}.")
    results = Results()
    rows = [
        results.copy_row(each if isinstance(each, Mapping) else {"item": each}) for each in items
    ]
    return _from_tables("from_items", results.from_rows(rows), pa.table, override_num_blocks)


@explains_ray_arguments
def from_numpy(ndarrays: Any, *, override_num_blocks: int | None = None) -> Dataset:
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

    return _from_tables("from_numpy", ndarrays, table, override_num_blocks)


@explains_ray_arguments
def from_pandas(
    dfs: "pd.DataFrame | Sequence[pd.DataFrame]", *, override_num_blocks: int | None = None
) -> Dataset:
    """The rows of a DataFrame, and its index if that has a name. A list gives a block each."""

    def table(frame: Any) -> pa.Table:
        if not is_frame(frame):
            raise TypeError(f"from_pandas takes a DataFrame, not {type(frame).__name__}.")
        return pa.Table.from_batches([Results().from_batch(frame)])

    return _from_tables("from_pandas", dfs, table, override_num_blocks)


@explains_ray_arguments
def from_arrow(tables: Any, *, override_num_blocks: int | None = None) -> Dataset:
    """The rows of a table, or of anything with `__arrow_c_stream__`, which is read now.

    That includes DuckDB relations and polars frames. A list of them gives a block each. A Hugging
    Face dataset gives its selected rows in their order, and an iterable one is read when needed.
    """
    if is_hugging_face(tables, "IterableDataset"):
        return from_generator(
            batches_of_iterable, [tables], override_num_blocks=override_num_blocks
        )
    return _from_tables("from_arrow", tables, table_of, override_num_blocks)


def _from_tables(
    name: str, data: Any, table: Callable[[Any], pa.Table], override_num_blocks: int | None
) -> Dataset:
    is_list = isinstance(data, list | tuple)
    tables = [table(part) for part in (data if is_list else [data])]
    return Dataset._make(
        "source",
        name=name,
        source=Tables(tables, is_list),
        override_num_blocks=override_num_blocks,
        is_in_memory=True,
    )


@explains_ray_arguments
def from_generator(
    fn: Callable[[Any], Iterable[Any]],
    shards: int | Iterable[Any],
    *,
    override_num_blocks: int | None = None,
) -> Dataset:
    """The batches that `fn(shard)` yields, for each of `shards` or of `range(shards)`.

    Each shard is a split, read on a thread of its own. Resuming calls `fn` again and passes over
    the rows already delivered, so it should yield the same rows each time; see `rng()`.
    """
    if not callable(fn):
        raise TypeError(f"from_generator needs a function, not {type(fn).__name__}.")
    items = list(
        shards if isinstance(shards, Iterable) else builtins.range(integer("shards", shards, 0))
    )
    splits = min(
        optional_integer("override_num_blocks", override_num_blocks, 1) or len(items), len(items)
    )
    plain = [item if isinstance(item, str | int | float) else type(item).__name__ for item in items]
    opener = _ShardOpener(Function("from_generator", fn, args=tuple(items)), splits, ascii(plain))
    return Dataset._make(
        "source", name=f"from_generator({name_of(fn)})", source=opener, runs_user_code=True
    )


class _ShardOpener(Portable):
    """What the engine calls for each split. The function's arguments are the shards."""

    def __init__(self, function: Function, splits: int, identity: str) -> None:
        self._function = function
        self._splits = splits
        self._identity = identity

    def slot(self) -> _core.Slot:
        return _core.generator_source(self, self._splits, self._identity)

    def __call__(self, split: int, key: int) -> "_ShardReader":
        shards = self._function.args
        first, end = (len(shards) * edge // self._splits for edge in (split, split + 1))
        return _ShardReader(self._function.fn, shards[first:end], key)


class _ShardReader:
    def __init__(self, fn: Callable[[Any], Iterable[Any]], shards: Sequence[Any], key: int) -> None:
        self._scope = RandomScope(key)
        self._batches = _batches_of(fn, shards)

    def read(self) -> pa.RecordBatch | None:
        with self._scope:
            for batch in itertools.islice(self._batches, 1):
                return Results().from_batch(batch)
        return None

    def close(self) -> None:
        self._batches.close()


def _batches_of(
    fn: Callable[[Any], Iterable[Any]], shards: Sequence[Any]
) -> Generator[Any, None, None]:
    for shard in shards:
        batches = fn(shard)
        if isinstance(batches, Mapping | pa.Table | pa.RecordBatch) or is_frame(batches):
            yield batches
        else:
            yield from batches
