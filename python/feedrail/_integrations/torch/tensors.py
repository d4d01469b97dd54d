"""Turns the columns of a batch into tensors, over the same memory wherever possible."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import PackedSequence

from ..._arguments import column_names, integer
from ..._conversion.arrays import take
from ..._conversion.formats import to_numpy, to_python
from ..._conversion.kinds import (
    DTYPE,
    VALUE,
    Array,
    fixed_shape,
    holds_arrays,
    is_json,
    is_number,
    is_optional,
    is_ragged_tensor,
    is_sequence,
    is_tensor,
    mark,
    value_type,
)
from ..._conversion.masked import MaskedIntegers
from ..._errors import SchemaError, UsageError
from .ragged import Stacker, without_mask

T = TypeVar("T")

# NumPy casts to these: unlike torch, it starts no pool of threads under each of ours.
_NUMPY_TYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
}
_TEXT = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null"}


def map_leaves(value: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    """`value` with each `kind` in it changed, through dicts, lists, tuples and dataclasses."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = map_leaves(item, kind, change)
        return changed
    if isinstance(value, Mapping):  # It cannot be changed, and its constructor is unknown.
        mapped = {key: map_leaves(item, kind, change) for key, item in value.items()}
        return value if all(mapped[key] is item for key, item in value.items()) else mapped
    if isinstance(value, PackedSequence):  # Its batch_sizes must stay on the CPU.
        data, *indices = map_leaves([value.data, *value[2:]], kind, change)
        return PackedSequence(data, value.batch_sizes, *indices)
    if isinstance(value, list | tuple):
        if all(isinstance(item, str | bytes | None) for item in value):
            return value
        items = [map_leaves(item, kind, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if hasattr(type(value), "__dataclass_fields__"):
        changed = copy.copy(value)
        for name in (f.name for f in dataclasses.fields(value) if hasattr(value, f.name)):
            object.__setattr__(changed, name, map_leaves(getattr(value, name), kind, change))
        return changed
    return value


class _PerColumn(Generic[T]):
    """An argument that is one value for all columns, or a dict with a value for some."""

    def __init__(self, name: str, given: Any, check: Callable[[str, Any], T]) -> None:
        self.name = name
        self.named: dict[str, T] = {}
        self.common: T | None = None
        if isinstance(given, Mapping):
            self.named = {key: check(name, given[key]) for key in column_names(name, given)}
        elif given is not None:
            self.common = check(name, given)

    def __bool__(self) -> bool:
        return bool(self.named) or self.common is not None

    def of(self, column: str) -> T | None:
        return self.named.get(column, self.common)


def _dtype(name: str, value: Any) -> torch.dtype:
    if not isinstance(value, torch.dtype):
        raise TypeError(f"{name} must be a torch.dtype or a dict of them by column, not {value!r}.")
    return value


def _number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"{name} must be a number or a dict of them by column, not {value!r}.")
    number: float = value.item() if isinstance(value, np.generic) else value  # type: ignore[assignment]
    return number


def _unsupported(name: str, kind: object, is_time: bool) -> SchemaError:
    remedy = (
        f"Use cast({{'{name}': 'int64'}})" if is_time else "Convert it with cast or map_batches"
    )
    return SchemaError(
        f"column '{name}' is {kind}, for which torch has no type. {remedy}, leave it out with "
        "drop_columns, or pass a collate_fn."
    )


class Converter:
    """The `dtypes`, `pad_value` and `pad_to` of a loader. Thread-safe."""

    def __init__(self, dtypes: Any, pad_value: Any, pad_to: Any) -> None:
        self._dtypes = _PerColumn("dtypes", dtypes, _dtype)
        self._pad_value = _PerColumn("pad_value", pad_value, _number)
        self._pad_to = _PerColumn("pad_to", pad_to, lambda name, value: integer(name, value, 1))
        self._options = (self._dtypes, self._pad_value, self._pad_to)
        self._named = {column for option in self._options for column in option.named}
        if (self._pad_to and not self._pad_value) or any(
            self._pad_value.of(column) is None for column in self._pad_to.named
        ):
            raise UsageError("pad_to needs a pad_value for the columns that it pads.")
        self.only_wraps = not self._dtypes and not self._pad_to.named

    def from_columns(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Takes NumPy arrays of numbers, and Arrow arrays of anything else."""
        if self._named:
            self._check_names(batch)
        if self.only_wraps:
            wrap = torch.from_numpy
            try:
                return {
                    name: wrap(column)
                    if type(column) is np.ndarray
                    else self._convert(name, column)
                    for name, column in batch.items()
                }
            except TypeError:
                pass  # The careful way names the column.
        return {name: self._convert(name, column) for name, column in batch.items()}

    def from_collated(self, value: Any) -> Any:
        """Converts the arrays of numbers in what a `collate_fn` returned, and leaves the rest."""
        if isinstance(value, MutableMapping):
            self._check_names(value)
            converted = copy.copy(value)
            for name, item in value.items():
                converted[name] = self._from_item(name, item)
            return converted
        if self._named:
            raise TypeError(
                f"columns are named in dtypes, pad_value or pad_to, so collate_fn must return a "
                f"dict, not {type(value).__name__}."
            )
        return self._from_item("collate_fn's result", value)

    def _from_item(self, name: str, item: Any) -> Any:
        def from_array(array: Array) -> Any:
            if isinstance(array, MaskedIntegers) and array.integer_type is not None:
                array = without_mask(name, array)
            if array.dtype.kind in "biufc":
                if not array.dtype.isnative:
                    array = array.astype(array.dtype.newbyteorder("="))
                usable = array.flags.writeable and min(array.strides, default=0) >= 0
                return self._convert(name, array if usable else array.copy())
            if array.dtype != object or array.ndim != 1 or self._pad_value.of(name) is None:
                return array
            rows = [row for row in array if row is not None]
            if not rows or not all(
                isinstance(row, np.ndarray) and row.ndim and row.dtype.kind in "biuf"
                for row in rows
            ):
                return array
            padded = self._stacker(name).stack_arrays(array.tolist(), self._pad_to.of(name))
            return torch.from_numpy(padded)

        item = map_leaves(item, np.ndarray, from_array)
        dtype = self._dtypes.of(name)
        return item if dtype is None else map_leaves(item, torch.Tensor, lambda t: t.to(dtype))

    def _check_names(self, batch: Mapping[str, Any]) -> None:
        for option in self._options:
            for name in option.named:
                if name not in batch:
                    raise SchemaError(
                        f"{option.name} names the column '{name}', but the batch has {list(batch)}."
                    )

    def _stacker(self, name: str) -> Stacker:
        dtype = self._dtypes.of(name)
        # For the other types, padding takes place in one that holds any pad_value.
        staged = None if dtype is None else _NUMPY_TYPES.get(dtype, _staging_type(dtype))
        return Stacker(name, self._pad_value.of(name), staged)

    def _convert(self, name: str, column: Any) -> Any:
        if isinstance(column, pa.RecordBatch):
            return self._from_marked(name, column.schema.field(0), column.column(0))
        dtype = self._dtypes.of(name)
        if isinstance(column, np.ndarray):
            if column.dtype.kind in "mM":
                raise _unsupported(name, column.dtype, is_time=True)
            array = without_mask(name, column)
            if (width := self._pad_to.named.get(name)) is not None:
                if array.ndim < 2:
                    raise SchemaError(f"pad_to names the column '{name}', which holds no lists.")
                array = self._stacker(name).widen(array, width)
            elif dtype in _NUMPY_TYPES:
                array = array.astype(_NUMPY_TYPES[dtype], copy=False)
        else:
            kind = value_type(column.type)
            if pa.types.is_null(kind) and kind != column.type and not is_ragged_tensor(column.type):
                # Lists that are all empty so far. Only their padding has a type.
                padding = self._pad_value.of(name)
                if padding is not None and column.type == pa.list_(kind):
                    return self._convert(name, column.cast(pa.list_(pa.scalar(padding).type)))
                raise SchemaError(
                    f"column '{name}' is {column.type}, so its values have no type. Give it one "
                    "with cast, or leave it out with drop_columns."
                )
            if str(kind) in _TEXT or pa.types.is_fixed_size_binary(kind) or is_json(kind):
                return self._texts(name, column, kind)
            if not is_number(kind):
                raise _unsupported(name, column.type, pa.types.is_temporal(column.type))
            array = self._stacker(name).stack(column, self._pad_to.of(name))
        tensor = torch.from_numpy(array)
        return tensor if dtype is None or tensor.dtype == dtype else tensor.to(dtype)

    def _texts(self, name: str, column: pa.Array, kind: pa.DataType) -> list[Any]:
        for option in self._options:
            if name in option.named:
                raise SchemaError(
                    f"{option.name} names the column '{name}', which is {column.type} and stays a "
                    "list. Turn it into numbers with cast or map_batches."
                )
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
            return _narrowed(batch, getattr(torch, mark(field, DTYPE).decode(), torch.float32))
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
        is_padded = style == b"list" and self._pad_value.of(name) is not None
        return 0 if is_padded or len(lengths) != 1 else lengths.pop() or 0


def _narrowed(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """In the small float type that its values had, unless it holds others by now."""
    narrow = tensor.to(dtype)
    return narrow if ((narrow.float() == tensor) | tensor.isnan()).all() else tensor


def _staging_type(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype.is_complex:
        return np.dtype(np.complex128)
    return np.dtype(np.float32 if dtype.is_floating_point else str(dtype).removeprefix("torch."))
