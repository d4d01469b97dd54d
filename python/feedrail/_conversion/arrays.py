"""Builds Arrow arrays from NumPy's, and from each other.

`pa.array` is avoided for plain numbers, since it imports pandas: half a second in each worker.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from .. import _core
from .kinds import Array, Column
from .masked import null_floats

Rows: TypeAlias = pa.Array | pa.RecordBatch

# NumPy's units of time that Arrow lacks, and those of Arrow's that hold them.
_TIME_UNITS = {
    **dict.fromkeys(("datetime64[Y]", "datetime64[M]", "datetime64[W]"), "M8[D]"),
    **dict.fromkeys(("datetime64[h]", "datetime64[m]"), "M8[s]"),
    **{f"timedelta64[{unit}]": "m8[s]" for unit in ("W", "D", "h", "m")},
}


def bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def hidden_type_of(array: Array) -> pa.DataType | None:
    """The Arrow type of times that were shown without their zone, or of dates shown as times."""
    return dict(array.dtype.metadata or ()).get("arrow")


def with_own_zone(name: str, times: Array, given: Mapping[str, Array]) -> Array:
    """With the hidden type of the given column that the times were picked from, if any.

    Times that have shared an array with others, as in a DataFrame, may have those others' type.
    """
    alike = {key: each for key, each in given.items() if each.dtype == times.dtype}
    hidden = hidden_type_of(times)
    if all(hidden_type_of(each) == hidden for each in alike.values()):
        return times
    if any(each is times for each in alike.values()):
        return times
    for key in sorted(alike, key=lambda key: (key != name, hidden_type_of(alike[key]) != hidden)):
        if np.isin(times.view(np.int64), alike[key].view(np.int64)).all():
            return times.view(alike[key].dtype)
    return times


def from_flat(array: Array, mask: Array | None = None, *, finds_nulls: bool = False) -> pa.Array:
    """Numbers, times or records along one axis, in the array's own memory where that can be.

    With `finds_nulls`, a NaN that was shown for a null is one again.
    """
    hidden_type = hidden_type_of(array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    array = np.require(array, None, ["C", "A"])
    kind = array.dtype.kind
    if kind == "c" or array.dtype == np.longdouble:
        raise TypeError(f"Arrow has no type for {array.dtype}")
    if kind in "mM":
        times = _times(array, np.isnat(array) if mask is None else mask | np.isnat(array))
        return times if hidden_type is None else times.view(hidden_type)
    if kind not in "biuf":
        return pa.array(array, mask=mask)
    if finds_nulls and kind == "f" and (nulls := null_floats(array)).any():
        mask = nulls if mask is None else mask | nulls
    values = bitmap(array) if kind == "b" else pa.py_buffer(array)
    validity = None if mask is None else bitmap(~mask)
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [validity, values])


def _times(array: Array, mask: Array) -> pa.Array:
    unit, step = np.datetime_data(array.dtype)
    if unit == "generic" and mask.all():
        return pa.nulls(len(array))
    plain = f"{array.dtype.name.partition('[')[0]}[{unit}]"
    if plain in _TIME_UNITS or step != 1:
        converted = array.astype(_TIME_UNITS.get(plain, plain))
        if not (mask | (converted.astype(array.dtype) == array)).all():
            raise OverflowError(f"a {array.dtype} is out of range")
        array = converted
    if array.dtype == "M8[D]":
        return from_flat(array.view(np.int64), mask).cast(pa.int32()).view(pa.date32())
    return from_flat(array.view(np.int64), mask).view(pa.from_numpy_dtype(array.dtype))


def from_bytes(items: Sequence[bytes], is_text: bool) -> pa.Array:
    offsets = offsets_of(map(len, items))
    kinds = (pa.string(), pa.large_string()) if is_text else (pa.binary(), pa.large_binary())
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(items))]
    return pa.Array.from_buffers(kinds[offsets.dtype == np.int64], len(items), buffers)


def offsets_of(lengths: Iterable[int]) -> Array:
    offsets = np.cumsum([0, *lengths], dtype=np.int64)
    return offsets.astype(np.int32) if offsets[-1] < 2**31 - 1 else offsets


def lists_of(items: Column, offsets: Array) -> pa.Array:
    kind = (pa.large_list if offsets.dtype == np.int64 else pa.list_)(items.field())
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[items.array])


def structs_of(members: dict[str, Column], rows: int) -> pa.Array:
    kind = pa.struct([column.field(name) for name, column in members.items()])
    return pa.Array.from_buffers(kind, rows, [None], children=[m.array for m in members.values()])


def _grouped(values: pa.Array, rows: int, size: int) -> pa.Array:
    return pa.Array.from_buffers(pa.list_(values.type, size), rows, [None], children=[values])


def of_one_shape(values: pa.Array, shape: tuple[int, ...], *, as_tensor: bool) -> pa.Array:
    """The rows of an array whose `values` are flat: fixed-shape tensors, or fixed-size lists."""
    if as_tensor and len(shape) > 1:
        storage = _grouped(values, shape[0], math.prod(shape[1:]))
        return pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(values.type, shape[1:]), storage
        )
    for axis in range(len(shape) - 1, 0, -1):
        values = _grouped(values, math.prod(shape[:axis]), shape[axis])
    return values


def of_many_shapes(values: pa.Array, shapes: Sequence[tuple[int, ...]]) -> pa.Array:
    """Tensors with equally many axes, whose `values` lie end to end."""
    rows, axes = len(shapes), len(shapes[0])
    data = lists_of(Column(values), offsets_of(map(math.prod, shapes)))
    if axes == 1:
        return data
    if isinstance(data.type, pa.LargeListType):
        raise OverflowError("its tensors have over 2^31 values. Use smaller blocks or batches")
    sizes = from_flat(np.array(shapes, np.int32).reshape(-1))
    if not pa.types.is_primitive(values.type) or pa.types.is_null(values.type):
        children = [data, lists_of(Column(sizes), offsets_of([axes] * rows))]
        kind = _core.tensor_of_any_rank(values.type)
        return pa.Array.from_buffers(kind, rows, [None], children=children)
    kind = _core.variable_shape_tensor(values.type, axes)
    children = [data, _grouped(sizes, rows, axes)]
    storage = pa.Array.from_buffers(kind.storage_type, rows, [None], children=children)
    return pa.ExtensionArray.from_storage(kind, storage)


def joined(columns: Sequence[Column]) -> Column:
    """End to end, in a type that holds each value, by the rule that widens blocks."""
    if len(columns) == 1:
        return columns[0]
    fields, arrays = [each.field() for each in columns], [each.array for each in columns]
    return Column.of(*_core.join_columns(fields, arrays))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, in the large form of its type if 32-bit offsets would overflow."""
    if isinstance(column, pa.Array):
        return column
    return joined([Column(chunk) for chunk in column.chunks or [pa.nulls(0, column.type)]]).array


def take(rows: Rows, indices: Sequence[int] | Array) -> Rows:
    """A negative index gives a null. Also for the types that Arrow cannot take from."""
    picks = np.array(indices, np.int64)
    if len(picks) == len(rows) and np.array_equal(picks, np.arange(len(rows))):
        return rows
    return copy_rows(rows, picks)


def copy_rows(rows: Rows, picks: Array) -> Rows:
    try:
        return rows.take(from_flat(picks, picks < 0 if picks.min(initial=0) < 0 else None))
    except pa.ArrowNotImplementedError:
        if isinstance(rows, pa.RecordBatch):
            columns = [copy_rows(column, picks) for column in rows.columns]
            return pa.RecordBatch.from_arrays(columns, schema=rows.schema)
        null = pa.nulls(1, rows.type)
        return pa.concat_arrays([rows[:0], *(rows.slice(i, 1) if i >= 0 else null for i in picks)])
