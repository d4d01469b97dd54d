"""Other libraries' tables as Arrow tables. None of those libraries is imported here."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from .._conversion.annotations import with_range_index
from .._errors import SchemaError

_GATHERED_ROWS = 1 << 14
_STREAMED_ROWS = 1 << 10
_MOST_COPIED_BYTES = 1 << 30
# The steps of an IterableDataset that give the same rows when they run on each shard by itself.
_SHARDWISE_STEPS = {
    *("ExamplesIterable", "ArrowExamplesIterable", "RebatchedArrowExamplesIterable"),
    *("MappedExamplesIterable", "FilteredExamplesIterable", "FormattedExamplesIterable"),
    "SelectColumnsIterable",
}


def _is(data: Any, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(data, kind)


def is_hugging_face(data: Any, name: str) -> bool:
    return _is(data, "datasets", name)


def table_of(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return with_range_index(data)
    if is_hugging_face(data, "Dataset"):
        return _hugging_face_table(data)
    if is_hugging_face(data, "DatasetDict") or is_hugging_face(data, "IterableDatasetDict"):
        raise TypeError(f"from_arrow takes one split of a DatasetDict. This has {list(data)}.")
    if _is(data, "duckdb", "DuckDBPyConnection"):
        raise TypeError(
            "from_arrow takes a DuckDB relation: use sql(...) in place of execute(...)."
        )
    if _is(data, "polars", "LazyFrame"):
        data = data.collect()
    elif _is(data, "polars", "Series"):
        data = data.to_frame(data.name or "item")
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(f"from_arrow takes tables or Arrow streams, not {type(data).__name__}.")
    try:
        reader = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise SchemaError(
            f"from_arrow: this {type(data).__name__} is no table of Arrow's own types ({error}). "
            "Cast the columns of other types, such as polars' Int128, first."
        ) from None
    schema = pa.schema(map(_without_views, reader.schema), reader.schema.metadata)
    if schema == reader.schema:
        return reader.read_all()
    return pa.Table.from_batches([batch.cast(schema) for batch in reader], schema)


def _without_views(field: pa.Field) -> pa.Field:
    """polars holds text as views, which most of Arrow's functions do not take."""
    kind = field.type
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        kind = pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    elif pa.types.is_dictionary(kind):
        values = _without_views(pa.field("", kind.value_type)).type
        kind = pa.dictionary(kind.index_type, values, kind.ordered)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif pa.types.is_map(kind):
        key, item = _without_views(kind.key_field), _without_views(kind.item_field)
        kind = pa.map_(key, item, kind.keys_sorted)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_without_views(kind.value_field))
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_without_views(kind.value_field), getattr(kind, "list_size", -1))
    return field.with_type(kind)


def _hugging_face_table(data: Any) -> pa.Table:
    """Its `data` is not enough: that has all rows, whatever was selected, shuffled or filtered."""
    shown = data.format
    if shown["type"] == "custom":
        raise TypeError(
            "this dataset has a transform, which from_arrow would leave out. Use from_torch, or "
            "pass dataset.with_format(None) and transform with map_batches."
        )
    wanted = data.column_names if shown["output_all_columns"] else shown["columns"]
    columns = [name for name in data.column_names if name in wanted]
    # Its own way to gather costs 10 µs a row, but Arrow's begins by copying a whole column.
    picks = getattr(data, "_indices", None)
    if picks is not None and data.data.nbytes <= min(_MOST_COPIED_BYTES, len(data) << 14):
        return _with_tensors(data.data.table.select(columns).take(picks.column(0)))
    arrow = data.with_format("arrow", columns=columns)
    parts = [_in_few_pieces(part) for part in arrow.iter(_GATHERED_ROWS)]
    return _with_tensors(pa.concat_tables(parts or [arrow[:0]]))


def _in_few_pieces(table: pa.Table) -> pa.Table:
    """Rows that were picked come one to a chunk. Others stay mapped from their files."""
    is_scattered = table.num_columns and 2 * table.column(0).num_chunks > table.num_rows
    return table.combine_chunks() if is_scattered else table


def separate_shards(data: Any) -> int:
    """The shards of an IterableDataset, or 1 if reading them apart would give other rows.

    That is so after `take`, `skip`, `shuffle`, interleaving, and a `map` that numbers the rows.
    """
    step = getattr(data, "_ex_iterable", None)
    if step is None or data.epoch or getattr(data, "_distributed", None):
        return 1
    if getattr(data, "_starting_state_dict", None):
        return 1
    while step is not None:
        if type(step).__name__ not in _SHARDWISE_STEPS or any(
            getattr(step, option, False) for option in ("with_indices", "drop_last_batch")
        ):
            return 1
        step = getattr(step, "ex_iterable", None)
    return max(1, int(getattr(data, "num_shards", 1)))


def batches_of_iterable(data: Any) -> Iterator[Any]:
    if data.features is None:  # After `map`. Its own conversion fails where a type widens.
        yield from data.with_format(None).iter(_STREAMED_ROWS)
        return
    for table in data.with_format("arrow").iter(_STREAMED_ROWS):
        yield _with_tensors(table)


def _with_tensors(table: pa.Table) -> pa.Table:
    """Array2D and the like become Arrow's own tensors, or lists if their first axis varies."""
    for index, field in enumerate(table.schema):
        kind = field.type
        if not getattr(kind, "extension_name", "").startswith("datasets."):
            continue
        chunks = [chunk.storage for chunk in table.column(index).chunks]
        column = pa.chunked_array(chunks, kind.storage_type)
        if kind.shape[0] is not None:
            values = kind.storage_type
            for _ in kind.shape:
                values = values.value_type
            tensor = pa.fixed_shape_tensor(values, kind.shape)
            column = pa.chunked_array(
                [_tensors(field.name, each, tensor) for each in chunks], tensor
            )
        table = table.set_column(index, field.name, column)
    return table


def _tensors(name: str, lists: pa.Array, kind: pa.FixedShapeTensorType) -> pa.Array:
    values = lists
    for size in kind.shape:
        lengths = values.value_lengths().unique().drop_null().to_pylist()
        if lengths not in ([], [size]) or (values is not lists and values.null_count):
            raise SchemaError(
                f"from_arrow: column {name!r} has a row of another shape than {kind.shape}."
            )
        values = values.flatten()
    rows = pa.FixedSizeListArray.from_arrays(values, math.prod(kind.shape))
    if lists.null_count:
        is_valid = lists.is_valid().to_numpy(zero_copy_only=False)
        rows = rows.take(pa.array(is_valid.cumsum() - 1, mask=~is_valid))
    return pa.ExtensionArray.from_storage(kind, rows.cast(kind.storage_type))
