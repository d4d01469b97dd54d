"""Arrow's types, and the marks on fields for what they cannot say. See core/marks.h."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import numpy.typing as npt
import pyarrow as pa

Array: TypeAlias = npt.NDArray[Any]

VALUE = b"feedrail:value"
DTYPE = b"feedrail:dtype"
INFERRED = b"feedrail:inferred"
TENTATIVE = b"feedrail:tentative"
OPTIONAL = b"feedrail:optional"
PIXELS = b"feedrail:pixels"
MARKS = (VALUE, DTYPE, INFERRED, TENTATIVE, OPTIONAL, PIXELS)

# Pillow's modes of gray or colour, and perhaps alpha. Any other has a column to itself.
PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "I;16L", "I;16N", "F")

VARIABLE_TENSOR = "arrow.variable_shape_tensor"


@dataclasses.dataclass(frozen=True)
class Column:
    """An array, and the marks of the field that is to hold it."""

    array: pa.Array
    marks: Mapping[bytes, bytes] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, field: pa.Field, array: pa.Array) -> Self:
        return cls(array, {key: mark(field, key) for key in MARKS if mark(field, key)})

    def field(self, name: str = "item") -> pa.Field:
        return pa.field(name, self.array.type, metadata=self.marks or None)

    def holding(self, array: pa.Array) -> Self:
        return type(self)(array, self.marks)

    def marked(self, key: bytes, value: bytes) -> Self:
        """An empty `value` removes the mark."""
        marks = {**self.marks, key: value}
        return type(self)(self.array, {name: each for name, each in marks.items() if each})


def mark(field: pa.Field, key: bytes) -> bytes:
    value: bytes = (field.metadata or {}).get(key, b"")
    return value


def is_optional(field: pa.Field) -> bool:
    """Whether a null in this field of a struct stands for a key that the dict lacks."""
    return mark(field, OPTIONAL) == b"true"


def is_pandas_type(kind: pa.DataType) -> bool:
    """Periods and intervals, whose stored numbers do not show what they mean."""
    return getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval")


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    )


def is_list(kind: pa.DataType | None) -> bool:
    """Of varying length."""
    return isinstance(kind, pa.ListType | pa.LargeListType) and not isinstance(kind, pa.MapType)


def is_sequence(kind: pa.DataType | None) -> bool:
    return is_list(kind) or isinstance(kind, pa.FixedSizeListType)


def is_json(kind: pa.DataType | None) -> bool:
    return isinstance(kind, pa.JsonType)


def is_ragged_tensor(kind: pa.DataType | None) -> bool:
    """Whether each row has its shape beside its values."""
    if isinstance(kind, pa.StructType):
        return bool(kind.num_fields == 2 and mark(kind.field(1), VALUE) == b"shape")
    return getattr(kind, "extension_name", None) == VARIABLE_TENSOR


def is_tensor(kind: pa.DataType | None) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType) or is_ragged_tensor(kind)


def holds_arrays(field: pa.Field) -> bool:
    """Whether a row gets its value as a NumPy array."""
    return is_tensor(field.type) or mark(field, VALUE) == b"array"


def any_field(field: pa.Field, test: Callable[[pa.Field], bool]) -> bool:
    """Whether the field passes, or one inside it."""
    kind = field.type
    if isinstance(kind, pa.DictionaryType):
        return any_field(field.with_type(kind.value_type), test)
    return test(field) or any(any_field(kind.field(i), test) for i in range(kind.num_fields))


def storage_type(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values inside lists, tensors and dictionaries."""
    if is_ragged_tensor(kind):
        return value_type(storage_type(kind).field(0).type)
    nests = is_sequence(kind) or isinstance(kind, pa.FixedShapeTensorType | pa.DictionaryType)
    return value_type(kind.value_type) if nests else kind


def fixed_shape(kind: pa.DataType) -> tuple[int, ...]:
    """The axes that every row has, as NumPy shows them."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape)))
    if isinstance(kind, pa.FixedSizeListType):
        return (kind.list_size, *fixed_shape(kind.value_type))
    return ()
