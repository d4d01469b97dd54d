"""Rows for a collator that was written for torch's tensors, which a dataset holds as arrays."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._conversion.formats import Row
from .._conversion.leaves import map_leaves
from .._functions.random import restart_draws


class ArraysOrTensors:
    """Gives a collator tensors if it cannot take arrays. The first that works is kept."""

    def __init__(self, collate: Callable[[list[Row]], Any]) -> None:
        self._collate = collate
        self._takes_tensors: bool | None = None

    def __call__(self, rows: list[Row]) -> Any:
        if self._takes_tensors:
            return self._collate(_with_tensors(rows))
        if self._takes_tensors is False or "torch" not in sys.modules:
            return self._collate(rows)
        spare = _with_changed_arrays(rows, np.copy)  # A collator may change what it is given.
        try:
            collated = self._collate(rows)
        except (AttributeError, TypeError, ValueError) as error:
            if spare is None:
                raise
            restart_draws()
            try:
                collated = self._collate(_with_tensors(spare))
            except Exception as other:
                error.add_note(f"Given tensors in place of NumPy arrays, it raised {other!r}.")
                raise error from None
            self._takes_tensors = True
        else:
            self._takes_tensors = False
        return collated


def _with_tensors(rows: list[Row]) -> list[Row]:
    wrap = sys.modules["torch"].from_numpy
    return _with_changed_arrays(rows, lambda array: wrap(np.require(array, None, "W"))) or rows


def _with_changed_arrays(rows: list[Row], change: Callable[[Any], Any]) -> list[Row] | None:
    """A copy, or None if they have no array that could be a tensor."""
    has_any = False

    def changed(value: Any) -> Any:
        nonlocal has_any
        if type(value) is not np.ndarray or value.dtype.kind not in "biufc":
            return copy.copy(value)
        has_any = True
        return change(value)

    copied: list[Row] = map_leaves(rows, np.ndarray, changed, _is_flat_list)
    return copied if has_any else None


def _is_flat_list(value: Any) -> bool:
    """Tokens are too many to visit one by one."""
    return isinstance(value, list) and (not value or isinstance(value[0], int | float | str))
