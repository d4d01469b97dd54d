"""A run's statistics."""

import json
import os
from typing import Any, Self

from .. import _core


class Stats:
    """What one run did, and why its loop waited. It follows the run while that goes on.

    `str()` of it is the report.
    """

    __module__ = "feedrail"

    _run: _core.RunStats

    def __init__(self, *arguments: object) -> None:
        raise TypeError("Stats come from Dataset.stats() or Loader.stats().")

    @classmethod
    def _of(cls, run: _core.RunStats) -> Self:
        stats = object.__new__(cls)
        stats._run = run
        return stats

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data, in seconds and bytes."""
        figures: dict[str, Any] = json.loads(self._run.json())
        return figures

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, for ui.perfetto.dev. A long run keeps its start and its end."""
        _write(path, self._run.trace())

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page: the advice, the waits, a timeline and the operators."""
        from .page import render

        _write(path, render(self.to_dict(), self._events()))

    def _repr_html_(self) -> str:
        from .notebook import render_stats

        return render_stats(self.to_dict(), self._events())

    def _events(self) -> list[dict[str, Any]]:
        events: list[dict[str, Any]] = json.loads(self._run.trace())["traceEvents"]
        return events

    def __str__(self) -> str:
        return self._run.text()

    __repr__ = __str__


def _write(path: str | os.PathLike[str], text: str) -> None:
    with open(os.path.expanduser(path), "w", encoding="utf-8") as file:
        file.write(text)
