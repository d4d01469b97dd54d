"""Turns Python values of one class, none of them a container or null, into an Arrow array."""

import contextlib
import datetime as dt
import decimal
import sys
import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .arrays import from_bytes, from_flat


class NanoTime(dt.time):
    """A time of day that is finer than Python's, as `pandas.Timestamp` is for a datetime."""

    nanosecond = 0

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return time_of_day, (_nanoseconds(self),)

    def __repr__(self) -> str:
        return f"NanoTime({self.isoformat('microseconds')}{self.nanosecond:03})"


def time_of_day(nanoseconds: int) -> dt.time:
    clock = (dt.datetime.min + dt.timedelta(microseconds=nanoseconds // 1000)).time()
    if nanoseconds % 1000 == 0:
        return clock
    time = NanoTime(clock.hour, clock.minute, clock.second, clock.microsecond)
    time.nanosecond = nanoseconds % 1000
    return time


def _nanoseconds(time: dt.time) -> int:
    seconds = (time.hour * 60 + time.minute) * 60 + time.second
    return (seconds * 10**6 + time.microsecond) * 1000 + getattr(time, "nanosecond", 0)


def null_classes() -> set[type]:
    classes: set[type] = {type(None), type(np.ma.masked)}
    if pandas := sys.modules.get("pandas"):
        # It may be half imported, by another thread.
        classes |= {type(getattr(pandas, name, None)) for name in ("NA", "NaT")}
    return classes


def _is_of_pandas(kind: type, *names: str) -> bool:
    return kind.__name__ in names and kind.__module__.partition(".")[0] == "pandas"


def variety_of(kind: type) -> Callable[[Any], Hashable] | None:
    """What tells apart the values of a class that need different Arrow types."""
    if issubclass(kind, dt.datetime):
        return lambda time: None if time.utcoffset() is None else str(time.tzinfo)
    if issubclass(kind, np.datetime64 | np.timedelta64 | np.void):
        return lambda value: value.dtype
    if _is_of_pandas(kind, "Period"):
        return lambda period: period.freqstr
    if _is_of_pandas(kind, "Interval"):
        return lambda interval: f"{interval.closed} {type(interval.left)} {type(interval.right)}"
    return (lambda scalar: scalar.type) if issubclass(kind, pa.Scalar) else None


def from_scalars(items: Sequence[Any], declared: pa.DataType | None, finds_nulls: bool) -> pa.Array:
    """The items have one class and one variety."""
    first = items[0]
    if isinstance(first, str):
        return from_bytes(list(map(str.encode, items)), is_text=True)
    if isinstance(first, bytes | bytearray | memoryview):
        return from_bytes(items if type(first) is bytes else list(map(bytes, items)), is_text=False)
    if isinstance(first, bool | np.generic):
        return from_flat(np.array(items), finds_nulls=finds_nulls)
    if isinstance(first, int):
        return _integers(items, declared)
    if isinstance(first, float):
        return from_flat(np.array(items, np.float64), finds_nulls=finds_nulls)
    if isinstance(first, dt.datetime | dt.timedelta):
        return _times(items)
    if isinstance(first, dt.time):
        return _times_of_day(items)
    if isinstance(first, decimal.Decimal) and not all(item.is_finite() for item in items):
        raise ValueError("a decimal is NaN or infinite. Give None or a float")
    if isinstance(first, dt.date | decimal.Decimal | uuid.UUID | pa.Scalar | pa.MonthDayNano):
        return pa.array(items)
    if _is_of_pandas(type(first), "Period", "Interval"):
        return pa.array(sys.modules["pandas"].array(items))
    raise TypeError(
        f"Arrow has no type for {type(first).__name__}. Give a number, text, bytes, a time or an "
        "array, or a dict, list or tuple of them"
    )


def _integers(items: Sequence[int], declared: pa.DataType | None) -> pa.Array:
    for kind in (np.int64, np.uint64):
        with contextlib.suppress(OverflowError):
            return from_flat(np.array(items, kind))
    if declared is not None and pa.types.is_decimal(declared):
        return pa.array(list(map(decimal.Decimal, items)))
    raise OverflowError(
        f"integers from {min(items)} to {max(items)} fit no 64-bit type. Give them as text, or "
        "declare a decimal type in schema="
    )


def _times(items: Sequence[Any]) -> pa.Array:
    column = pa.array(items)
    # Arrow keeps microseconds, unless it is told that pandas' classes hold more.
    if not any(getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0) for item in items):
        return column
    is_instant = pa.types.is_timestamp(column.type)
    return pa.array(items, pa.timestamp("ns", column.type.tz) if is_instant else pa.duration("ns"))


def _times_of_day(items: Sequence[dt.time]) -> pa.Array:
    if any(item.tzinfo is not None for item in items):
        raise ValueError("a time of day has a zone, which Arrow cannot keep. Give a datetime")
    counts = np.array(list(map(_nanoseconds, items)), np.int64)
    if (counts % 1000).any():
        return from_flat(counts).view(pa.time64("ns"))
    return from_flat(counts // 1000).view(pa.time64("us"))
