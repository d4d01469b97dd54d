"""Changes the arrays or tensors within whatever a user's function returned."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeVar

T = TypeVar("T")


def map_leaves(
    value: Any,
    kind: type[T],
    change: Callable[[T], Any],
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """`value` with each `kind` in it changed, through dicts, lists, tuples and dataclasses.

    `change` also gets whatever else `is_leaf` accepts.
    """
    if isinstance(value, kind) or (is_leaf is not None and is_leaf(value)):
        return change(value)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = map_leaves(item, kind, change, is_leaf)
        return changed
    if isinstance(value, Mapping):  # It cannot be changed, and its constructor is unknown.
        mapped = {key: map_leaves(item, kind, change, is_leaf) for key, item in value.items()}
        return value if all(mapped[key] is item for key, item in value.items()) else mapped
    rnn = sys.modules.get("torch.nn.utils.rnn")
    if rnn and isinstance(value, rnn.PackedSequence):  # Its batch_sizes must stay on the CPU.
        data, *indices = map_leaves([value.data, *value[2:]], kind, change, is_leaf)
        return rnn.PackedSequence(data, value.batch_sizes, *indices)
    if isinstance(value, list | tuple):
        if all(isinstance(item, str | bytes | None) for item in value):
            return value
        items = [map_leaves(item, kind, change, is_leaf) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if hasattr(type(value), "__dataclass_fields__"):
        changed = copy.copy(value)
        for name in (f.name for f in dataclasses.fields(value) if hasattr(value, f.name)):
            object.__setattr__(
                changed, name, map_leaves(getattr(value, name), kind, change, is_leaf)
            )
        return changed
    return value
