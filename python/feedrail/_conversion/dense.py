"""Makes each column of a batch one plain NumPy array, in a type that JAX and Keras take."""

import dataclasses
import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import SchemaError, UsageError
from .arrays import take
from .formats import to_numpy, to_python
from .kinds import (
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
from .leaves import map_leaves
from .narrowing import NARROW, DType, cast, is_numeric, narrowed, small_float
from .padding import Cast, Padding, Paddings, PerColumn
from .stacking import (
    Stacked,
    finish_collated,
    fit_array,
    holds_no_numbers,
    stack_column,
    with_a_type,
    without_mask,
)

_SCALAR: Any = np.generic
_TEXT = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null"}


def _dtype(name: str, value: Any) -> DType:
    try:
        dtype: DType | None = None if value is None else np.dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or not is_numeric(dtype):
        raise TypeError(
            f"{name} must be a NumPy type of numbers or a dict of them by column, not {value!r}."
        )
    return dtype


def _type_to_pad_in(name: str, value: Any) -> Cast:
    """The engine's casts are not all checked, so it only widens, to make room for a pad_value."""
    dtype = _dtype(name, value)
    is_wide = dtype.kind in "iu" and dtype.itemsize == 8
    return Cast(pa.from_numpy_dtype(dtype) if is_wide else pa.float64(), is_final=False)


def _widened_if_needed(padding: Padding) -> Padding:
    fits_any_type = padding.value in (None, 0, 1)
    if padding.kind is None or not fits_any_type:
        return padding
    return dataclasses.replace(padding, kind=pa.bool_() if padding.is_mask else None)


def _unsupported(name: str, kind: object, is_time: bool) -> SchemaError:
    remedy = (
        f"Use cast({{'{name}': 'int64'}})" if is_time else "Convert it with cast or map_batches"
    )
    return SchemaError(
        f"column '{name}' is {kind}, which makes no array of numbers. {remedy}, leave it out with "
        "drop_columns, or pass a collate_fn."
    )


class Dense:
    """The `dtypes` and the padding of a loader. Thread-safe."""

    def __init__(self, dtypes: Any, only: Collection[str] | None, **padding: Any) -> None:
        """`padding` are the other arguments of `Paddings`. Columns outside `only` are left out."""
        self._dtypes = PerColumn("dtypes", dtypes, _dtype)
        self._only = only
        self.paddings = Paddings(**padding, casts=PerColumn("dtypes", dtypes, _type_to_pad_in))
        self.paddings.common = _widened_if_needed(self.paddings.common)
        for name, each in self.paddings.named.items():
            self.paddings.named[name] = _widened_if_needed(each)
        if only is not None:
            self.paddings.keep_to(only)
        # What to tell one whose numbers need 64 bits; None while the framework keeps them.
        self.how_to_widen: str | None = None

    def from_columns(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the NumPy arrays that the engine has finished, and Arrow data for the rest."""
        self.paddings.check_names(batch)
        for name in self._only or ():
            if name not in batch:
                raise SchemaError(f"there is no column '{name}': the batch has {list(batch)}.")
        return {
            name: self._typed(name, self._from_column(name, batch[name]))
            for name in (batch if self._only is None else self._only)
        }

    def from_collated(self, value: Any) -> Any:
        """Converts the arrays of numbers in what a `collate_fn` returned, and leaves the rest."""

        def from_scalar(scalar: np.generic) -> Any:
            return np.asarray(scalar) if is_numeric(scalar.dtype) else scalar

        if (torch := sys.modules.get("torch")) is not None:  # Hugging Face's collators make these.
            value = map_leaves(value, torch.Tensor, _from_torch)
        return finish_collated(
            value,
            self.paddings,
            lambda name, item: self._typed(name, map_leaves(item, _SCALAR, from_scalar)),
        )

    def _typed(self, name: str, item: Any) -> Any:
        def from_array(array: Array, dtype: DType | None) -> Array:
            if array.dtype.kind in "mM":
                raise _unsupported(name, array.dtype, is_time=True)
            if not is_numeric(array.dtype):
                return array
            array = without_mask(name, array)
            if not array.dtype.isnative:
                array = array.astype(array.dtype.newbyteorder("="))
            if dtype is not None:
                array = cast(name, array, dtype, "Give it another type in dtypes, or use fill_null")
            if self.how_to_widen is None:
                return array
            if dtype in NARROW and array.dtype.kind in "fc":
                raise UsageError(
                    f"dtypes asks for {dtype}, but 64-bit types are off. {self.how_to_widen}."
                )
            return narrowed(name, array, self.how_to_widen)

        dtype = self._dtypes.of(name)
        if self.paddings.of(name).as_offsets and isinstance(item, tuple) and len(item) == 2:
            values, offsets = item
            if isinstance(offsets, np.ndarray) and offsets.dtype == np.int64:
                return from_array(values, dtype), from_array(offsets, None)
        return map_leaves(item, np.ndarray, lambda array: from_array(array, dtype))

    def _from_column(self, name: str, column: Any) -> Any:
        if isinstance(column, np.ndarray | tuple):
            return column
        if not isinstance(column, pa.RecordBatch):
            return self._stacked(name, column)
        field, padding = column.schema.field(0), self.paddings.of(name)
        if padding.mask and pa.types.is_struct(value_type(field.type)):
            raise SchemaError(
                f"mask_columns names the column '{name}', which holds dicts or tuples. Make the "
                "member to mask a column of its own."
            )
        if padding.is_mask:
            return self._stacked(name, column.column(0))
        return self._from_marked(name, field, column.column(0))

    def _stacked(self, name: str, column: pa.Array) -> Stacked | list[Any]:
        """Pads what the engine has not. Text stays a list."""
        padding = self.paddings.of(name)
        column = with_a_type(name, column, padding)
        kind = value_type(column.type)
        if str(kind) in _TEXT or pa.types.is_fixed_size_binary(kind) or is_json(kind):
            if padding.is_named or name in self._dtypes.named:
                raise holds_no_numbers(name, column.type, self.paddings)
            return to_python(pa.field(name, column.type), column)
        if not is_number(kind):
            raise _unsupported(name, column.type, pa.types.is_temporal(column.type))
        return stack_column(name, column, padding)

    def _from_marked(self, name: str, field: pa.Field, column: pa.Array) -> Any:
        """A function's dicts and tuples become dicts and tuples of batches."""
        kind, style = field.type, mark(field, VALUE)
        container = tuple if style == b"tuple" else list
        if pa.types.is_struct(kind) and not is_tensor(kind):
            members = [
                self._from_marked(name, member, values)
                if _makes_arrays(member)
                else to_python(member, values)
                for member, values in zip(kind, column.flatten(), strict=True)
            ]
            return container(members) if style else dict(zip(kind.names, members, strict=True))
        padding = self.paddings.of(name)
        if is_sequence(kind) and not holds_arrays(field):
            item = kind.value_field
            if style and holds_arrays(item) and (count := _places_in(column, style, padding)):
                items = column.flatten()
                places = (take(items, np.arange(at, len(items), count)) for at in range(count))
                return container(self._from_marked(name, item, each) for each in places)
            if pa.types.is_struct(value_type(kind)):
                return to_python(field, column)
        if is_number(kind) or (fixed_shape(kind) and is_number(value_type(kind))):
            batch: Any = fit_array(
                name, without_mask(name, to_numpy(column, plain_masks=True)), padding
            )
        else:
            batch = self._stacked(name, column)
        while not mark(field, DTYPE) and is_sequence(field.type):
            field = field.type.value_field
        small = small_float(mark(field, DTYPE).decode())
        if small is None or self._dtypes.of(name) is not None:
            return batch
        return map_leaves(batch, np.ndarray, lambda array: _as_it_was(array, small))


def _from_torch(tensor: Any) -> Any:
    name = str(tensor.dtype).removeprefix("torch.")
    if (small := small_float(name)) is None:
        return tensor.numpy(force=True)
    return tensor.float().numpy(force=True).astype(small)


def _makes_arrays(member: pa.Field) -> bool:
    kind = value_type(member.type)
    return not is_optional(member) and (is_number(kind) or pa.types.is_struct(kind))


def _places_in(column: pa.Array, style: bytes, padding: Padding) -> int:
    """How many arrays each row has, if each is to be batched by itself; else 0."""
    lengths = set(column.value_lengths().to_pylist())
    is_padded = padding.mask or (style == b"list" and padding.value is not None)
    return 0 if is_padded or len(lengths) != 1 else lengths.pop() or 0


def _as_it_was(array: Array, small: DType) -> Array:
    """In the small float type that its values had, unless it holds others by now."""
    if array.dtype.kind != "f":
        return array
    with np.errstate(all="ignore"):
        narrow = array.astype(small)
    return narrow if np.array_equal(narrow.astype(array.dtype), array, equal_nan=True) else array
