"""Makes each column of a batch one plain NumPy array, in a type that JAX and Keras take."""

import dataclasses
import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import SchemaError, UsageError
from .columns import ColumnConverter
from .kinds import Array
from .leaves import map_leaves
from .narrowing import NARROW, DType, cast, is_numeric, narrowed, small_float
from .padding import Cast, Padding, Paddings, PerColumn
from .stacking import (
    Stacked,
    finish_collated,
    without_mask,
)

_ARRAY_OR_SCALAR: Any = (np.ndarray, np.generic)


def _dtype(name: str, value: Any) -> DType:
    try:
        dtype: DType | None = None if value is None else np.dtype(value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or not is_numeric(dtype):
        raise TypeError(
            f"{name} must be a NumPy type of numbers or a dict of them by column, not {value!r}."
        )
    return dtype


def _type_to_pad_in(name: str, value: Any) -> Cast:
    """The engine casts only to make room for a pad_value, and can check a cast only to integers."""
    dtype = _dtype(name, value)
    return Cast(pa.from_numpy_dtype(dtype) if dtype.kind in "iu" else pa.float64(), is_final=False)


def _widened_if_needed(padding: Padding) -> Padding:
    fits_any_type = padding.value in (None, 0, 1)
    if padding.kind is None or not fits_any_type:
        return dataclasses.replace(padding, is_exact=True)
    return dataclasses.replace(padding, kind=pa.bool_() if padding.is_mask else None)


class Dense(ColumnConverter[DType]):
    _lacks_type = "which makes no array of numbers"

    def __init__(self, dtypes: Any, only: Collection[str] | None, **padding: Any) -> None:
        """`padding` are the other arguments of `Paddings`. Columns outside `only` are left out."""
        casts = PerColumn("dtypes", dtypes, _type_to_pad_in)
        super().__init__(PerColumn("dtypes", dtypes, _dtype), Paddings(**padding, casts=casts))
        self._only = only
        self.paddings.common = _widened_if_needed(self.paddings.common)
        for name, each in self.paddings.named.items():
            self.paddings.named[name] = _widened_if_needed(each)
        if only is not None:
            self.paddings.keep_to(only)
        # What to tell one whose numbers need 64 bits; None while the framework keeps them.
        self.how_to_widen: str | None = None

    def from_columns(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Takes the NumPy arrays that the engine has finished, and Arrow data for the rest."""
        self.paddings.check_names(batch)
        for name in self._only or ():
            if name not in batch:
                raise SchemaError(f"there is no column '{name}': the batch has {list(batch)}.")
        return {
            name: self._from_column(name, batch[name])
            for name in (batch if self._only is None else self._only)
        }

    def from_collated(self, value: Any) -> Any:
        """Converts the arrays of numbers in what a `collate_fn` returned, and leaves the rest."""
        if (torch := sys.modules.get("torch")) is not None:  # Hugging Face's collators make these.
            value = map_leaves(value, torch.Tensor, _from_torch)
        return finish_collated(value, self.paddings, self._from_item)

    def _from_item(self, name: str, item: Any) -> Any:
        if self.paddings.of(name).as_offsets and isinstance(item, tuple) and len(item) == 2:
            is_stacked = all(isinstance(each, np.ndarray) for each in item)
            if is_stacked and item[1].dtype == np.int64:
                return self._wrap(name, item)

        def from_array(value: Array | np.generic) -> Any:
            if isinstance(value, np.ndarray):
                return self._wrap(name, value)
            return self._wrap(name, np.asarray(value)) if is_numeric(value.dtype) else value

        return map_leaves(item, _ARRAY_OR_SCALAR, from_array)

    def _wrap(self, name: str, array: Stacked) -> Any:
        if isinstance(array, tuple):
            return self._wrap(name, array[0]), self._typed(name, array[1], None)
        return self._typed(name, array, self._dtypes.of(name))

    def _typed(self, name: str, array: Array, dtype: DType | None) -> Array:
        if array.dtype.kind in "mM":
            raise self._unsupported(name, array.dtype, is_time=True)
        if not is_numeric(array.dtype):
            return array
        array = without_mask(name, array)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if dtype is not None:
            array = cast(name, array, dtype, "Give it another type in dtypes, or use fill_null")
        if self.how_to_widen is None:
            return array
        if dtype in NARROW and array.dtype.kind in "fc":
            raise UsageError(
                f"dtypes asks for {dtype}, but 64-bit types are off. {self.how_to_widen}."
            )
        return narrowed(name, array, self.how_to_widen)

    def _as_small_float(self, values: Any, small: str) -> Any:
        if (dtype := small_float(small)) is None or values.dtype.kind != "f":
            return values
        with np.errstate(all="ignore"):
            narrow = values.astype(dtype)
        is_same = np.array_equal(narrow.astype(values.dtype), values, equal_nan=True)
        return narrow if is_same else values


def _from_torch(tensor: Any) -> Any:
    name = str(tensor.dtype).removeprefix("torch.")
    if (small := small_float(name)) is None:
        return tensor.numpy(force=True)
    return tensor.float().numpy(force=True).astype(small)
