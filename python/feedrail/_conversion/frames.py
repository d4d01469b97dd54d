"""The columns of a pandas DataFrame. pandas is never imported here."""

import sys
from typing import Any

import numpy as np

from .._errors import SchemaError


def is_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def as_series(value: Any) -> Any:
    """A Series, or one of an index or an array of pandas'; else None."""
    if not type(value).__module__.startswith("pandas"):
        return value if hasattr(value, "iloc") and value.ndim == 1 else None
    pandas = sys.modules["pandas"]
    kinds = pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    return pandas.Series(value, copy=False) if isinstance(value, kinds) else None


def columns_of(frame: Any) -> dict[str, Any]:
    """A Series for each named level of the index, then for each column."""
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise SchemaError(f"a DataFrame has several columns of one name: {list(frame.columns)}.")
    columns = dict(zip(names, (series for _, series in frame.items()), strict=True))
    levels: dict[str, Any] = {}
    for level, name in enumerate(frame.index.names):
        if name is None:
            continue
        values = frame.index.get_level_values(level).to_series(index=frame.index)
        twin = columns.get(str(name), levels.get(str(name)))
        if twin is None:
            levels[str(name)] = values
        elif not twin.equals(values):
            raise SchemaError(
                f"a DataFrame has an index and a column called '{name}', which differ. Rename "
                "one, or drop the index with reset_index(drop=True)."
            )
    return levels | columns


def items_of(series: Any) -> list[Any]:
    """Of a Series of objects. To pandas, NaN is what is missing."""
    missing = series.isna().to_numpy()
    return [None if gap else item for item, gap in zip(series.tolist(), missing, strict=True)]


def array_of(series: Any) -> Any:
    """A Series for NumPy, with what is missing masked or None."""
    if isinstance(series.dtype, np.dtype):
        return np.asarray(series)
    missing = series.isna().to_numpy()
    present = np.asarray(series[~missing])
    if not missing.any():
        return present
    array: Any
    if present.dtype.kind in "biuf":
        array = np.ma.MaskedArray(np.zeros(len(series), present.dtype), mask=True)
    else:
        array = np.full(len(series), None)
    array[~missing] = present
    return array
