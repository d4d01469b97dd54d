"""A hash of any Python value that is the same in another process, at a bounded cost.

Pickles will not do: they differ by the order of sets and by addresses, and many objects have none.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
import types
import zlib
from collections import deque
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from .._conversion.snapshots import as_tensor

# The effort for one value, in plain values such as numbers. What is larger is sampled.
_EFFORT = 1 << 18
_THOROUGH_EFFORT = 1 << 26
_BYTES_IN_UNIT = 256
_UNITS_IN_OBJECT = 16
_DEEPEST = 24
_SAMPLED_STRETCHES = 64

_PLAIN = frozenset({type(None), bool, int, float, complex})
_LONGEST_PLAIN_TEXT = 256
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc)
# Their objects are known by type alone: they serve one process, or differ from run to run.
_INCIDENTAL_PACKAGES = frozenset(
    {
        *("_io", "_queue", "_thread", "asyncio", "concurrent", "ctypes", "feedrail", "logging"),
        *("mmap", "multiprocessing", "queue", "random", "ray", "socket", "sqlite3", "subprocess"),
        *("tempfile", "threading", "tqdm", "weakref"),
    }
)
_INCIDENTAL_MODULES = ("numpy.random", "torch.distributed")
_INCIDENTAL_TYPES = frozenset({"torch.device", "torch._C.Generator"})
_ADDRESS_IN_TEXT = re.compile(r" at 0x[0-9a-f]+")
_ADDRESSES = range(1 << 46, 1 << 48)


def digest(value: Any, *, thorough: bool = False) -> str:
    """Equal for equal values. Functions and classes count by their names alone."""
    return _Walk().of(value, _THOROUGH_EFFORT if thorough else _EFFORT).hex()


def _hash(*parts: bytes | str) -> bytes:
    hasher = hashlib.blake2b(digest_size=8)
    for part in parts:
        data = part if isinstance(part, bytes) else _encoded(part)
        hasher.update(len(data).to_bytes(8))
        hasher.update(data)
    return hasher.digest()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _stretches(length: int, most: int) -> list[slice]:
    """At most about `most` of so many places, from the first to the last."""
    if length <= most:
        return [slice(0, length)]
    count = max(2, min(_SAMPLED_STRETCHES, most))
    size = max(1, most // count)
    starts = ((length - size) * number // (count - 1) for number in range(count))
    return [slice(start, start + size) for start in starts]


def _are_plain(items: Collection[Any]) -> bool:
    kinds = set(map(type, items))
    if not kinds <= _PLAIN | {str, bytes}:
        return False
    texts = items if kinds.isdisjoint(_PLAIN) else [x for x in items if type(x) not in _PLAIN]
    return kinds <= _PLAIN or max(map(len, texts)) <= _LONGEST_PLAIN_TEXT


def _is_incidental(kind: type) -> bool:
    module = str(kind.__module__)
    return (
        module.partition(".")[0] in _INCIDENTAL_PACKAGES
        or module.startswith(_INCIDENTAL_MODULES)
        or f"{module}.{kind.__name__}" in _INCIDENTAL_TYPES
    )


def _without_address(value: Any) -> Any:
    if type(value) is int and value in _ADDRESSES:
        return None
    return _ADDRESS_IN_TEXT.sub("", value) if type(value) is str and len(value) < 1024 else value


def _is(value: Any, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in names)


class _Walk:
    """A value's parts divide its effort evenly, so the order in which they come does not matter."""

    def __init__(self) -> None:
        self._path: list[int] = []

    def of(self, value: Any, effort: int) -> bytes:
        kind = type(value)
        if id(value) in self._path or len(self._path) > _DEEPEST:
            return _hash(kind.__name__)
        self._path.append(id(value))
        try:
            return self._content(value, max(1, effort))
        except Exception:  # Anything may come of looking into a stranger's object.
            return _hash(kind.__name__)
        finally:
            self._path.pop()

    def _content(self, value: Any, effort: int) -> bytes:
        if isinstance(value, np.generic) and value.dtype.kind in "biufcSU":
            value = value.item()
        if type(value) in _PLAIN or type(value) is np.longdouble:
            return _hash(hex(value) if type(value) is int else repr(value))
        if isinstance(value, str | bytes | bytearray):
            parts = (value[each] for each in _stretches(len(value), effort * _BYTES_IN_UNIT))
            data = (_encoded(part) if isinstance(part, str) else part for part in parts)
            return _hash(str(isinstance(value, str)), str(len(value)), _checksum(data))
        if isinstance(value, _NAMED):
            return _hash(value.__name__)
        if isinstance(value, list | tuple | deque):
            return self._sequence(list(value) if isinstance(value, deque) else value, effort)
        if isinstance(value, set | frozenset):
            return self._set(list(value), effort)
        if isinstance(value, dict | types.MappingProxyType):
            return self._mapping(dict(value), effort)
        if isinstance(value, np.ndarray | np.generic) or _is(value, "torch", "Tensor"):
            return self._array(value, effort)
        if isinstance(value, pa.Array | pa.ChunkedArray | pa.RecordBatch | pa.Table):
            rows = (value[each] for each in _stretches(len(value), effort // _UNITS_IN_OBJECT))
            return self.of([len(value), *(part.to_pylist() for part in rows)], effort)
        if _is(value, "pandas", "DataFrame"):
            return self.of([value.index, *value.items()], effort)
        if _is(value, "pandas", "Series", "Index"):
            return self.of([getattr(value, "index", None), value.to_numpy()], effort)
        if _is_incidental(type(value)) or effort < _UNITS_IN_OBJECT:
            return _hash(type(value).__name__)
        return _hash(type(value).__name__, self.of(_parts_of(value), effort - 1))

    def _each(self, items: Collection[Any], effort: int) -> list[bytes]:
        share = effort // max(1, sum(type(item) not in _PLAIN for item in items))
        return [self.of(item, share) for item in items]

    def _sequence(self, items: list[Any] | tuple[Any, ...], effort: int) -> bytes:
        def sample(most: int) -> list[Any]:
            return [item for each in _stretches(len(items), most) for item in items[each]]

        if _are_plain(chosen := sample(effort)):
            return _hash(str(len(items)), repr(chosen))
        most = effort // _UNITS_IN_OBJECT
        return _hash(str(len(items)), *self._each(sample(most) if most else [], effort))

    def _set(self, items: list[Any], effort: int) -> bytes:
        """It cannot be sampled, since its order is another in each process."""
        if len(items) <= effort and _are_plain(items):
            return _hash(str(len(items)), _sum_of_checksums(items))
        if len(items) * _UNITS_IN_OBJECT > effort:
            return _hash(str(len(items)))
        return _hash("set", *sorted(self._each(items, effort)))

    def _mapping(self, entries: dict[Any, Any], effort: int) -> bytes:
        if len(entries) <= effort and _are_plain(entries) and _are_plain(entries.values()):
            return _hash(str(len(entries)), _sum_of_checksums(entries.items()))
        if len(entries) * _UNITS_IN_OBJECT > effort:
            return self._set(list(entries), effort)
        keys, values = self._each(entries, effort // 8), self._each(entries.values(), effort)
        return _hash("dict", *sorted(map(bytes.__add__, keys, values)))

    def _array(self, array: Any, effort: int) -> bytes:
        is_numpy = isinstance(array, np.ndarray | np.generic)
        flat = np.asarray(array).flat if is_numpy else array.detach().reshape(-1)
        layout = f"{array.dtype} {tuple(array.shape)}"
        if is_numpy and (array.dtype.hasobject or array.dtype.kind == "T"):
            parts = [flat[each].tolist() for each in _stretches(len(flat), effort)]
            return _hash(layout, self.of(parts, effort))
        if is_numpy and array.flags.c_contiguous:
            flat = np.asarray(array).reshape(-1)
        most = effort * _BYTES_IN_UNIT // max(1, array.itemsize)
        stretches = (as_tensor(flat[each]).array for each in _stretches(len(flat), most))
        return _hash(layout, _checksum(np.ascontiguousarray(s).view(np.uint8) for s in stretches))


def _checksum(parts: Iterable[Any]) -> str:
    return str(functools.reduce(lambda crc, part: zlib.crc32(part, crc), parts, 0))


def _sum_of_checksums(items: Iterable[Any]) -> str:
    # Squared, since sums of CRCs agree too often where two entries swap their values.
    return str(sum(crc * crc for crc in map(zlib.crc32, map(str.encode, map(repr, items)))))


def _parts_of(value: Any) -> Any:
    """What an object is made of: its attributes, or else what it would be pickled as."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__name__, value.__self__
    if isinstance(value, os.PathLike):  # Its attributes are caches.
        return os.fspath(value)
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    state: Any = None
    with contextlib.suppress(TypeError):
        state = object.__getstate__(value)  # Its __dict__, its slots, or a pair of them.
    attributes = {
        name: _without_address(part)
        for each in (state if isinstance(state, tuple) else [state])
        for name, part in dict(each or {}).items()
    }
    if attributes:
        return attributes
    reduced = value.__reduce_ex__(4)
    return reduced if isinstance(reduced, str) else reduced[:3]
