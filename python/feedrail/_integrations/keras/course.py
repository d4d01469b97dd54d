"""Deals the passes of a loader out to the epochs of `Model.fit`."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Generator, Iterator
from typing import Any

from ..._errors import UsageError
from ..._loader import Loader

_END = object()


def length_of(loader: Loader) -> int | None:
    return loader._native.length(loader._rank())


class Course:
    """Where training stands. It outlasts a `fit`, so that the next one goes on from there."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.is_placed = False  # By the user, for the next epoch.
        self.epoch, self.step = 0, 0  # Of Keras: the first step that has not been trained.
        self.steps: int | None = None  # As given to `fit`.
        self._pass: Generator[Any, None, None] | None = None
        self._in_pass = 0  # The batches taken from it.
        self._peeked: collections.deque[Any] = collections.deque()
        self._untrained = 0  # The batches taken from the loader and not yet trained on.
        self._earlier: dict[int, dict[str, Any]] = {}  # States in the last pass, by how long ago.
        self._first_step = 0
        self._peeked_for: int | None = None  # The epoch at which `fit` seemed to begin.
        self._counting = threading.Lock()  # Keras may run callbacks on other threads.

    def place(self, epoch: int, step: int = 0) -> None:
        """After the loader has been told where to go on."""
        self.close()
        self.is_placed, self.epoch, self.step = True, epoch, step

    def close(self) -> None:
        if self._pass is not None:
            with contextlib.suppress(ValueError):  # A thread of TensorFlow's is in it.
                self._pass.close()
        self._pass, self._peeked_for, self._untrained = None, None, 0
        self._peeked.clear()

    def line_up(self, epoch: int, steps: int | None) -> None:
        """For the first epoch of a `fit`."""
        has_peeked, is_alike = self._peeked_for is not None, steps == self.steps
        if has_peeked and is_alike and (self.is_placed or self._peeked_for == epoch):
            return
        goes_on = bool(steps) and is_alike and self._pass is not None
        is_next = goes_on and self.step == steps and epoch == self.epoch + 1
        self.steps = steps
        if epoch and not is_next and not self.is_placed:
            self._go_to(epoch)
        elif self._untrained and (goes_on or has_peeked):
            state = self.loader_state()
            self.close()
            self.loader.load_state_dict(state)
        elif not goes_on:
            self.close()
        if not self.is_placed:
            self.epoch, self.step = epoch, 0

    def _go_to(self, epoch: int) -> None:
        self.close()
        first, loader = self.loader._batching.epoch, self.loader
        if self.steps is None:
            loader.set_epoch(first + epoch)
            return
        done = epoch * self.steps
        if loader._dataset._plan.is_endless:
            passes, rest = 0, done
        elif length := length_of(loader):
            passes, rest = divmod(done, length)
        else:  # Only running tells where the earlier passes ended.
            loader.set_epoch(first)
            for _ in range(done):
                self._take()
                self._untrained = 0
            return
        loader.set_epoch(first + passes)
        loader.seek(rest)

    def peek(self, epoch: int, steps: int | None, count: int) -> list[Any]:
        """The first batches of a `fit`, which its first epoch will get as well."""
        self.line_up(epoch, steps)
        self._peeked_for = epoch
        while len(self._peeked) < count and (batch := self._take()) is not _END:
            self._peeked.append(batch)
        return list(self._peeked)[:count]

    def begin(self, epoch: int) -> None:
        if self.steps is None and self._peeked_for is None:
            self.close()
        if not self.is_placed or self.step >= (self.steps or self.step + 1):
            self.step = 0
        self.epoch, self._first_step = epoch, self.step
        self.is_placed, self._peeked_for = False, None

    def batches(self) -> Iterator[Any]:
        """Those of the epoch that has begun."""
        steps = itertools.count() if self.steps is None else range(self._first_step, self.steps)
        for _ in steps:
            batch = self._peeked.popleft() if self._peeked else self._take()
            if batch is _END:
                return
            yield batch

    def _take(self) -> Any:
        """With `steps`, one pass follows another. Otherwise `_END` ends the pass."""
        for _ in range(3):  # The pass in progress, a resumed one with nothing left, a whole one.
            if self._pass is None:
                self._pass, self._in_pass = iter(self.loader), 0
            try:
                batch = next(self._pass, _END)
            except BaseException:
                self._pass = None
                raise
            if batch is not _END:
                with self._counting:
                    self._in_pass += 1
                    self._untrained += 1
                return batch
            if self.steps is None:
                return _END
            self._earlier = {}
            for ago in range(1, min(self._untrained, self._in_pass) + 1):
                with contextlib.suppress(UsageError):  # It matters only to one who saves a state.
                    self._earlier[ago] = self._state(ago)
            self._pass = None
        raise UsageError("the dataset gives no batch, so fit cannot take steps_per_epoch of them.")

    def trained(self, steps: int) -> None:
        """So many since the epoch began. Keras rounds it up to `steps_per_execution`."""
        with self._counting:
            given = self._untrained - len(self._peeked)
            newly = max(min(self._first_step + steps - self.step, given), 0)
            self.step += newly
            self._untrained -= newly

    def loader_state(self) -> dict[str, Any]:
        """Before the first batch that has not been trained on."""
        ago = self._untrained
        return self._earlier.get(ago - self._in_pass) or self._state(ago)

    def _state(self, ago: int) -> dict[str, Any]:
        return self.loader._full_state(ago)

    def next_step(self, state: dict[str, Any]) -> tuple[int, int]:
        """Keras's epoch and step for the `loader_state` of now."""
        has_ended = self.step == self.steps if self.steps else state["position"] is None
        return (self.epoch + 1, 0) if self.step and has_ended else (self.epoch, self.step)
