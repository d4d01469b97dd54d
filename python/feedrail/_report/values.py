"""Arrow values as JSON data, and as short text that is safe to print."""

import base64
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from .._conversion.kinds import fixed_shape, is_json, is_ragged_tensor, is_tensor, storage_type
from .._printable import printable

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = pa.BinaryScalar  # The base of all scalars of bytes or text.
_WRAPPERS = (pa.DictionaryScalar, pa.UnionScalar, pa.RunEndEncodedScalar)
_SPELLED = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def type_name(kind: pa.DataType) -> str:
    """As Arrow writes it, without the names that it gives to a list's items."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return f"tensor<{type_name(kind.value_type)}>{list(fixed_shape(kind))}"
    if is_tensor(kind):
        values, shape = (field.type for field in storage_type(kind))
        axes = ", ".join("?" * shape.list_size) if hasattr(shape, "list_size") else "..."
        return f"tensor<{type_name(values.value_type)}>[{axes}]"
    if is_json(kind):
        return "json"
    if isinstance(kind, pa.FixedSizeListType):
        return f"list<{type_name(kind.value_type)}>[{kind.list_size}]"
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return f"{str(kind).partition('<')[0]}<{type_name(kind.value_type)}>"
    if isinstance(kind, pa.StructType):
        return f"struct<{', '.join(f'{each.name}: {type_name(each.type)}' for each in kind)}>"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def json_number(number: float) -> float | str:
    return number if math.isfinite(number) else _SPELLED[str(number)]


def json_values(array: pa.Array) -> list[Any]:
    """Each value as data that strict JSON can hold, and no digit of it lost."""
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return list(array.to_pylist())
    if pa.types.is_floating(kind):
        # By way of NumPy's text, so that a float32 keeps the few digits that it has.
        narrow = np.dtype(f"float{kind.bit_width}").type
        return [
            None if number is None else json_number(float(str(narrow(number))))
            for number in array.to_pylist()
        ]
    if pa.types.is_timestamp(kind):
        in_utc = array.view(pa.timestamp(kind.unit, kind.tz and "UTC"))
        texts = in_utc.cast(pa.string()).to_pylist()
        return [text and re.sub(r"(?<=\d) (?=\d)", "T", text) for text in texts]
    if pa.types.is_duration(kind):
        counts = array.view(pa.int64()).to_pylist()
        return [None if count is None else f"{count}{kind.unit}" for count in counts]
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        return list(array.cast(pa.string()).to_pylist())
    return [_json_value(scalar) for scalar in array]


def _json_value(scalar: pa.Scalar) -> Any:
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(scalar, _WRAPPERS):
        return _json_value(scalar.value)
    if is_tensor(kind):
        values, shape, axes = _tensor(scalar)
        flat = np.fromiter(json_values(values), object, len(values))
        return flat.reshape(shape).transpose(axes).tolist()
    if is_json(kind):
        return json.loads(scalar.as_py(), parse_constant=str)
    if isinstance(scalar, pa.ExtensionScalar):
        if kind.extension_name == "arrow.uuid":
            return str(scalar.as_py())
        value = _json_value(scalar.value)
        return bool(value) if kind.extension_name == "arrow.bool8" else value
    if isinstance(scalar, _BYTES):
        content = scalar.as_buffer().to_pybytes()
        if kind in _TEXT:
            return content.decode(errors="replace")
        return base64.b64encode(content).decode()
    if isinstance(scalar, pa.ListScalar):  # Maps too, as lists of {"key", "value"}.
        return json_values(scalar.values)
    if isinstance(scalar, pa.StructScalar):
        return {field.name: _json_value(scalar[index]) for index, field in enumerate(kind)}
    if pa.types.is_decimal(kind):
        return f"{scalar.as_py():f}"
    if pa.types.is_interval(kind):
        return dict(zip(("months", "days", "nanoseconds"), scalar.as_py(), strict=True))
    return json_values(pa.repeat(scalar, 1))[0]


def _tensor(scalar: pa.Scalar) -> tuple[pa.Array, list[int], list[int]]:
    """The values and the shape as they are stored, and the order in which to show the axes."""
    stored = scalar.value if isinstance(scalar, pa.ExtensionScalar) else scalar
    if is_ragged_tensor(scalar.type):
        values, shape = stored["data"].values, stored["shape"].as_py()
    else:
        values, shape = stored.values, scalar.type.shape
    return values, shape, getattr(scalar.type, "permutation", None) or list(range(len(shape)))


def preview(scalar: pa.Scalar, width: int) -> str:
    """The value in at most `width` printable characters. Of a long one only the start is read."""
    text = ""
    for piece in _pieces(scalar, width, quoted=False):
        text += printable(piece)
        if len(text) > width:
            return text[: width - 1] + "…"
    return text


def _pieces(scalar: pa.Scalar, width: int, quoted: bool = True) -> Iterator[str]:
    kind = scalar.type
    if not scalar.is_valid:
        yield "null"
    elif isinstance(scalar, _WRAPPERS):
        yield from _pieces(scalar.value, width, quoted)
    elif is_json(kind):
        yield from _pieces(scalar.value, width, quoted=False)
    elif is_tensor(kind):
        values, shape, axes = _tensor(scalar)
        if len(shape) > 1:
            yield "×".join(str(shape[axis]) for axis in axes) + " "
        order = np.ndindex(*(min(shape[axis], width) for axis in axes))
        strides = [math.prod(shape[axis + 1 :]) for axis in axes]
        yield from _items((values[int(np.dot(index, strides))] for index in order), width)
    elif isinstance(scalar, _BYTES):
        content = scalar.as_buffer()
        start = content[: 4 * width + 4].to_pybytes()
        if kind not in _TEXT:
            yield repr(start) if len(repr(start)) <= width else f"{len(content):,} bytes {start!r}"
        else:
            text = start.decode(errors="replace")
            yield json.dumps(text, ensure_ascii=False) if quoted else text
    elif isinstance(scalar, pa.ListScalar):
        yield from _items(iter(scalar.values), width)
    elif isinstance(scalar, pa.StructScalar):
        yield "{"
        for index, field in enumerate(kind):
            yield f"{', ' if index else ''}{field.name}: "
            yield from _pieces(scalar[index], width)
        yield "}"
    else:
        value = _json_value(scalar)
        yield value if isinstance(value, str) else json.dumps(value)


def _items(scalars: Iterator[pa.Scalar], width: int) -> Iterator[str]:
    yield "["
    for index, scalar in enumerate(scalars):
        if index:
            yield ", "
        yield from _pieces(scalar, width)
    yield "]"
