"""Gives back the nulls that NumPy showed as NaN, and the null rows that it showed as values."""

import numpy as np
import pyarrow as pa

from .arrays import bitmap, from_flat
from .kinds import Array, is_list


def _values(column: pa.Array) -> pa.Array:
    """The values under the rows of lists, those under null rows included."""
    if is_list(column.type):
        start, end = column.offsets[0].as_py(), column.offsets[-1].as_py()
        return column.values.slice(start, end - start)
    size = column.type.list_size
    return column.values.slice(column.offset * size, len(column) * size)


def values_with_nulls(column: pa.Array) -> pa.Array:
    """The values of fixed-size lists, with nulls in place of those of a null row."""
    values = _values(column)
    if not column.null_count:
        return values
    is_gone = np.repeat(np.asarray(column.is_null()), column.type.list_size)
    return values.take(from_flat(np.arange(len(values)), is_gone))


def _has_no_value(column: pa.Array) -> Array:
    missing: Array = column.is_null().to_numpy(zero_copy_only=False)
    if isinstance(column.type, pa.FixedSizeListType) and column.type.list_size:
        return missing | _has_no_value(_values(column)).reshape(len(column), -1).all(axis=1)
    return missing


def _has_nulls(column: pa.Array) -> bool:
    is_fixed = isinstance(column.type, pa.FixedSizeListType)
    return is_fixed and (bool(column.null_count) or _has_nulls(column.values))


def restore_null_rows(new: pa.Array, old: pa.Array) -> pa.Array:
    """`new`, with a null row wherever it has no value and `old`, of the same type, had a null row.

    If the rows are other ones, every row that has no value is null.
    """
    if isinstance(new, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(new.type, restore_null_rows(new.storage, old.storage))
    if len(new) == 0 or not _has_nulls(old):
        return new
    was_null = np.asarray(old.is_null()) if len(new) == len(old) else old.null_count > 0
    values = restore_null_rows(_values(new), _values(old))
    is_null = was_null & _has_no_value(new)
    validity = bitmap(~is_null) if is_null.any() else None
    return pa.Array.from_buffers(new.type, len(new), [validity], children=[values])


def restore_null_floats(new: pa.Array, old: pa.Array) -> pa.Array:
    """`new`, null wherever it is NaN and `old` was null, unless it has nulls of its own.

    Most computations keep the NaN by which a null is known again (see masked.py). Some make
    another, and leave only its place to tell.
    """
    old = getattr(old, "storage", old)
    if isinstance(new, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(new.type, restore_null_floats(new.storage, old))
    if len(new) != len(old) or len(new) == 0 or new.offset:
        return new
    if pa.types.is_floating(new.type):
        if new.null_count or not old.null_count:
            return new
        floats = np.frombuffer(new.buffers()[1], f"f{new.type.byte_width}", len(new))
        lost = np.isnan(floats) & np.asarray(old.is_null())
        return from_flat(floats, lost) if lost.any() else new
    if isinstance(new.type, pa.FixedSizeListType) and isinstance(old.type, pa.FixedSizeListType):
        inner = values_with_nulls(old)
    elif is_list(new.type) and is_list(old.type) and _have_same_lengths(new, old):
        inner = _values(old)
    else:
        return new
    values = restore_null_floats(_values(new), inner)
    buffers = new.buffers()[: new.type.num_buffers]
    return pa.Array.from_buffers(new.type, len(new), buffers, children=[values])


def _have_same_lengths(new: pa.Array, old: pa.Array) -> bool:
    return np.array_equal(new.offsets, np.asarray(old.offsets) - old.offsets[0].as_py())
