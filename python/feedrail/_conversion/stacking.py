"""Hands the engine's padding what it cannot take from a block: unusual types, and NumPy's rows."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .. import _core
from .._errors import SchemaError
from .formats import to_numpy
from .kinds import Array, is_number, is_ragged_tensor, storage_type, value_type
from .leaves import map_leaves
from .masked import as_integers
from .padding import Padding, Paddings

Stacked: TypeAlias = Array | tuple[Array, Array]  # The latter are values and offsets.

_WHOLE = "collate_fn's result"


def without_mask(name: str, array: Array) -> Array:
    if type(array) is np.ndarray:
        return array
    if np.ma.is_masked(array):
        dtype = getattr(array, "integer_type", None) or array.dtype
        raise SchemaError(
            f"column '{name}' has nulls, which a tensor of {dtype} cannot hold. "
            f"Use fill_null({{'{name}': value}}), or cast it to a float type to get NaN."
        )
    exact = as_integers(array)
    return np.asarray(array if exact is None else exact)


def with_a_type(name: str, column: pa.Array, padding: Padding) -> pa.Array:
    """Lists that are all empty or null so far take the type of their cast or their padding."""
    kind = value_type(column.type)
    if pa.types.is_null(column.type) and padding.is_named and padding.value is not None:
        column = pa.nulls(len(column), pa.list_(kind))
    if not pa.types.is_null(kind) or kind == column.type or is_ragged_tensor(column.type):
        return column
    if column.type == pa.list_(kind):
        if padding.value is not None:
            return column.cast(pa.list_(pa.scalar(padding.value).type))
        if padding.kind is not None:
            return column.cast(pa.list_(padding.kind))
    raise SchemaError(
        f"column '{name}' is {column.type}, so its values have no type. Give it one "
        "with cast, or leave it out with drop_columns."
    )


def stack_column(name: str, column: pa.Array, padding: Padding) -> Stacked:
    """For numbers in any lists, tensors and dictionaries."""
    kind = column.type
    if _core.can_pad(kind):
        stacked: Stacked = _core.pad_column(name, column, padding)
        return stacked
    if pa.types.is_dictionary(kind):
        return stack_column(name, column.cast(kind.value_type), padding)
    if isinstance(kind, pa.FixedShapeTensorType):
        return fit_array(name, without_mask(name, to_numpy(column, plain_masks=True)), padding)
    if is_ragged_tensor(kind):
        rank = getattr(storage_type(kind).field(1).type, "list_size", 1)
        nothing = np.zeros((0,) * rank, value_type(kind).to_pandas_dtype())
        is_empty = column.null_count == len(column)
        rows = [None] * len(column) if is_empty else to_numpy(column, plain_masks=True).tolist()
        return stack_rows(name, rows, padding, nothing)
    within = dataclasses.replace(padding, to=0, multiple=1, widens_fixed=False, as_offsets=False)
    if pa.types.is_dictionary(kind.value_type):
        within = Padding()
    else:
        padding = dataclasses.replace(padding, is_mask=False)
    items = stack_column(name, column.flatten(), within)
    assert isinstance(items, np.ndarray)
    if isinstance(kind, pa.FixedSizeListType) and not padding.widens_fixed:
        padding = dataclasses.replace(padding, to=0, multiple=1, as_offsets=False)
    lengths = column.value_lengths().to_pylist()
    ends = np.cumsum([length or 0 for length in lengths])
    rows = [
        None if n is None else items[end - n : end] for n, end in zip(lengths, ends, strict=True)
    ]
    return stack_rows(name, rows, padding, items[:0])


def stack_rows(
    name: str, rows: Sequence[Array | None], padding: Padding, nothing: Array | None = None
) -> Stacked:
    """For rows that are arrays already. If all are None, `nothing` has their dtype and rank."""
    arrays = [None if row is None else without_mask(name, row) for row in rows]
    present = [array for array in arrays if array is not None] or [np.asarray(nothing)]
    # An empty row, such as `np.array([])` among boxes, has as many axes as it takes.
    filled = [array for array in present if array.size] or present
    ranks = {array.ndim for array in filled}
    if len(ranks) > 1 and filled[0].size:
        raise SchemaError(
            f"column '{name}' has rows with {min(ranks)} and with {max(ranks)} axes, "
            "which make no tensor. Give them equally many, or pass a collate_fn."
        )
    rank, dtype = max(ranks), np.result_type(*{array.dtype for array in filled})
    if padding.as_offsets and rank:
        return _with_offsets(name, arrays, [a for a in filled if a.ndim == rank], padding)
    empty = np.zeros((0,) * rank, dtype)
    alike = [
        row if row is None else np.asarray(row, dtype, order="C") if row.ndim == rank else empty
        for row in arrays
    ]
    return _pad_rows(name, alike, dtype, rank, padding)


def _pad_rows(
    name: object, rows: list[Any], dtype: np.dtype[Any], rank: int, padding: Padding
) -> Array:
    """`name` may be any key of a `collate_fn`'s dict."""
    padded: Array = _core.pad_rows(str(name), rows, pa.from_numpy_dtype(dtype), rank, padding)
    return padded


def _with_offsets(
    name: str, rows: list[Array | None], filled: list[Array], padding: Padding
) -> tuple[Array, Array]:
    if len({row.shape[1:] for row in filled}) > 1:
        raise SchemaError(
            f"column '{name}' has rows that differ beyond their first axis, which one array of "
            f"offsets cannot describe. Pad it with pad_value={{'{name}': value}}."
        )
    values = np.concatenate(filled)
    lengths = [len(row) if row is not None and (row.size or not values.size) else 0 for row in rows]
    offsets = np.cumsum([0, *lengths], dtype=np.int64)
    return fit_array(name, values[np.newaxis], Padding(kind=padding.kind))[0], offsets


def fit_array(name: str, array: Array, padding: Padding) -> Array:
    """For rows that are one array already. It is returned as it is if nothing is asked."""
    if not padding.widens_fixed:
        if padding.kind is None or not padding.casts_fixed:
            return array
        dtype = np.dtype(padding.kind.to_pandas_dtype())
        may_not_fit = {array.dtype.kind, dtype.kind} <= {"i", "u"} and array.ndim > 1
        if not may_not_fit or np.can_cast(array.dtype, dtype):
            return array.astype(dtype, copy=False)
        padding = dataclasses.replace(padding, to=0, multiple=1)
    rows = list(np.ascontiguousarray(array)) if array.ndim > 1 else []
    blank = [] if rows or array.ndim < 2 else [np.zeros(array.shape[1:], array.dtype)]
    fitted = _pad_rows(name, rows or blank, array.dtype, max(array.ndim - 1, 0), padding)
    return fitted[: len(array)]


def holds_no_numbers(name: str, kind: pa.DataType, paddings: Paddings) -> SchemaError:
    return SchemaError(
        f"{paddings.option_naming(name)} names the column '{name}', which is {kind} and stays a "
        "list. Turn it into numbers with cast or map_batches."
    )


def finish_columns(batch: dict[str, Any], paddings: Paddings) -> dict[str, Any]:
    """Stacks the columns of a NumPy batch that the engine has left as Arrow arrays."""
    paddings.check_names(batch)
    for name, column in batch.items():
        if isinstance(column, pa.Array):
            padding = paddings.of(name)
            typed = with_a_type(name, column, padding)
            if not is_number(value_type(typed.type)):
                raise holds_no_numbers(name, column.type, paddings)
            batch[name] = stack_column(name, typed, padding)
    return batch


def _rows_of_numbers(value: Any, padding: Padding) -> list[Array | None] | None:
    """The rows in an object array, or in a list if its key is named. None for anything else."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        rows = value.tolist()
    elif isinstance(value, list) and padding.is_named:
        rows = value
    else:
        return None
    if padding.is_named:
        rows = [_as_array(row) if isinstance(row, list) else row for row in rows]
    present = [row for row in rows if row is not None]
    are_numbers = all(
        isinstance(row, np.ndarray) and row.ndim and row.dtype.kind in "biuf" for row in present
    )
    return rows if present and are_numbers else None


def _as_array(row: list[Any]) -> Any:
    try:
        return np.array(row, None if row else np.int64)
    except ValueError:
        return row


def _padded(name: str, value: Any, padding: Padding) -> Any:
    """Pads the arrays and the rows of numbers in `value`, and leaves the rest as it is."""
    if padding.value is None and not padding.as_offsets and not padding.mask:
        return value
    if (rows := _rows_of_numbers(value, padding)) is not None:
        return stack_rows(name, rows, padding)

    def pad(array: Array) -> Any:
        if array.dtype.kind in "biuf" and padding.widens_fixed:
            array = without_mask(name, array)
            return fit_array(name, array.astype(array.dtype.newbyteorder("="), copy=False), padding)
        rows = _rows_of_numbers(array, padding)
        return array if rows is None else stack_rows(name, rows, padding)

    return map_leaves(value, np.ndarray, pad)


def finish_collated(
    value: Any, paddings: Paddings, then: Callable[[str, Any], Any] = lambda name, item: item
) -> Any:
    """Pads and masks what a `collate_fn` returned. `then` gets it whole, or a dict's items."""
    if not isinstance(value, MutableMapping):
        for name in paddings.named:
            raise TypeError(
                f"{paddings.option_naming(name)} names columns, so collate_fn must return a "
                f"dict, not {type(value).__name__}."
            )
        return then(_WHOLE, _padded(_WHOLE, value, paddings.common))
    paddings.check_names(value)
    finished = copy.copy(value)
    for name, item in value.items():
        if paddings.of(name).is_mask:
            raise SchemaError(f"mask_columns would add '{name}', which collate_fn returns already.")
        finished[name] = then(name, _padded(name, item, paddings.of(name)))
    for name, mask_name in paddings.masks.items():
        mask = _padded(name, value[name], paddings.of(mask_name))
        if not isinstance(mask, np.ndarray) or mask is value[name]:
            raise SchemaError(
                f"mask_columns names '{name}', for which collate_fn must return a NumPy array of "
                f"numbers, or a list of rows that are not padded yet, not {value[name]!r:.80}."
            )
        finished[mask_name] = then(mask_name, mask)
    return finished
