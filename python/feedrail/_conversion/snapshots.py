"""Copies of values as they are now, since a function may change or reuse what it has returned."""

import collections
import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .. import _core
from . import frames
from .kinds import PLAIN_MODES, Array

CONTAINERS = (Mapping, tuple, list, set, frozenset, range, collections.deque)

# torch's and ml_dtypes' small floats, all of whose values float32 holds.
_SMALL_FLOATS = ("bfloat16", "float8_")


@dataclasses.dataclass(frozen=True, slots=True)
class Tensor:
    """An array of another library, an image, or an array of a type that Arrow lacks."""

    array: Array
    dtype_name: str = ""  # of the small floats that `array` holds as float32
    is_foreign: bool = True
    pixels: str = ""  # what an image's bands mean


def is_array(value: Any) -> bool:
    return (
        hasattr(value, "__array__")
        and hasattr(value, "shape")
        and not isinstance(value, np.generic)
    )


def is_image(value: Any) -> bool:
    return hasattr(value, "getbands")  # Pillow's


def as_tensor(value: Any) -> Tensor:
    """Over the same memory where that can be, with or without gradients and on any device."""
    if isinstance(value, Tensor):
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        name = str(value.dtype).removeprefix("torch.")
        if name.startswith(_SMALL_FLOATS):
            return Tensor(value.detach().float().numpy(force=True), name)
        return Tensor(value.numpy(force=True))
    if (series := frames.as_series(value)) is not None:
        return Tensor(frames.array_of(series), is_foreign=False)
    if is_image(value):
        return Tensor(
            np.asarray(value), pixels="light" if value.mode in PLAIN_MODES else value.mode
        )
    array = np.asanyarray(value)
    is_foreign = not isinstance(value, np.ndarray) and not frames.is_frame(value)
    if array.dtype.isbuiltin == 2 and array.dtype.name.startswith(_SMALL_FLOATS):
        return Tensor(array.astype(np.float32), array.dtype.name, is_foreign)
    return Tensor(array, "", is_foreign)


def snapshot(value: Any) -> Any:
    """A copy that shares nothing that can change. Its containers are dicts, lists and tuples."""
    return _core.snapshot(value, copy_of_other)


def bytes_of_other(value: Any) -> int:
    """For `_core.snapshot_bytes`: the size of a snapshot that is no plain value or container."""
    if type(value) is Tensor:
        value = value.array
    if isinstance(value, np.ndarray):
        if not value.dtype.hasobject:
            return value.nbytes
        return _core.snapshot_bytes(value.tolist(), bytes_of_other)
    if isinstance(value, pa.ListScalar | pa.BinaryScalar) and value.is_valid:
        return int(pa.array([value]).nbytes)
    return 0


def is_unchanged(value: Any, before: Any) -> bool:
    """Whether it has the types, the order and the values of the snapshot `before`."""
    return _core.are_same(value, before, _are_same)


def copy_of_other(value: Any) -> Any:
    """For `_core.snapshot`: a copy of what is no plain value, dict, list or tuple."""
    if isinstance(value, np.generic):
        return value.copy() if isinstance(value, np.void) else value
    if isinstance(value, np.ndarray) and value.dtype.isbuiltin != 2:
        return _copy_array(value)
    if is_array(value) or is_image(value):
        tensor = as_tensor(value)
        return dataclasses.replace(tensor, array=_copy_array(tensor.array))
    if isinstance(value, CONTAINERS) and not isinstance(value, pa.Scalar | pa.MonthDayNano):
        if isinstance(value, Mapping):
            return snapshot(dict(value))
        return snapshot(tuple(value) if isinstance(value, tuple) else list(value))
    return bytes(value) if isinstance(value, bytearray | memoryview) else value


def _copy_array(array: Array) -> Any:
    if array is np.ma.masked:
        return None
    copy = array.copy()
    if copy.dtype == object and type(copy) is np.ndarray:
        flat = copy.reshape(-1)
        for index, item in enumerate(snapshot(flat.tolist())):
            flat[index] = item
    return copy


def _are_same(first: Any, second: Any) -> bool:
    if not isinstance(first, np.ndarray):
        return repr(first) == repr(second)
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    if first.dtype == object or type(first) is not np.ndarray:
        return is_unchanged(first.tolist(), second.tolist())
    return bool(first.tobytes() == second.tobytes())
