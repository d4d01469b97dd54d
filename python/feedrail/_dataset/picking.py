"""The method of `Dataset` that gives rows by their numbers."""

from collections.abc import Iterable

import pyarrow as pa

from .._arguments import integer
from .._conversion.formats import Row
from .._errors import UsageError
from .consuming import Consumable


class Picking(Consumable):
    def take_rows(self, ids: Iterable[int]) -> list[Row]:
        """The rows with these numbers in the source, in this order, as `take` gives them.

        The numbers are those of `include_row_ids`. Only steps that keep the source's rows may come
        before, and they run on the wanted rows alone.
        """
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = ids.to_pylist()
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise TypeError(f"ids must be a list of row numbers, not {ids!r}.")
        numbers = [integer("each of ids", each) for each in ids]
        if not numbers:
            return []
        picked = self._then("take_rows", ids=numbers)
        picked._stats = self._stats
        rows = picked.take_all()
        if len(rows) != len(numbers):
            raise UsageError(
                f"take_rows needs steps that keep the source's rows, but its functions turned "
                f"{len(numbers)} rows into {len(rows)}. Call it on the dataset before them."
            )
        return rows
