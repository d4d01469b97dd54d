"""Casts that never give a wrong value, for frameworks that would wrap 64-bit numbers silently."""

import sys
from typing import Any, TypeAlias

import numpy as np

from .._errors import SchemaError
from .kinds import Array

DType: TypeAlias = np.dtype[Any]

NARROW: dict[DType, DType] = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in (("i8", "i4"), ("u8", "u4"), ("f8", "f4"), ("c16", "c8"))
}
_EXACT_IN_FLOAT32 = 2**24
_FEW = 4096  # Up to so many values, copies cost less than the calls of a reduction.


def is_numeric(dtype: DType) -> bool:
    """NumPy gives bfloat16 and the other types of ml_dtypes the kind of a record."""
    return dtype.kind in "biufc" or dtype.type.__module__ == "ml_dtypes"


def small_float(name: str) -> DType | None:
    """A type such as bfloat16. JAX and Keras have imported the package that defines it."""
    kind = getattr(sys.modules.get("ml_dtypes"), name, None)
    return None if kind is None else np.dtype(kind)


def cast(name: str, array: Array, dtype: DType, remedy: str) -> Array:
    """Floats are rounded. Any other change of a value is an error."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind == "b" or not array.size or np.can_cast(array.dtype, dtype):
            return result
        if dtype.kind in "iu" and array.dtype.kind in "iu":
            limits = np.iinfo(dtype)
            if limits.min <= int(array.min()) and int(array.max()) <= limits.max:
                return result
        if "int" in dtype.name:
            _refuse(name, array, result != array, dtype, remedy)
        elif not (is_finite := np.isfinite(result)).all():
            _refuse(name, array, ~is_finite & np.isfinite(array), dtype, remedy)
    return result


def narrowed(name: str, array: Array, remedy: str) -> Array:
    """In 32 bits. A float that would move by a whole unit may be an id or a time, so it raises."""
    dtype = NARROW.get(array.dtype)
    if dtype is None:
        return array
    if dtype.kind in "iu" and array.size <= _FEW:
        result = array.astype(dtype)
        if result.astype(array.dtype).tobytes() == array.tobytes():
            return result
    if dtype.kind != "f":
        return cast(name, array, dtype, f"{remedy}, or make its values smaller with with_column")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if (np.abs(result) >= _EXACT_IN_FLOAT32).any():
            rounding = f"{remedy}, or accept the rounding with dtypes={{'{name}': 'float32'}}"
            _refuse(name, array, np.abs(result - array) >= 1, dtype, rounding)
    return result


def _refuse(name: str, array: Array, is_lost: Array, dtype: DType, remedy: str) -> None:
    if is_lost.any():
        raise SchemaError(
            f"column '{name}' holds {array[is_lost].flat[0]}, which {dtype} cannot. {remedy}."
        )
