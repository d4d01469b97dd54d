"""A reader's or a writer's keyword arguments, from text on the command line."""

import ast
import contextlib
import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

import pyarrow as pa

from .._errors import UsageError

_NOT_OPTIONS = ("self", "path", "paths", "store", "storage_options", "filesystem")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def literal(text: str) -> Any:
    """What the text means in JSON or in Python, or else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
            return parse(text)
    return text


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The arguments that an option may set."""
    parameters = inspect.signature(function).parameters
    return {name: each for name, each in parameters.items() if name not in _NOT_OPTIONS}


def arguments_for(function: Callable[..., Any], pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """A reader's or a writer's keyword arguments, from their text."""
    known = parameters_of(function)
    arguments: dict[str, Any] = {}
    for given, text in pairs:
        name = given.replace("-", "_")
        if name not in known:
            raise UsageError(
                f"{function.__name__} has no option {name!r}. It takes {', '.join(known)}."
            )
        arguments[name] = _value(known[name], text)
    return arguments


def _value(parameter: inspect.Parameter, text: str) -> Any:
    name, kind = parameter.name, parameter.annotation
    if name in ("schema", "column_types"):
        return pa.schema(_fields(text)) if name == "schema" else dict(_fields(text))
    if name == "select":
        return _basic_index(text)
    if name == "delimiter" and text.lower() in (r"\t", "tab"):
        return "\t"
    if text in get_args(kind):  # Such as "null", which would be taken for JSON's.
        return text
    value = literal(text)
    if kind is bool and value not in (True, False):  # Any other text would count as true.
        raise UsageError(f"{name} must be True or False, not {text!r}.")
    if text == "None" or isinstance(value, list):
        return value
    if "Sequence[str]" in str(kind):
        is_switch = "bool" in str(kind) and isinstance(value, bool)
        return value if is_switch else names(text)
    return text if kind in (str, str | None) and not isinstance(value, str) else value


def _basic_index(text: str) -> tuple[Any, ...]:
    def item(part: str) -> Any:
        if part in ("...", "None"):
            return ... if part == "..." else None
        if ":" not in part:
            return int(part)
        return slice(*(int(end) if end.strip() else None for end in part.split(":")))

    inner = text.strip().removeprefix("np.s_").removeprefix("[").removesuffix("]")
    try:
        return tuple(item(part.strip()) for part in inner.rstrip(", ").split(","))
    except (TypeError, ValueError):
        raise UsageError(
            f"--select must be slices and integers, such as ':, 0:8', not {text!r}."
        ) from None


def _fields(text: str) -> list[tuple[str, pa.DataType]]:
    fields = []
    for entry in re.split(r",(?![^\[(]*[\])])", text):
        name, colon, kind = entry.rpartition(":")
        if not colon:
            raise UsageError(
                f"columns and types must look like 'id:string,x:float32', not {text!r}."
            )
        fields.append((name.strip(), _type(kind.strip())))
    return fields


def _type(text: str) -> pa.DataType:
    try:
        if found := re.fullmatch(r"list<(.+)>(?:\[(\d+)\])?", text):
            return pa.list_(_type(found[1]), int(found[2] or -1))
        if found := re.fullmatch(r"decimal(?:128)?\((\d+), *(\d+)\)", text):
            return pa.decimal128(int(found[1]), int(found[2]))
        if found := re.fullmatch(r"timestamp\[(\w+), *tz=(.+)\]", text):
            return pa.timestamp(found[1], found[2])
        return pa.type_for_alias({"int": "int64", "float": "float64"}.get(text, text))
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is no type. Some are string, binary, bool, int64, float32, "
            "date32, timestamp[s], decimal(9,2), list<int64> and list<float32>[128]."
        ) from None
