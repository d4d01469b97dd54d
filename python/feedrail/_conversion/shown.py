"""Remembers what a function was given, to know the columns that it returns unchanged.

Those keep their Arrow type and their nulls, which Python's values cannot all express.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from .arrays import take
from .kinds import TENTATIVE, Column, any_field, holds_arrays, is_json, is_number, storage_type
from .snapshots import is_unchanged, snapshot


class ShownColumn:
    """A column, and the objects that stood for its values."""

    def __init__(self, field: pa.Field, array: pa.Array, items: list[Any]) -> None:
        self.field = field
        self.array = array
        self.items = items
        kind = storage_type(field.type)
        self.is_mutable = pa.types.is_nested(kind) or is_json(field.type) or holds_arrays(field)
        self._before = snapshot(items) if self.is_mutable else items

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether equal values are often the same objects, and their type is all but shown."""
        if is_json(self.field.type):
            return all(item is None or isinstance(item, int) for item in self.items)
        kind = self.field.type
        kind = kind.value_type if isinstance(kind, pa.DictionaryType) else kind
        is_text = self.field.type in (pa.string(), pa.binary())
        return not self.is_mutable and (is_number(kind) or is_text)

    def at(self, rows: Sequence[int], ids: Iterable[int], values: Sequence[Any]) -> Column | None:
        """Those rows, if `ids` are those of their objects and `values` are as they were."""
        if not all(map(operator.eq, ids, map(id, map(self.items.__getitem__, rows)))):
            return None
        if self.is_mutable and not is_unchanged(list(values), [self._before[row] for row in rows]):
            return None
        # Arrays lie in the column's own memory, which may have changed since they were returned.
        if any_field(self.field, holds_arrays):
            now, before = ([each[row] for row in rows] for each in (self.items, self._before))
            if not is_unchanged(now, before):
                return None
        column = Column.of(self.field, take(self.array, rows))
        # In other blocks the function may have turned the values into something else.
        is_void = column.array.null_count == len(column.array) and self.field.type != pa.null()
        return column.marked(TENTATIVE, b"nulls") if is_void else column

    def among(self, values: Sequence[Any]) -> Column | None:
        """The rows that were picked, in any order, if nothing else was done to them."""
        ids = list(map(id, values))
        if len(values) == len(self.items):
            column = self.at(range(len(values)), ids, values)
            if column is not None or self.is_plain:
                return column
        if self.is_plain or not values or not any(item is values[0] for item in self.items):
            return None
        places = {id(item): place for place, item in enumerate(self.items)}
        rows = [places.get(each, -1) for each in ids]
        return None if -1 in rows else self.at(rows, ids, values)
