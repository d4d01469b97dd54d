"""The methods of `Dataset` that fit sequences of unequal lengths into batches."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

import pyarrow as pa

from .._arguments import arguments_of, column_names
from .._plan.planned import Planned


class Sequences(Planned):
    def pack(
        self,
        columns: str | Iterable[str],
        length: int,
        *,
        strategy: Literal["concat", "best_fit"] = "concat",
        separator: float | Mapping[str, float] | None = None,
        pad_value: float | Mapping[str, float] = 0,
        positions: bool = False,
        segments: bool = False,
    ) -> Self:
        """Packs documents into rows of exactly `length` tokens, and loses none.

        Args:
            columns: Lists that are equally long in each row, and are packed alike. The other
                columns are left out. A row of nulls is no document.
            strategy: "concat" lays the documents end to end, and pads only the last row.
                "best_fit" keeps whole those that fit into a row, and pads what they leave.
            separator: Follows each document: one value, or a dict with one for each column.
            pad_value: One value, or a dict for some columns.
            positions: Adds `position_ids`, which start at 0 in each document and each row.
            segments: Adds `segment_ids`, which count a row's documents from 1. Padding has 0.
        """
        names = column_names("columns", columns)
        return self._then(
            "pack",
            columns=names,
            length=length,
            strategy=strategy,
            separator={} if separator is None else _for_each(names, separator),
            pad_value=_for_each(names, pad_value),
            positions=positions,
            segments=segments,
        )

    def bucket(
        self,
        column: str,
        *,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        window: int | None = None,
    ) -> Self:
        """Groups rows of like length into batches, which the loader delivers in random order.

        From here on, `limit`, `rows_per_rank` and the weights of a `mix` count batches.

        Args:
            column: Lists, text, or integers that are the rows' lengths.
            max_tokens: The most that a batch's rows take once they are padded to its longest.
                A longer row is a `DataError`.
            batch_size: The most rows in a batch.
            window: How many rows are sorted at a time. By default about 32 MiB of them.
        """
        return self._then("bucket", **arguments_of(Sequences.bucket, locals()))


def _for_each(columns: list[str], given: float | Mapping[str, float]) -> dict[str, pa.Scalar]:
    values = given if isinstance(given, Mapping) else dict.fromkeys(columns, given)
    return {column: pa.scalar(value) for column, value in values.items()}
