"""Turns the columns of a batch into tensors, over the same memory wherever possible."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .._conversion.columns import ColumnConverter
from .._conversion.kinds import Array
from .._conversion.leaves import map_leaves
from .._conversion.masked import MaskedIntegers
from .._conversion.padding import Cast, Padding, Paddings, PerColumn
from .._conversion.stacking import (
    Stacked,
    finish_collated,
    fit_array,
    without_mask,
)
from .._errors import UsageError
from . import moving

# The engine casts to these: unlike torch, it starts no pool of threads under each of ours.
_ENGINE_TYPES = {
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("bool", "float32", "float64"),
}


def _dtype(name: str, value: Any) -> torch.dtype:
    if not isinstance(value, torch.dtype):
        raise TypeError(f"{name} must be a torch.dtype or a dict of them by column, not {value!r}.")
    return value


def _cast(name: str, value: Any) -> Cast:
    dtype = _dtype(name, value)
    if (own := str(dtype).removeprefix("torch.")) in _ENGINE_TYPES:
        return Cast(pa.from_numpy_dtype(np.dtype(own)))
    return Cast(pa.float32() if dtype.is_floating_point else pa.float64(), is_final=False)


class Converter(ColumnConverter[torch.dtype]):
    _lacks_type = "for which torch has no type"

    def __init__(self, dtypes: Any, **padding: Any) -> None:
        """`padding` are the other arguments of `Paddings`."""
        casts = PerColumn("dtypes", dtypes, _cast)
        super().__init__(PerColumn("dtypes", dtypes, _dtype), Paddings(**padding, casts=casts))
        self.only_wraps = all(
            cast.is_final for cast in (casts.common, *casts.named.values()) if cast
        )

    def from_columns(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the NumPy arrays that the engine has finished, and Arrow data for the rest."""
        self.paddings.check_names(batch)
        if self.only_wraps:
            wrap = torch.from_numpy
            try:
                return {
                    name: wrap(column)
                    if type(column) is np.ndarray
                    else self._from_column(name, column)
                    for name, column in batch.items()
                }
            except TypeError:
                pass  # The careful way names the column.
        return {name: self._from_column(name, column) for name, column in batch.items()}

    def from_collated(self, value: Any) -> Any:
        """Converts the arrays of numbers in what a `collate_fn` returned, and leaves the rest."""
        return finish_collated(value, self.paddings, self._from_item)

    def _from_item(self, name: str, item: Any) -> Any:
        padding = self.paddings.of(name)
        cast = Padding(kind=padding.kind, casts_fixed=padding.casts_fixed)

        def from_array(array: Array) -> Any:
            if isinstance(array, MaskedIntegers) and array.integer_type is not None:
                array = without_mask(name, array)
            if array.dtype.kind not in "biufc":
                return array
            if not array.dtype.isnative:
                array = array.astype(array.dtype.newbyteorder("="))
            usable = array.flags.writeable and min(array.strides, default=0) >= 0
            array = without_mask(name, array if usable else array.copy("K"))
            return self._wrap(name, _laid_out_as(array, fit_array(name, array, cast)))

        item = map_leaves(item, np.ndarray, from_array)
        dtype = self._dtypes.of(name)
        return (
            item
            if dtype is None
            else map_leaves(item, torch.Tensor, lambda t: moving.cast(t, dtype))
        )

    def _wrap(self, name: str, array: Stacked) -> Any:
        if isinstance(array, tuple):
            return self._wrap(name, array[0]), torch.from_numpy(array[1])
        if array.dtype.kind in "mM":
            raise self._unsupported(name, array.dtype, is_time=True)
        tensor = torch.from_numpy(without_mask(name, array))
        dtype = self._dtypes.of(name)
        if dtype is None or tensor.dtype == dtype:
            return tensor
        _check_pad_value(name, tensor, self.paddings.of(name).value, dtype)
        return tensor.to(dtype)

    def _as_small_float(self, values: Any, small: str) -> Any:
        narrow = values.to(getattr(torch, small, torch.float32))
        return narrow if ((narrow.float() == values) | values.isnan()).all() else values


def _laid_out_as(original: Array, cast: Array) -> Array:
    """A checked cast gives its rows in C's order."""
    if cast is original or original.flags.c_contiguous or not cast.flags.c_contiguous:
        return cast
    alike = np.empty_like(original, cast.dtype)
    alike[...] = cast
    return alike


def _check_pad_value(
    name: str, tensor: torch.Tensor, value: float | None, dtype: torch.dtype
) -> None:
    """For the small float types, which torch casts to after the engine has padded."""
    if value is None or not dtype.is_floating_point or not math.isfinite(value):
        return
    if abs(value) > torch.finfo(dtype).max and tensor.is_floating_point() and value in tensor:
        raise UsageError(
            f"pad_value {value!r} does not fit column '{name}', which is {dtype}. "
            "Give that column another pad_value in a dict, or a wider type in dtypes."
        )
