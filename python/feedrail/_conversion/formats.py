"""Shows a record batch as a DataFrame or as rows. Both write to the batch's memory."""

import itertools
import json
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from .. import _core
from .._arguments import choice
from .._errors import DataError, UsageError
from . import frames
from .kinds import (
    VALUE,
    Array,
    any_field,
    holds_arrays,
    is_json,
    is_number,
    is_optional,
    is_pandas_type,
    is_sequence,
    mark,
)
from .masked import MaskedIntegers, shown
from .scalars import time_of_day

if TYPE_CHECKING:
    import pandas as pd

BatchFormat: TypeAlias = Literal["numpy", "default", "pandas", "pyarrow"]
ReadingFormat: TypeAlias = Literal[BatchFormat, "rows"]  # For batches that are not given back.
Row: TypeAlias = dict[str, Any]


def format_named(batch_format: str) -> str:
    if batch_format == "rows":
        raise UsageError(
            "batch_format='rows' is for loaders and take_batch. A function gets rows from map, "
            "flat_map and filter."
        )
    choice("batch_format", batch_format, ("numpy", "pandas", "pyarrow", "default"))
    return "numpy" if batch_format == "default" else batch_format


def reading_format_named(batch_format: str) -> str:
    choice("batch_format", batch_format, ("numpy", "pandas", "pyarrow", "rows", "default"))
    return "numpy" if batch_format == "default" else batch_format


def to_numpy(column: pa.Array, **options: bool) -> Array:
    schema = pa.schema([pa.field("", column.type)])
    batch = pa.RecordBatch.from_arrays([column], schema=schema)
    array: Array = _core.to_numpy(batch, **options).popitem()[1]
    return array


def stacked_if_alike(tensors: Array) -> Array:
    """An object array of tensors as one array, if they have one shape and none is null."""
    shapes = {getattr(tensor, "shape", None) for tensor in tensors}
    if len(shapes) != 1 or None in shapes:
        return tensors
    if not isinstance(tensors[0], np.ma.MaskedArray):
        return np.stack(tensors.tolist())
    stacked: Array = np.ma.stack(tensors.tolist())
    if isinstance(stacked, MaskedIntegers):
        stacked.integer_type = getattr(tensors[0], "integer_type", None)
    return stacked


def _array_rows(column: pa.Array, names_types: bool) -> list[Any]:
    """Each row as an array of its own, which is masked only if it has a null."""
    if pa.types.is_nested(column.type) or isinstance(column, pa.ExtensionArray):
        rows = list(to_numpy(column, plain_masks=True, names_types=names_types))
    else:
        array = to_numpy(column, plain_masks=True, names_types=names_types)
        rows = [array[row, ...] for row in range(len(array))]
    if column.null_count:
        for row in np.flatnonzero(column.is_null()):
            rows[row] = None
    return _without_plain_masks(rows)


def _without_plain_masks(rows: list[Any]) -> list[Any]:
    first = next((row for row in rows if row is not None), None)
    if isinstance(first, np.ma.MaskedArray):
        return [
            None if row is None else shown(row) if np.ma.is_masked(row) else row.data
            for row in rows
        ]
    if isinstance(first, np.ndarray) and first.dtype == object and first.ndim == 1:
        for row in rows:
            for place, item in enumerate(_without_plain_masks([] if row is None else list(row))):
                row[place] = item
    return rows


def _differs_from_pyarrow(field: pa.Field) -> bool:
    is_marked = bool(mark(field, VALUE)) or is_optional(field)
    kind = field.type.value_type if isinstance(field.type, pa.DictionaryType) else field.type
    is_coded = is_json(kind) or is_pandas_type(kind) or kind == pa.time64("ns")
    return is_marked or holds_arrays(field) or is_coded


def to_python(field: pa.Field, column: pa.Array, names_types: bool = False) -> list[Any]:
    """Each value as it was in Python, or as pyarrow gives it. A tensor is a NumPy array."""
    kind = column.type
    if holds_arrays(field):
        return _array_rows(column, names_types)
    if is_number(kind) and not column.null_count:
        values: list[Any] = to_numpy(column, plain_masks=True).tolist()
        return values
    holds_numbers = is_sequence(kind) and is_number(kind.value_type)
    if not holds_numbers and not any_field(field, _differs_from_pyarrow):
        return list(column.to_pylist())
    if pa.types.is_dictionary(kind):
        return to_python(field.with_type(kind.value_type), column.dictionary_decode())
    if is_json(kind):
        return [_parsed(field.name, text) for text in column.storage.to_pylist()]
    if is_pandas_type(kind):
        return frames.items_of(column.to_pandas())
    if kind == pa.time64("ns"):
        return [None if n is None else time_of_day(n) for n in column.view(pa.int64()).to_pylist()]
    if not pa.types.is_nested(kind) or pa.types.is_union(kind):
        return list(column.to_pylist())
    is_struct = pa.types.is_struct(kind)
    rows = (_struct_rows if is_struct else _list_rows)(field, column, names_types)
    if column.null_count:
        for row in np.flatnonzero(column.is_null()):
            rows[row] = None
    return rows


def _parsed(name: str, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise DataError(
            f"{name!r} has the type JSON, but holds {text!r:.80} ({error}). To get the text, cast "
            "it to string."
        ) from None


def _struct_rows(field: pa.Field, column: pa.Array, names_types: bool) -> list[Any]:
    fields = list(column.type)
    members = [to_python(*pair, names_types) for pair in zip(fields, column.flatten(), strict=True)]
    if style := mark(field, VALUE):
        return list(map(tuple if style == b"tuple" else list, zip(*members, strict=True)))
    rows = to_rows({f.name: m for f, m in zip(fields, members, strict=True)}, len(column))
    for name in (each.name for each in fields if is_optional(each)):
        for row in rows:
            if row[name] is None:
                del row[name]
    return rows


def _list_rows(field: pa.Field, column: pa.Array, names_types: bool) -> list[Any]:
    kind = column.type
    if isinstance(kind, pa.MapType):
        entry = pa.field("", pa.struct([kind.key_field, kind.item_field]), False, {VALUE: b"tuple"})
        return _list_rows(field, column.view(pa.list_(entry)), names_types)
    is_plain = is_sequence(kind) and not any_field(field, _differs_from_pyarrow)
    if is_plain and not column.values.null_count:
        return [None if row is None else row.tolist() for row in to_numpy(column, plain_masks=True)]
    items = iter(to_python(kind.value_field, column.flatten(), names_types))
    container = tuple if mark(field, VALUE) == b"tuple" else list
    lengths = column.value_lengths().to_pylist()
    return [container(itertools.islice(items, length or 0)) for length in lengths]


def to_pandas(batch: pa.RecordBatch, names_types: bool = False) -> "pd.DataFrame":
    """Integers and bools with nulls get pandas' nullable types, which keep every value."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for field, column in zip(batch.schema, batch.columns, strict=True):
        kind = field.type
        if is_number(kind):
            array = to_numpy(column, plain_masks=True)
            if isinstance(array, np.ma.MaskedArray):
                nullable = pd.arrays.BooleanArray if array.dtype == bool else pd.arrays.IntegerArray
                array = nullable(array.data, np.ma.getmaskarray(array))
            columns[field.name] = array
            continue
        if isinstance(kind, pa.DictionaryType) and is_pandas_type(kind.value_type):
            codes = column.indices.cast(pa.int64()).fill_null(-1)
            categories = pd.CategoricalDtype(column.dictionary.to_pandas(), kind.ordered)
            columns[field.name] = pd.Categorical.from_codes(np.array(codes), dtype=categories)
            continue
        if is_pandas_type(kind) or not (pa.types.is_nested(kind) or _differs_from_pyarrow(field)):
            columns[field.name] = column.to_pandas().array.copy()
            continue
        if is_sequence(kind) and mark(field, VALUE) not in (b"tuple", b"list"):
            rows = _array_rows(column, names_types)
        else:
            rows = to_python(field, column, names_types)
        columns[field.name] = pd.Series(np.fromiter(rows, object, len(rows)), dtype=object)
    return pd.DataFrame(columns, index=pd.RangeIndex(batch.num_rows), copy=False)


def to_lists(batch: pa.RecordBatch, names_types: bool = False) -> dict[str, list[Any]]:
    pairs = zip(batch.schema, batch.columns, strict=True)
    return {field.name: to_python(field, column, names_types) for field, column in pairs}


def rows_of(batch: pa.RecordBatch) -> list[Row]:
    return to_rows(to_lists(batch), batch.num_rows)


def to_rows(columns: dict[str, list[Any]], count: int) -> list[Row]:
    if not columns:
        return [{} for _ in range(count)]
    names = list(columns)
    return [
        dict(zip(names, values, strict=False)) for values in zip(*columns.values(), strict=False)
    ]
