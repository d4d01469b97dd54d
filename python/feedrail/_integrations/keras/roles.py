"""Which columns are a model's inputs, its labels and their weights."""

from collections.abc import Mapping
from typing import Any

from ..._arguments import column_names
from ..._errors import SchemaError, UsageError


def _checked(name: str, given: Any) -> str | list[str] | dict[str, str] | None:
    if given is None or isinstance(given, str):
        return given
    columns = column_names(name, given.values() if isinstance(given, Mapping) else given)
    if not columns:
        raise UsageError(f"{name} names no column.")
    return dict(given) if isinstance(given, Mapping) else columns


def _columns_in(role: Any) -> list[str]:
    if role is None or isinstance(role, str):
        return [] if role is None else [role]
    return list(role.values() if isinstance(role, dict) else role)


def _picked(role: Any, batch: Mapping[str, Any]) -> Any:
    for name in _columns_in(role):
        if name not in batch:
            raise SchemaError(f"there is no column '{name}': the batch has {list(batch)}.")
    if role is None or isinstance(role, str):
        return None if role is None else batch[role]
    if isinstance(role, dict):
        return {key: batch[name] for key, name in role.items()}
    return tuple(batch[name] for name in role)


class Roles:
    def __init__(self, x: Any, y: Any, sample_weight: Any) -> None:
        self._x = _checked("x", x)
        self._others = [_checked("y", y), _checked("sample_weight", sample_weight)]
        while self._others and self._others[-1] is None:
            self._others.pop()
        self._not_inputs = [name for role in self._others for name in _columns_in(role)]

    def columns(self) -> list[str] | None:
        """Those that are needed, or None for all."""
        return None if self._x is None else [*_columns_in(self._x), *self._not_inputs]

    def arranged(self, batch: Any, mask: str | None) -> Any:
        """As a step of Keras takes it. `mask` is no input unless it is named."""
        if not isinstance(batch, Mapping):
            if self._x is not None or self._others:
                raise TypeError(
                    "x, y and sample_weight name columns, so collate_fn and finalize_fn must "
                    f"return a dict, not {type(batch).__name__}."
                )
            items = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
            if not 1 <= len(items) <= 3:
                raise UsageError(
                    f"a batch for Keras is (x,), (x, y) or (x, y, sample_weight), but this one has "
                    f"{len(items)} items. Return several inputs as one tuple or dict."
                )
            return items
        inputs = self._x
        if inputs is None:
            rest = [name for name in batch if name not in self._not_inputs and name != mask]
            if not rest:
                raise UsageError("no column is left as the model's input. Name it with x=.")
            if len(rest) > 1 and not self._others:
                return dict(batch)
            inputs = rest[0] if len(rest) == 1 else {name: name for name in rest}
        return tuple(_picked(role, batch) for role in (inputs, *self._others))
