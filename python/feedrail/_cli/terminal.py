"""Prints text that may come from data, with escapes so that it cannot drive the terminal."""

import json
import sys
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .._printable import printable
from .._report.values import json_number


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_json(facts: Any) -> None:
    print(json.dumps(_finite(facts), indent=2))


def complain(message: str) -> None:
    line = " ".join(part.strip() for part in message.split("\n"))
    print("feedrail:", printable(line), file=sys.stderr)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return json_number(value) if isinstance(value, float) else value


def width_of(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
        if unicodedata.category(letter) not in ("Mn", "Me", "Cf")
    )


def aligned(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """The lines of a table. The columns whose numbers are in `right` are flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]

    def padded(number: int, cell: str) -> str:
        gap = " " * (widths[number] - width_of(cell))
        return gap + cell if number in right else cell + gap

    return ["  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells]
