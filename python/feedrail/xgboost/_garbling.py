"""Reads the names of categories that XGBoost may have stored garbled.

Given a pandas frame, XGBoost 3.2 measures a feature's names in characters and cuts their joined
UTF-8 in bytes. From the first non-ASCII character on, each name is shifted, and the end of the last
ones is lost: "München", "Paris" is stored as "Münche", "nPari". A model does not say whether it was
made so, and the pieces can be sound text.
"""

import dataclasses
import hashlib
import itertools
import weakref
from collections.abc import Mapping, Sequence

import pyarrow as pa
import xgboost

UNCERTAIN = -1

_ATTRIBUTE = "feedrail_categories"
_TOO_MANY_FOR_CHANCE = 8  # shifted pieces, that is, to be in sorted order

_intact_matrices: weakref.WeakSet[xgboost.DMatrix] = weakref.WeakSet()


def garbled(names: Sequence[str]) -> list[bytes]:
    """What XGBoost stores of these names."""
    joined = "".join(names).encode()
    ends = itertools.accumulate(map(len, names), initial=0)
    return [joined[start:stop] for start, stop in itertools.pairwise(ends)]


@dataclasses.dataclass(frozen=True)
class Readings:
    """Both meanings of one feature's stored names."""

    as_stored: dict[str, int]  # each name's code; empty if they are garbled for certain
    as_restored: dict[str, int]  # of the names that are whole, had they been garbled
    cut: list[tuple[str, int]]  # of the others: what is left of each, and its characters
    prefers_stored: bool

    @classmethod
    def of(cls, pieces: Sequence[bytes]) -> "Readings | None":
        """None if the pieces are the true names."""
        joined = b"".join(pieces)
        if joined.isascii():
            return None
        text = joined.decode(errors="ignore")  # only a last character can be incomplete
        ends = itertools.accumulate(map(len, pieces), initial=0)
        spans = list(itertools.pairwise(ends))
        whole = [text[start:stop] for start, stop in spans if stop <= len(text)]
        cut = [(text[start:stop], stop - start) for start, stop in spans[len(whole) :]]
        try:
            stored = {piece.decode(): code for code, piece in enumerate(pieces)}
        except UnicodeDecodeError:
            stored = {}
        if len(stored) < len(pieces):
            stored = {}
        # Feedrail sorts its categories, as pandas does by default. Shifting unsorts them.
        prefers_stored = bool(stored) and _is_sorted(list(stored)) and not _is_sorted(whole)
        shifted = len(list(itertools.dropwhile(bytes.isascii, pieces))) - 1
        if len(set(whole)) < len(whole) or (prefers_stored and shifted >= _TOO_MANY_FOR_CHANCE):
            return None
        return cls(stored, {name: code for code, name in enumerate(whole)}, cut, prefers_stored)

    def codes_of(self, values: Sequence[str]) -> list[int | None]:
        """None for a value that is no category, and UNCERTAIN where the model cannot tell.

        A value that is a name under one reading alone shows that reading to be right, since the
        other's names are scraps of the true ones.
        """
        stored = [self.as_stored.get(value) for value in values]
        restored = [self._restored_code(value) for value in values]
        if not self.as_stored:
            return restored
        rows = list(zip(values, stored, restored, strict=True))
        shows_stored = any(_is_long(v) and s is not None and m is None for v, s, m in rows)
        shows_restored = any(s is None and self._is_long_restored(v) for v, s, _ in rows)
        if shows_stored != shows_restored:
            return stored if shows_stored else restored

        def takes_stored(value: str, s: int | None, m: int | None) -> bool:
            is_likely = m is None or (s is not None and self.prefers_stored and _is_long(value))
            return s == m or (is_likely and not shows_restored)

        return [s if takes_stored(v, s, m) else UNCERTAIN for v, s, m in rows]

    def _remains_of(self, value: str) -> list[str]:
        """What is left of each cut name that the value may be."""
        return [left for left, size in self.cut if len(value) == size and value.startswith(left)]

    def _restored_code(self, value: str) -> int | None:
        return self.as_restored.get(value, UNCERTAIN if self._remains_of(value) else None)

    def _is_long_restored(self, value: str) -> bool:
        return any(map(_is_long, [value] if value in self.as_restored else self._remains_of(value)))


def _is_long(name: str) -> bool:
    """A shorter one may equal a scrap by chance."""
    return len(name.encode()) > 2


def _is_sorted(names: list[str]) -> bool:
    return names == sorted(names)


def _digest(categories: Mapping[str, pa.Array]) -> str | None:
    """None if no name could have been garbled."""
    strings = [each for each in categories.values() if pa.types.is_string(each.type)]
    pieces = [piece for each in strings for piece in each.view(pa.binary()).to_pylist()]
    joined = b"\0".join(pieces)
    return None if joined.isascii() else hashlib.sha256(joined).hexdigest()


def record_intact(
    known: xgboost.Booster | xgboost.DMatrix, categories: Mapping[str, pa.Array]
) -> None:
    """Records that these are the true names. A model keeps that in its file."""
    if isinstance(known, xgboost.Booster):
        known.set_attr(**{_ATTRIBUTE: _digest(categories)})
    else:
        _intact_matrices.add(known)


def is_recorded_intact(
    known: xgboost.Booster | xgboost.DMatrix, categories: Mapping[str, pa.Array]
) -> bool:
    if isinstance(known, xgboost.Booster):
        return known.attr(_ATTRIBUTE) == _digest(categories)
    return known in _intact_matrices
