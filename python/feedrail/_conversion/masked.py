"""How NumPy shows nulls, so that none passes for a number.

A null float is a NaN with a payload of its own. Integers and bools with nulls are masked floats
with that NaN beneath the mask, because most functions of NumPy and torch ignore a mask.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.mixins import NDArrayOperatorsMixin

from .kinds import Array

# By the float's size, as bindings/to_numpy.cc writes them. Casts keep the payload.
_NULL_BITS = {2: 0x7F55, 4: 0x7FEAA000, 8: 0x7FFD540000000000}
_NULL = float(np.array(_NULL_BITS[8], np.uint64).view(np.float64))
_LARGEST_EXACT = 2**53

_ASKS_FOR_NAN = (np.isnan, np.isfinite, np.isinf)
_COMPARES = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def null_floats(floats: Array) -> Array:
    """Which values are the NaN that stood for a null, whatever was computed with it."""
    bits = floats.view(f"u{floats.itemsize}")
    found: Array = bits & (np.iinfo(bits.dtype).max >> 1) == _NULL_BITS[floats.itemsize]
    return found


class MaskedIntegers(NDArrayOperatorsMixin, np.ma.MaskedArray[Any, Any]):  # type: ignore[misc]
    """Integers or bools with nulls, or floats that were computed from them.

    Computing takes place on the exact values, so it gives what it would without the nulls.
    """

    # Of the values that the floats stand for. None if they stand for themselves.
    integer_type: np.dtype[Any] | None = None

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        if isinstance(item, MaskedIntegers):
            item.integer_type = self.integer_type
        elif item is not np.ma.masked and self.integer_type is not None:
            exact = _as_integers(np.array(item, self.dtype), self.integer_type)
            return item if exact is None else exact[()]
        return item

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.dtype.kind not in "fO":
            return super().__setitem__(index, value)
        if value is not np.ma.masked and self.integer_type is not None:
            value = _exact(value)
            if self.dtype != object and _is_huge(np.ma.filled(value, 0)):
                raise OverflowError(
                    "an array of integers with nulls cannot take one beyond 2^53 in place. Use "
                    "np.where, or fill the nulls first."
                )
        super().__setitem__(index, value)
        if np.ma.is_masked(value):
            np.asarray(self)[np.ma.getmaskarray(self)] = _NULL
        return None

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", ())
        is_by_value = method == "__call__" and not ufunc.signature and "where" not in options
        if ufunc in _ASKS_FOR_NAN:
            inputs = (np.asarray(inputs[0], np.float64), *inputs[1:])
        if not is_by_value or ufunc in _ASKS_FOR_NAN:
            options |= {"out": tuple(map(_unmasked, out))} if out else {}
            return getattr(ufunc, method)(*map(_unmasked, inputs), **options)
        mask = functools.reduce(operator.or_, map(np.ma.getmask, inputs))
        found = ufunc(*(_filled(each, 1) for each in inputs), **options)
        if ufunc in _COMPARES:  # Bools can pick rows. Beneath the mask they are as for NaN.
            found = np.where(mask, ufunc is np.not_equal, found)
            results = [np.ma.MaskedArray(found, mask | np.zeros_like(found))]
        else:
            parts = found if ufunc.nout > 1 else [found]
            results = [_with_nulls(each, mask, self.dtype == object) for each in parts]
        for place, target in enumerate(out):
            results[place] = results[place] if target is None else _store(results[place], target)
        return tuple(results) if ufunc.nout > 1 else results[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            condition, *choices = args
            is_true = _filled(condition, 0)
            mask = np.ma.getmask(condition) | np.where(is_true, *map(np.ma.getmask, choices))
            found = np.where(is_true, *(_filled(each, 0) for each in choices))
            return _with_nulls(found, mask) if mask.any() else found
        if function in (np.where, np.count_nonzero) and args:
            return function(_filled(args[0], 0), *args[1:], **options)
        if function is np.nan_to_num and args and args[0] is self:
            if self.dtype == object:
                return self.filled(options.get("nan", 0))
            found = function(np.asarray(self), *args[1:], **options)
            if np.may_share_memory(found, self):
                self.mask = False
            exact = None if self.integer_type is None else _as_integers(found, self.integer_type)
            return found if exact is None else exact
        return super().__array_function__(function, types, args, options)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(_filled(self, 0), type, mask=np.ma.getmaskarray(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_nulls, (_filled(self, 0), np.ma.getmaskarray(self), self.dtype == object)

    def filled(self, fill_value: Any = None) -> Any:
        exact = as_integers(self) if np.ndim(fill_value) == 0 and _is_whole(fill_value) else None
        if exact is None or _as_integers(np.array(fill_value, object), exact.dtype) is None:
            return super().filled(fill_value)
        return exact.filled(fill_value)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        values, mask = _filled(self, 0).astype(dtype, *args, **kwargs), np.ma.getmaskarray(self)
        return _with_nulls(values, mask) if mask.any() else np.ma.MaskedArray(values, mask.copy())


def shown(integers: Any, has_huge_values: bool = False) -> MaskedIntegers:
    """A masked array of integers or bools, as users get it. Huge ones stay objects."""
    values, mask = np.ma.getdata(integers), np.ma.getmaskarray(integers)
    data = values.astype(object if has_huge_values or _is_huge(values) else np.float64)
    data[mask] = _NULL
    array = MaskedIntegers(data, mask, fill_value=np.nan)
    array.integer_type = values.dtype
    return array


def as_integers(array: Any) -> Any:
    """The masked integers that `array` stands for; None if it stands for none, or no longer."""
    if not isinstance(array, MaskedIntegers) or array.integer_type is None:
        return None
    mask = np.ma.getmaskarray(array)
    exact = _as_integers(np.where(mask, 0, np.asarray(array)), array.integer_type)
    return None if exact is None else np.ma.MaskedArray(exact, mask.copy())


def _as_integers(values: Array, kind: np.dtype[Any]) -> Array | None:
    try:
        with np.errstate(invalid="ignore"):
            exact = values.astype(kind)
    except (OverflowError, TypeError, ValueError):
        return None
    is_exact = values.dtype == object or np.abs(values).max(initial=0) <= _LARGEST_EXACT
    return exact if is_exact and np.array_equal(exact, values) else None


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or np.asarray(value).dtype.kind in "biu"


def _is_huge(values: Array) -> bool:
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) > _LARGEST_EXACT


def _exact(value: Any) -> Any:
    return value if (exact := as_integers(value)) is None else exact


def _unmasked(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, MaskedIntegers) else value


def _filled(value: Any, number: int) -> Any:
    """Without a mask, and with `number` in the place of a null number."""
    if not isinstance(value, np.ma.MaskedArray):
        return value
    values = np.asarray(_exact(value))
    if values.dtype.kind not in "biufO":
        return values
    return np.where(np.ma.getmask(value), np.array(number, values.dtype), values)


def _with_nulls(values: Any, mask: Any, has_huge_values: bool = False) -> Any:
    """Takes over `values`, and leaves no number beneath the mask."""
    values = np.asarray(values)
    mask = np.broadcast_to(mask, values.shape).copy()
    kind = values.dtype.kind
    if kind in "biu":
        return shown(np.ma.MaskedArray(values, mask), has_huge_values)
    values[mask] = _NULL if kind in "fcO" else "NaT" if kind in "mM" else ""
    if kind == "f":
        return MaskedIntegers(values, mask, fill_value=np.nan)
    return np.ma.MaskedArray(values, mask)


def _store(result: Any, target: Any) -> Any:
    """For the `out` of a ufunc."""
    if isinstance(target, MaskedIntegers):
        target[...] = result
        target.integer_type = getattr(result, "integer_type", None)
    elif isinstance(target, np.ma.MaskedArray):
        np.copyto(np.asarray(target), _filled(result, 0))
        target.mask = result.mask
    else:
        np.copyto(target, np.asarray(result) if result.mask.any() else _filled(result, 0))
    return target


def _on_integers(name: str) -> Callable[..., Any]:
    def method(self: MaskedIntegers, *args: Any, **kwargs: Any) -> Any:
        result = getattr(np.ma.MaskedArray, name)(_exact(self), *args, **kwargs)
        if not isinstance(result, np.ma.MaskedArray) or result is np.ma.masked:
            return result
        return _with_nulls(result, np.ma.getmask(result), self.dtype == object)

    return method


def _in_place(name: str) -> Callable[..., Any]:
    """Gives another array where this one cannot hold the result."""

    def method(self: MaskedIntegers, other: Any) -> Any:
        result = getattr(operator, name)(self, other)
        return _store(result, self) if result.dtype == self.dtype else result

    return method


def _as_view(name: str) -> Callable[..., Any]:
    def method(self: MaskedIntegers, *args: Any, **kwargs: Any) -> Any:
        result = getattr(np.ma.MaskedArray, name)(self, *args, **kwargs)
        result.integer_type = self.integer_type
        return result

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift"):
    setattr(MaskedIntegers, f"__i{_name}__", _in_place(f"__{_name}__"))
for _name in ("and", "or", "xor"):
    setattr(MaskedIntegers, f"__i{_name}__", _in_place(f"__{_name}__"))
for _name in ("compressed", "cumprod", "cumsum", "max", "min", "round", "sum", "take", "tolist"):
    setattr(MaskedIntegers, _name, _on_integers(_name))
for _name in ("copy", "flatten", "ravel", "repeat", "reshape", "squeeze", "transpose"):
    setattr(MaskedIntegers, _name, _as_view(_name))
