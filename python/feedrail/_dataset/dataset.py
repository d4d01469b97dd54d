"""The dataset, and the transforms that run no user code."""

import contextlib
import dataclasses
import datetime
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa

from .. import _core
from .._arguments import (
    choice,
    column_names,
    explains_ray_arguments,
    size_of,
)
from .._backends import runnable
from .._conversion.results import Results
from .._errors import UsageError
from .._plan.planned import BACKENDS
from .._plan.rank import rank_for
from .._plan.tables import InMemory, Tables
from .._report.progress import showing_job
from .._storage import Path
from .choosing import Choosing
from .decoding import Decoding
from .feeding import Feeding
from .mapping import Mappable, expression
from .picking import Picking
from .sequences import Sequences
from .sharding import Sharding
from .shuffling import Shuffling
from .tokenizing import Tokenizing
from .writing import Writable

if TYPE_CHECKING:
    from pyarrow.compute import Expression


class Dataset(
    Mappable,
    Decoding,
    Tokenizing,
    Sequences,
    Choosing,
    Shuffling,
    Feeding,
    Sharding,
    Picking,
    Writable,
):
    """A lazy, immutable, picklable plan for rows. Nothing is read until they are asked for."""

    __module__ = "feedrail"

    @explains_ray_arguments
    def with_column(self, column_name: str, expr: "Expression") -> Self:
        """Adds or replaces a column, computed natively: `pc.field("a") * 2`."""
        (name,) = column_names("column_name", [column_name])
        return self._then("with_column", column_name=name, expr=expression(expr))

    @explains_ray_arguments
    def select_columns(self, cols: str | Iterable[str]) -> Self:
        """Keeps these columns, in this order. Readers then skip the others."""
        return self._then("select_columns", cols=column_names("cols", cols))

    @explains_ray_arguments
    def drop_columns(self, cols: str | Iterable[str]) -> Self:
        """Removes these columns."""
        return self._then("drop_columns", cols=column_names("cols", cols))

    @explains_ray_arguments
    def rename_columns(self, names: Mapping[str, str] | Sequence[str]) -> Self:
        """Renames by a dict from old to new names, or by a new name for each column."""
        if not isinstance(names, Mapping):
            old, new = self.columns(), column_names("names", names)
            if len(old) != len(new):
                raise UsageError(f"got {len(new)} names for the {len(old)} columns {old}.")
            names = dict(zip(old, new, strict=True))
        column_names("names", [*names, *names.values()])
        return self._then("rename_columns", names=dict(names))

    def cast(self, types: Mapping[str, Any]) -> Self:
        """Changes columns to Arrow or NumPy types. Raises where a value would not survive.

        A plain type given for a list or a tensor is meant for its values.
        """
        if not isinstance(types, Mapping):
            raise TypeError("cast takes a dict from column names to types.")
        return self._then(
            "cast", types={name: _arrow_type(types[name]) for name in column_names("types", types)}
        )

    def fill_null(self, value: Any) -> Self:
        """Replaces nulls: by one value in every column that can hold it, or by a dict of them."""
        if isinstance(value, Mapping):
            return self._then(
                "fill_null",
                values={name: _scalar(value[name]) for name in column_names("value", value)},
            )
        return self._then("fill_null", value=_scalar(value))

    def stack_columns(self, columns: Iterable[str], name: str, *, dtype: Any = "float32") -> Self:
        """Replaces numeric columns by one tensor column, `[rows, len(columns)]` in a batch."""
        (name,) = column_names("name", [name])
        return self._then(
            "stack_columns",
            columns=column_names("columns", columns),
            name=name,
            dtype=_arrow_type(dtype),
        )

    def limit(self, n: int) -> Self:
        """The first `n` rows; after `shard`, the first `n` of each rank."""
        return self._then("limit", n=n)

    def repeat(self, n: int | None = None) -> Self:
        """The rows `n` times over, or for ever. Each repetition shuffles and draws anew."""
        return self._then("repeat", n=n)

    def union(self, *others: "Dataset") -> Self:
        """These rows, then those of the others. Columns are matched by name."""
        return self._make("union", datasets_in([self, *others]), flattens=True)

    def materialize(self) -> Self:
        """Runs the plan now and keeps its rows, on disk in TMPDIR past the memory limit."""
        with showing_job("materializing", self._preferences.progress, self._stats):
            rows = _core.materialize(runnable(self), rank_for(self._plan), self._stats)
        read = self._make(
            "source", name="materialize", source=_Materialized(rows), is_in_memory=True
        )
        kept = self._around(
            read._plan.with_options_of(self._plan), read._objects, self._preferences
        )
        if (run := self._stats.get()) is not None:
            kept._stats.set(run)
        return kept

    def with_options(
        self,
        *,
        seed: int | None = None,
        threads: int | None = None,
        memory_limit: int | str | None = None,
        backend: Literal["local", "ray"] | None = None,
        cache_dir: Path | None = None,
        cache_limit: int | str | None = None,
        progress: bool | None = None,
        max_record_bytes: int | str | None = None,
        max_line_bytes: int | str | None = None,
        max_chunk_bytes: int | str | None = None,
        max_metadata_bytes: int | str | None = None,
        max_columns: int | None = None,
        max_nesting: int | None = None,
        max_image_pixels: int | None = None,
    ) -> Self:
        """Sets options for the whole plan. Those left out keep their values.

        Defaults come from FEEDRAIL_SEED, FEEDRAIL_THREADS, FEEDRAIL_MEMORY_LIMIT and so on.

        Args:
            seed: For `rng()`, and for shuffles and mixes with no seed of their own. 0 by default.
            threads: For reading and native work. By default this process's share of the cores.
            memory_limit: For all rows in flight, in bytes or as "512MiB". By default a quarter of
                this process's share of the memory.
            backend: "local", or "ray" to read, transform and write on a Ray cluster.
            cache_dir: A folder that keeps remote bytes, up to `cache_limit`.
            progress: Whether to show progress bars. By default only on a terminal.
            max_record_bytes: For a TFRecord record, a tar sample, a NumPy row or a whole file.
                1 GiB by default. Input past this limit or one of the next is a `DataError`.
            max_line_bytes: For a row of CSV, JSON or text. 256 MiB by default.
            max_chunk_bytes: For what is decoded in one piece, such as a Parquet page or a row of
                Zarr chunks. 8 GiB by default.
            max_metadata_bytes: For a footer, header, index or loader state. 256 MiB by default.
            max_columns: 100,000 by default.
            max_nesting: For JSON and for Parquet's schemas. 100 levels by default.
            max_image_pixels: For an image before it is resized. 175 million by default.
        """
        limits = {
            "max_record_bytes": size_of("max_record_bytes", max_record_bytes),
            "max_line_bytes": size_of("max_line_bytes", max_line_bytes),
            "max_chunk_bytes": size_of("max_chunk_bytes", max_chunk_bytes),
            "max_metadata_bytes": size_of("max_metadata_bytes", max_metadata_bytes),
            "max_columns": max_columns,
            "max_nesting": max_nesting,
            "max_image_pixels": max_image_pixels,
        }
        if backend is not None:
            choice("backend", backend, BACKENDS)
        dataset = self._then(
            "with_options",
            seed=seed,
            threads=threads,
            memory_limit=size_of("memory_limit", memory_limit),
            cache_dir=None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir)),
            cache_limit=size_of("cache_limit", cache_limit),
            limits={name: value for name, value in limits.items() if value is not None},
        )
        if progress is not None:
            dataset._preferences = dataclasses.replace(self._preferences, progress=bool(progress))
        if backend is not None:
            dataset._preferences = dataclasses.replace(dataset._preferences, backend=backend)
        return dataset

    def _repr_html_(self) -> str:
        from .._report.notebook import render_dataset

        return render_dataset(self, self._peek)

    def _peek(self, limit: int) -> tuple[pa.Table, int | None]:
        # The copy starts no cluster, and leaves the statistics of the dataset's last run alone.
        copy = self.with_options(backend="local", progress=False)
        rows = copy._head(limit)
        try:
            return rows, len(copy.iter_batches(batch_size=1))
        except TypeError:
            return rows, None

    def __repr__(self) -> str:
        return f"Dataset({self._plan.outline()})"


class _Materialized(InMemory):
    """Rows that the engine keeps. They are pickled as tables."""

    def __init__(self, rows: _core.Slot) -> None:
        self._rows = rows

    def slot(self) -> _core.Slot:
        return self._rows

    def _read(self) -> Dataset:
        return Dataset._make("source", source=self).with_options(backend="local", progress=False)

    def schema(self) -> pa.Schema:
        return self._read().schema()

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._read()
        table = rows.to_arrow()
        # The same splits, since train_test_split goes by a row's position in its split.
        chosen = table.num_rows > 0 and rows._plan.splits_are_chosen()
        tables = [pa.table(block) for block in table.to_batches()] if chosen else [table]
        return Tables, (tables, chosen)


def datasets_in(items: Iterable[Any]) -> list[Dataset]:
    datasets = list(items)
    for item in datasets:
        if not isinstance(item, Dataset):
            raise TypeError(f"expected a Dataset, not {type(item).__name__}.")
    return datasets


def _arrow_type(kind: Any) -> pa.DataType:
    if isinstance(kind, pa.DataType):
        return kind
    try:
        if isinstance(kind, str) and kind not in ("int", "float"):
            with contextlib.suppress(ValueError):
                return pa.type_for_alias(kind)
        return pa.from_numpy_dtype(np.dtype(kind if kind is not None else "None"))
    except (TypeError, pa.ArrowException):
        raise TypeError(
            f"{kind!r} is neither a pyarrow type nor a NumPy dtype that Arrow has."
        ) from None


def _scalar(value: Any) -> pa.Scalar:
    if value is None:
        raise UsageError("fill_null needs a value to put in, not None.")
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        return Results().from_batch({"value": [value]})["value"][0]  # with its nanoseconds
    return value if isinstance(value, pa.Scalar) else pa.scalar(value)
