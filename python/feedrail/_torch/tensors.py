"""Turns the columns of a batch into tensors, over the same memory wherever possible."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .._conversion.arrays import take
from .._conversion.formats import to_numpy, to_python
from .._conversion.kinds import (
    DTYPE,
    VALUE,
    Array,
    fixed_shape,
    holds_arrays,
    is_json,
    is_number,
    is_optional,
    is_sequence,
    is_tensor,
    mark,
    value_type,
)
from .._conversion.leaves import map_leaves
from .._conversion.masked import MaskedIntegers
from .._conversion.padding import Cast, Padding, Paddings, PerColumn
from .._conversion.stacking import (
    Stacked,
    finish_collated,
    fit_array,
    holds_no_numbers,
    stack_column,
    with_a_type,
    without_mask,
)
from .._errors import SchemaError, UsageError
from . import moving

# The engine casts to these: unlike torch, it starts no pool of threads under each of ours.
_ENGINE_TYPES = {
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float32", "float64"),
}
_TEXT = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null"}


def _dtype(name: str, value: Any) -> torch.dtype:
    if not isinstance(value, torch.dtype):
        raise TypeError(f"{name} must be a torch.dtype or a dict of them by column, not {value!r}.")
    return value


def _cast(name: str, value: Any) -> Cast:
    dtype = _dtype(name, value)
    if (own := str(dtype).removeprefix("torch.")) in _ENGINE_TYPES:
        return Cast(pa.from_numpy_dtype(np.dtype(own)))
    return Cast(pa.float32() if dtype.is_floating_point else pa.float64(), is_final=False)


def _unsupported(name: str, kind: object, is_time: bool) -> SchemaError:
    remedy = (
        f"Use cast({{'{name}': 'int64'}})" if is_time else "Convert it with cast or map_batches"
    )
    return SchemaError(
        f"column '{name}' is {kind}, for which torch has no type. {remedy}, leave it out with "
        "drop_columns, or pass a collate_fn."
    )


class Converter:
    """The `dtypes` and the padding of a loader. Thread-safe."""

    def __init__(self, dtypes: Any, **padding: Any) -> None:
        """`padding` are the other arguments of `Paddings`."""
        self._dtypes = PerColumn("dtypes", dtypes, _dtype)
        casts = PerColumn("dtypes", dtypes, _cast)
        self.paddings = Paddings(**padding, casts=casts)
        self.only_wraps = all(
            cast.is_final for cast in (casts.common, *casts.named.values()) if cast
        )

    def from_columns(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the NumPy arrays that the engine has finished, and Arrow data for the rest."""
        self.paddings.check_names(batch)
        if self.only_wraps:
            wrap = torch.from_numpy
            try:
                return {
                    name: wrap(column)
                    if type(column) is np.ndarray
                    else self._from_column(name, column)
                    for name, column in batch.items()
                }
            except TypeError:
                pass  # The careful way names the column.
        return {name: self._from_column(name, column) for name, column in batch.items()}

    def from_collated(self, value: Any) -> Any:
        """Converts the arrays of numbers in what a `collate_fn` returned, and leaves the rest."""
        return finish_collated(value, self.paddings, self._from_item)

    def _from_item(self, name: str, item: Any) -> Any:
        padding = self.paddings.of(name)
        cast = Padding(kind=padding.kind, casts_fixed=padding.casts_fixed)

        def from_array(array: Array) -> Any:
            if isinstance(array, MaskedIntegers) and array.integer_type is not None:
                array = without_mask(name, array)
            if array.dtype.kind not in "biufc":
                return array
            if not array.dtype.isnative:
                array = array.astype(array.dtype.newbyteorder("="))
            usable = array.flags.writeable and min(array.strides, default=0) >= 0
            array = without_mask(name, array if usable else array.copy("K"))
            return self._wrap(name, _laid_out_as(array, fit_array(name, array, cast)))

        item = map_leaves(item, np.ndarray, from_array)
        dtype = self._dtypes.of(name)
        return (
            item
            if dtype is None
            else map_leaves(item, torch.Tensor, lambda t: moving.cast(t, dtype))
        )

    def _from_column(self, name: str, column: Any) -> Any:
        if isinstance(column, np.ndarray | tuple):
            return self._wrap(name, column)
        if not isinstance(column, pa.RecordBatch):
            return self._convert(name, column)
        field, padding = column.schema.field(0), self.paddings.of(name)
        if padding.mask and pa.types.is_struct(value_type(field.type)):
            raise SchemaError(
                f"mask_columns names the column '{name}', which holds dicts or tuples. Make the "
                "member to mask a column of its own."
            )
        if padding.is_mask:
            return self._convert(name, column.column(0))
        return self._from_marked(name, field, column.column(0))

    def _wrap(self, name: str, array: Stacked) -> Any:
        if isinstance(array, tuple):
            return self._wrap(name, array[0]), torch.from_numpy(array[1])
        if array.dtype.kind in "mM":
            raise _unsupported(name, array.dtype, is_time=True)
        tensor = torch.from_numpy(without_mask(name, array))
        dtype = self._dtypes.of(name)
        if dtype is None or tensor.dtype == dtype:
            return tensor
        _check_pad_value(name, tensor, self.paddings.of(name).value, dtype)
        return tensor.to(dtype)

    def _convert(self, name: str, column: Array | pa.Array) -> Any:
        """Pads and casts what the engine has not."""
        padding = self.paddings.of(name)
        if isinstance(column, np.ndarray):
            return self._wrap(name, fit_array(name, without_mask(name, column), padding))
        column = with_a_type(name, column, padding)
        kind = value_type(column.type)
        if str(kind) in _TEXT or pa.types.is_fixed_size_binary(kind) or is_json(kind):
            return self._texts(name, column, kind)
        if not is_number(kind):
            raise _unsupported(name, column.type, pa.types.is_temporal(column.type))
        return self._wrap(name, stack_column(name, column, padding))

    def _texts(self, name: str, column: pa.Array, kind: pa.DataType) -> list[Any]:
        if name in self.paddings.named:
            raise holds_no_numbers(name, column.type, self.paddings)
        if kind == column.type:
            return list(to_numpy(column).tolist())
        return to_python(pa.field(name, column.type), column)

    def _from_marked(self, name: str, field: pa.Field, column: pa.Array) -> Any:
        """A function's dicts and tuples become dicts and tuples of batches, as in a DataLoader."""
        kind, style = field.type, mark(field, VALUE)
        container = tuple if style == b"tuple" else list
        if pa.types.is_struct(kind) and not is_tensor(kind):
            members = [
                self._from_member(name, *each) for each in zip(kind, column.flatten(), strict=True)
            ]
            return container(members) if style else dict(zip(kind.names, members, strict=True))
        if is_sequence(kind) and not holds_arrays(field):
            item = kind.value_field
            if style and holds_arrays(item) and (count := self._places_in(name, column, style)):
                items = column.flatten()
                places = (
                    take(items, np.arange(place, len(items), count)) for place in range(count)
                )
                return container(self._from_marked(name, item, each) for each in places)
            if pa.types.is_struct(value_type(kind)):
                return self._as_rows(name, field, column)
        plain = not pa.types.is_nested(kind) and is_number(kind)
        is_dense = plain or (fixed_shape(kind) and is_number(value_type(kind)))
        batch = self._convert(name, to_numpy(column, plain_masks=True) if is_dense else column)
        while not mark(field, DTYPE) and is_sequence(field.type):
            field = field.type.value_field
        if mark(field, DTYPE) and self._dtypes.of(name) is None:
            dtype = getattr(torch, mark(field, DTYPE).decode(), torch.float32)
            if isinstance(batch, tuple):
                return _narrowed(batch[0], dtype), batch[1]
            return _narrowed(batch, dtype)
        return batch

    def _from_member(self, name: str, field: pa.Field, column: pa.Array) -> Any:
        """What makes no tensor by its type, and a key that some rows lack, stay a list."""
        kind = value_type(field.type)
        if is_optional(field) or not (is_number(kind) or pa.types.is_struct(kind)):
            return self._as_rows(name, field, column)
        return self._from_marked(name, field, column)

    def _as_rows(self, name: str, field: pa.Field, column: pa.Array) -> list[Any]:
        def from_array(array: Array) -> Any:
            return self._convert(name, array) if array.dtype.kind in "biuf" else array

        return list(map_leaves(to_python(field, column), np.ndarray, from_array))

    def _places_in(self, name: str, column: pa.Array, style: bytes) -> int:
        """How many tensors each row has, if each is to be batched by itself; else 0."""
        lengths = set(column.value_lengths().to_pylist())
        padding = self.paddings.of(name)
        is_padded = padding.mask or (style == b"list" and padding.value is not None)
        return 0 if is_padded or len(lengths) != 1 else lengths.pop() or 0


def _laid_out_as(original: Array, cast: Array) -> Array:
    """A checked cast gives its rows in C's order."""
    if cast is original or original.flags.c_contiguous or not cast.flags.c_contiguous:
        return cast
    alike = np.empty_like(original, cast.dtype)
    alike[...] = cast
    return alike


def _narrowed(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """In the small float type that its values had, unless it holds others by now."""
    narrow = tensor.to(dtype)
    return narrow if ((narrow.float() == tensor) | tensor.isnan()).all() else tensor


def _check_pad_value(
    name: str, tensor: torch.Tensor, value: float | None, dtype: torch.dtype
) -> None:
    """For the small float types, which torch casts to after the engine has padded."""
    if value is None or not dtype.is_floating_point or not math.isfinite(value):
        return
    if abs(value) > torch.finfo(dtype).max and tensor.is_floating_point() and value in tensor:
        raise UsageError(
            f"pad_value {value!r} does not fit column '{name}', which is {dtype}. "
            "Give that column another pad_value in a dict, or a wider type in dtypes."
        )
