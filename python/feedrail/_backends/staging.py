"""What the engine asks of Python when it stages rows: a progress bar, and for a cache its plan."""

import os
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from .. import _core
from .._functions.arguments import current_digest_of_arguments
from .._plan.planned import Planned, Portable
from .._plan.tables import InMemory
from .._report.progress import Bar, is_wanted
from .running import on_backend


class Staging(Portable):
    """Options hold for a whole plan, so it follows those of the dataset that was last run."""

    _label = "staging"

    def __init__(self) -> None:
        self._progress: bool | None = None

    def slot(self) -> _core.Slot:
        return _core.staging_observer(self)

    def follow(self, dataset: Planned) -> None:
        self._progress = dataset._preferences.progress

    def watch(self, run: _core.RunStats) -> Callable[[], None]:
        return Bar(self._label, lambda: run).close if is_wanted(self._progress) else lambda: None


class Cache(Staging, InMemory):
    """The entry of a dataset that is not sharded. Like rows in memory, the driver reads it."""

    _label = "caching"

    def __init__(self, dataset: Planned, folder: str, key: str) -> None:
        super().__init__()
        self._dataset, self._folder, self._key = dataset, folder, key
        self._plan = dataset._plan
        self._backend: str | None = None
        self._slot = _core.cache_source(
            self, dataset._plan, os.fsencode(folder), key.encode(errors="surrogatepass")
        )

    def slot(self) -> _core.Slot:
        return self._slot

    def schema(self) -> pa.Schema:
        return Planned._make("source", source=self)._plan.schema()

    def follow(self, dataset: Planned) -> None:
        super().follow(dataset)
        self._plan = self._dataset._plan.with_options_of(dataset._plan)
        self._backend = dataset._backend()
        for inner in self._dataset._objects_of(Staging):
            inner.follow(dataset)

    def plan(self, runs: bool) -> _core.Plan:
        if not runs:
            return self._plan
        return on_backend(self._backend or self._dataset._backend(), self._dataset, self._plan)

    def then(self, step: Callable[[Planned], Planned]) -> "Cache":
        """Another entry in the same folder, of these rows after one more step."""
        return Cache(step(self._dataset), self._folder, self._key)

    def arguments(self) -> str:
        return current_digest_of_arguments(self._dataset)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self._dataset, self._folder, self._key)
