"""What each kind of column becomes in a batch for a framework: arrays, lists, or trees of them."""

import abc
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from .._errors import SchemaError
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
from .padding import Paddings, PerColumn
from .stacking import Stacked, fit_array, holds_no_numbers, stack_column, with_a_type, without_mask

T = TypeVar("T")

_TEXT = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null"}


class ColumnConverter(abc.ABC, Generic[T]):
    """The `dtypes`, each a `T`, and the padding of a loader. Thread-safe."""

    _lacks_type: ClassVar[str]  # What an error says of a type that makes no array.

    def __init__(self, dtypes: PerColumn[T], paddings: Paddings) -> None:
        self._dtypes = dtypes
        self.paddings = paddings

    @abc.abstractmethod
    def _wrap(self, name: str, array: Stacked) -> Any:
        """The framework's array, in the type that `dtypes` asks for. The padding is done."""

    @abc.abstractmethod
    def _as_small_float(self, values: Any, small: str) -> Any:
        """What `_wrap` gave, in the type that its values had, unless it holds others by now."""

    def _unsupported(self, name: str, kind: object, is_time: bool) -> SchemaError:
        remedy = (
            f"Use cast({{'{name}': 'int64'}})" if is_time else "Convert it with cast or map_batches"
        )
        return SchemaError(
            f"column '{name}' is {kind}, {self._lacks_type}. {remedy}, leave it out with "
            "drop_columns, or pass a collate_fn."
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
            raise self._unsupported(name, column.type, pa.types.is_temporal(column.type))
        return self._wrap(name, stack_column(name, column, padding))

    def _texts(self, name: str, column: pa.Array, kind: pa.DataType) -> list[Any]:
        if name in self.paddings.named and self.paddings.option_naming(name):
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
            small = mark(field, DTYPE).decode()
            if isinstance(batch, tuple):
                return self._as_small_float(batch[0], small), batch[1]
            return self._as_small_float(batch, small)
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
