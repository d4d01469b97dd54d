"""The methods of `Dataset` that run it and give its rows."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from .. import _core
from .._arguments import explains_ray_arguments, integer, optional_integer
from .._backends import runnable
from .._conversion.formats import ReadingFormat, Row, reading_format_named, rows_of, to_pandas
from .._conversion.kinds import INFERRED, TENTATIVE, any_field, holds_arrays, mark
from .._conversion.padding import Paddings, PadSide
from .._conversion.results import Results
from .._errors import SchemaError, UsageError, warn
from .._functions.placement import Placed
from .._loader import Batching, Delivery, Loader
from .._plan.planned import Planned
from .._plan.rank import rank_for
from .._report.progress import showing_job
from .._report.stats import Stats
from .._torch import require_torch

if TYPE_CHECKING:
    import pandas as pd
    import torch

    from .._torch.iterable import TorchDataset

# Up to this many rows are taken without reading ahead of them.
_FEW_ROWS = 1024
_MOST_TRIAL_BLOCKS = 64


class Consumable(Planned):
    @explains_ray_arguments
    def iter_batches(
        self,
        *,
        batch_size: int | None = 256,
        batch_format: ReadingFormat = "numpy",
        drop_last: bool = False,
        prefetch_batches: int | None = None,
        local_shuffle_buffer_size: int | None = None,
        local_shuffle_seed: int | None = None,
        preserve_order: bool = True,
        collate_fn: Callable[[Any], Any] | None = None,
        finalize_fn: Callable[[Any], Any] | None = None,
        on_prefetch: Callable[[int], object] | None = None,
        epoch: int | None = None,
        pad_value: float | Mapping[str, float] | None = None,
        pad_to: int | Mapping[str, int] | None = None,
        pad_side: PadSide | Mapping[str, PadSide] = "right",
        pad_to_multiple_of: int | Mapping[str, int] | None = None,
        mask_columns: Mapping[str, str] | None = None,
        ragged: Literal["offsets"] | None = None,
    ) -> Loader:
        """A loader of batches, which can be iterated once for each epoch.

        Args:
            batch_size: Rows in a batch; None gives whole blocks.
            batch_format: "numpy" (a dict of arrays), "pandas", "pyarrow" (a Table) or "rows" (a
                list of dicts).
            drop_last: Leave out a last batch that is short.
            prefetch_batches: How many batches to prepare ahead, in parallel. None lets the
                engine choose.
            local_shuffle_buffer_size: Shuffle within windows of this many rows, without
                permuting the splits. `Dataset.shuffle` mixes better.
            local_shuffle_seed: For that shuffle; None means the plan's seed.
            preserve_order: False lets ready splits and batches overtake slow ones.
            collate_fn: Turns a batch into what the loop gets. Called concurrently. It and
                `finalize_fn` may draw from `feedrail.rng()`. A collator of Hugging Face's gets
                rows, and its masks follow from that generator.
            finalize_fn: Runs last, on one thread and in order: the place to copy to a device.
            on_prefetch: Told the bytes held ahead after each batch, and 0 at the end.
            epoch: The number of the first pass.
            pad_value: Makes one array of each ragged column of numbers, by filling out its short
                rows. This and the next three take one value, or a dict of them by column. With a
                `collate_fn`, they and the last two apply to what that returns.
            pad_to: The padded length, by default that of the batch's longest row. A longer row is
                an error.
            pad_side: Whether padding goes to the "right" or the "left" of a row.
            pad_to_multiple_of: Rounds the padded length up.
            mask_columns: Adds, under the name given for a column, bools that are false on its
                padding: `{"input_ids": "attention_mask"}`.
            ragged: "offsets" gives each list column that is not padded as `(values, offsets)`.
        """
        plain = Delivery.of_format(
            batch_format, collate=collate_fn, finalize=finalize_fn, on_prefetch=on_prefetch
        )
        paddings = Paddings(pad_value, pad_to, pad_side, pad_to_multiple_of, mask_columns, ragged)
        return self._loader(
            Batching(batch_size, drop_last, prefetch_batches, preserve_order),
            plain.padded(paddings),
            local_shuffle_buffer_size,
            local_shuffle_seed,
            epoch,
        )

    @explains_ray_arguments
    def iter_torch_batches(
        self,
        *,
        batch_size: int | None = 256,
        batch_format: ReadingFormat = "numpy",
        drop_last: bool = False,
        prefetch_batches: int | None = None,
        local_shuffle_buffer_size: int | None = None,
        local_shuffle_seed: int | None = None,
        preserve_order: bool = True,
        collate_fn: Callable[[Any], Any] | None = None,
        finalize_fn: Callable[[Any], Any] | None = None,
        on_prefetch: Callable[[int], object] | None = None,
        epoch: int | None = None,
        dtypes: "torch.dtype | Mapping[str, torch.dtype] | None" = None,
        device: "torch.device | str | int | None" = None,
        pin_memory: bool = False,
        pad_value: float | Mapping[str, float] | None = None,
        pad_to: int | Mapping[str, int] | None = None,
        pad_side: PadSide | Mapping[str, PadSide] = "right",
        pad_to_multiple_of: int | Mapping[str, int] | None = None,
        mask_columns: Mapping[str, str] | None = None,
        ragged: Literal["offsets"] | None = None,
    ) -> Loader:
        """Like `iter_batches`, for dicts of tensors. Strings and bytes stay lists.

        Args:
            collate_fn: Gets a batch in `batch_format`, before any conversion. The arrays of
                numbers in what it returns become tensors.
            finalize_fn: Gets the batch once it is on `device`.
            dtypes: One type for all tensors, or a dict for some columns.
            device: Where to copy the tensors ahead of the loop. "auto" is the GPU that the loop
                chose, else the local rank's, if there is one.
            pin_memory: Pins tensors that stay on the CPU, for a loop that copies them itself.
        """
        require_torch("iter_torch_batches")
        from .._torch.delivery import torch_delivery
        from .._torch.tensors import Converter

        plain = Delivery.of_format(
            batch_format, collate=collate_fn, finalize=finalize_fn, on_prefetch=on_prefetch
        )
        converter = Converter(
            dtypes,
            pad_value=pad_value,
            pad_to=pad_to,
            pad_side=pad_side,
            pad_to_multiple_of=pad_to_multiple_of,
            mask_columns=mask_columns,
            ragged=ragged,
        )
        return self._loader(
            Batching(batch_size, drop_last, prefetch_batches, preserve_order),
            torch_delivery(plain, batch_format, converter, device, pin_memory),
            local_shuffle_buffer_size,
            local_shuffle_seed,
            epoch,
        )

    def to_torch(self, **options: Any) -> "TorchDataset":
        """An IterableDataset of batches, for a DataLoader with `batch_size=None`.

        It takes the arguments of `iter_torch_batches`, and has `set_epoch`, `state_dict` and
        `load_state_dict`. Unlike a `Loader`, it can be pickled.
        """
        require_torch("to_torch")
        from .._torch.iterable import TorchDataset

        return TorchDataset(self, options)

    def _loader(
        self,
        batching: Batching,
        delivery: Delivery,
        local_shuffle_buffer_size: int | None,
        local_shuffle_seed: int | None,
        epoch: int | None,
    ) -> Loader:
        dataset = self
        if local_shuffle_buffer_size is not None:
            window = integer("local_shuffle_buffer_size", local_shuffle_buffer_size)
            seed = optional_integer("local_shuffle_seed", local_shuffle_seed, most=2**64 - 1)
            dataset = self._then("shuffle", seed=seed, window=window, local=True)
        elif local_shuffle_seed is not None:
            raise UsageError("local_shuffle_seed needs local_shuffle_buffer_size.")
        batching = dataclasses.replace(batching, epoch=0 if epoch is None else epoch)
        loader = Loader._of(dataset, batching, delivery, self._stats)
        if dataset._plan.shuffles and epoch is None:
            if self._has_loader:
                warn(
                    "this is a second loader over a shuffled dataset, and it repeats the first "
                    "one's order. Iterate over one loader in every epoch, or pass epoch=."
                )
            self._has_loader = True
        return loader

    def _block_loader(self, read_ahead: bool, stats: _core.StatsSlot) -> Loader:
        batching = Batching(
            prefetch_batches=None if read_ahead else 0, read_ahead=read_ahead, ranks_agree=False
        )
        return Loader._of(self, batching, Delivery(_core.BaseFormat.record_batch), stats)

    def _blocks(self, *, stats: _core.StatsSlot | None = None) -> contextlib.closing[Any]:
        return contextlib.closing(iter(self._block_loader(True, stats or self._stats)))

    def _head(self, limit: int | None) -> pa.Table:
        left = float("inf") if limit is None else limit
        parts = []
        loader = self._block_loader(left > _FEW_ROWS, self._stats)
        with contextlib.closing(iter(loader)) as blocks:
            while left > 0 and (block := next(blocks, None)) is not None:
                parts.append(block.slice(0, min(left, block.num_rows)))
                left -= block.num_rows
        if not parts:
            schema = self.schema() if limit == 0 else self._plan.schema()
            return pa.Table.from_batches([], schema or loader._empty_schema or pa.schema([]))
        # A column's type may widen from one block to the next.
        schema = functools.reduce(_core.common_schema, (part.schema for part in parts))
        return pa.Table.from_batches([_core.widen(part, schema) for part in parts], schema)

    def _all(self, limit: int | None) -> pa.Table:
        most = optional_integer("limit", limit, 0)
        table = self._head(None if most is None else most + 1)
        if most is not None and table.num_rows > most:
            raise UsageError(f"the dataset has more than the limit of {most} rows.")
        return table

    def iter_rows(self) -> Iterator[Row]:
        """Each row as a dict of Python values. Tensors are NumPy arrays."""
        with self._blocks() as blocks:
            for block in blocks:
                for start in range(0, block.num_rows, _FEW_ROWS):
                    yield from rows_of(block.slice(start, _FEW_ROWS))

    def take(self, limit: int = 20) -> list[Row]:
        """The first rows, as `iter_rows` gives them."""
        return _table_rows(self._head(integer("limit", limit, 0)))

    def take_all(self, limit: int | None = None) -> list[Row]:
        """Every row. Raises ValueError if there are more than `limit`."""
        return list(self.iter_rows()) if limit is None else _table_rows(self._all(limit))

    def take_batch(self, batch_size: int = 20, *, batch_format: ReadingFormat = "numpy") -> Any:
        """The first rows as one batch."""
        name = reading_format_named(batch_format)
        return _present(self._head(integer("batch_size", batch_size, 1)), name)

    def show(self, limit: int = 20) -> None:
        """Prints the first rows."""
        for row in self.take(limit):
            print(row)

    def count(self) -> int:
        """The number of rows: from metadata where that tells, else by running the plan."""
        with showing_job("counting", self._preferences.progress, self._stats):
            return _core.count(runnable(self), rank_for(self._plan), self._stats)

    def schema(self) -> pa.Schema:
        """The columns and their types. After a function with no `schema`, it runs one block."""
        return self._schema_when(lambda schema: True)

    def _schema_when(self, is_settled: Callable[[pa.Schema], bool]) -> pa.Schema:
        """The plan's, or else that of the first block that settles it, or of the last one tried."""
        if (schema := self._plan.schema()) is not None:
            return schema
        loader = self._block_loader(False, _core.StatsSlot())
        with contextlib.closing(iter(loader)) as blocks:
            for block in itertools.islice(blocks, _MOST_TRIAL_BLOCKS):
                if is_settled(schema := block.schema):
                    break
        return (loader._empty_schema or pa.schema([])) if schema is None else schema

    def columns(self) -> list[str]:
        """The columns' names."""
        return list(self.schema().names)

    def to_arrow(self) -> pa.Table:
        """All rows as one table."""
        return self._head(None)

    def to_pandas(self, limit: int | None = None) -> "pd.DataFrame":
        """All rows as one DataFrame. Raises ValueError if there are more than `limit`."""
        return _present(self._all(limit), "pandas")

    @functools.cached_property
    def _stream_schema(self) -> pa.Schema:
        """Kept, since DuckDB opens several streams for one query only to see their columns.

        A stream's types cannot widen, so this looks on while a column has held nothing but nulls,
        or holds a function's dicts or tensors, whose keys and shapes may differ later.
        """
        by_rows = any(
            each.function.kind in ("map", "flat_map") for each in self._objects_of(Placed)
        )
        return self._schema_when(lambda schema: not any(_is_unsettled(f, by_rows) for f in schema))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The Arrow stream protocol, by which DuckDB, polars and pyarrow read the rows."""
        schema = self._stream_schema

        def batches() -> Iterator[pa.RecordBatch]:
            with self._blocks() as blocks:
                for block in blocks:
                    try:
                        fitted = _core.widen(block, schema)
                    except SchemaError as error:
                        raise SchemaError(
                            f"a column's type changed in mid-stream ({error}). Pass schema= to "
                            "the reader or function that makes it, or use to_arrow()."
                        ) from None
                    yield fitted

        return pa.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__(
            requested_schema
        )

    def explain(self) -> str:
        """The plan as it will run: the columns read, and the steps that are fused."""
        return _Text(self._plan.explain().rstrip())

    def stats(self) -> Stats:
        """The statistics of the run last started on this dataset, finished or not."""
        run = self._stats.get()
        if run is None:
            raise UsageError(
                "this dataset has no statistics yet. They belong to the dataset that was iterated "
                "or written: keep that in a variable, run it, and ask it."
            )
        return Stats._of(run)


class _Text(str):
    """Shows its lines at a prompt, too."""

    def __repr__(self) -> str:
        return str.__str__(self)


def _is_unsettled(field: pa.Field, by_rows: bool) -> bool:
    def may_widen(each: pa.Field) -> bool:
        is_marked = (
            mark(each, INFERRED) or mark(each, TENTATIVE) or (by_rows and holds_arrays(each))
        )
        return bool(is_marked or pa.types.is_null(each.type))

    return any_field(field, may_widen)


def _table_rows(table: pa.Table) -> list[Row]:
    return [row for block in table.to_batches() for row in rows_of(block)]


def _present(table: pa.Table, batch_format: str) -> Any:
    if batch_format == "pyarrow":
        return table
    if batch_format == "rows":
        return _table_rows(table)
    batch = Results().from_batch(table)
    return to_pandas(batch) if batch_format == "pandas" else _core.to_numpy(batch)
