"""Keeps a training loader in step with Lightning's fit loop.

Lightning fetches one batch ahead from a loader without a length, even before it says which epoch
that is, and it restores no loader from a checkpoint at an epoch's end. It tells a loader none of
this, so the loop is looked up on the call stack and its counters are read, never changed.
"""

import dataclasses
import sys
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._errors import warn

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_FIT_LOOPS = {f"{package}.loops.fit_loop" for package in _PACKAGES}
_FETCHERS = {f"{package}.loops.fetchers" for package in _PACKAGES}
_EVALUATION_LOOPS = {f"{package}.loops.evaluation_loop" for package in _PACKAGES}


def _calling_fit_loop(through: set[str]) -> Any:
    """The fit loop that is calling by way of one of these modules, outside of validation."""
    if _FIT_LOOPS.isdisjoint(sys.modules):
        return None
    frame: FrameType | None = sys._getframe()
    passed = False
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module in _EVALUATION_LOOPS:
            return None
        passed = passed or module in through
        if module in _FIT_LOOPS:
            return frame.f_locals.get("self") if passed else None
        frame = frame.f_back
    return None


def is_fit_loop_calling() -> bool:
    return _calling_fit_loop(_FIT_LOOPS) is not None


@dataclasses.dataclass
class TrainingPass:
    """A pass that a fit loop began."""

    fetcher: weakref.ref[Any]
    progress: Any
    batches_before: int
    fetches_ahead: bool
    epoch: int  # The loader's, which need not be Lightning's.
    is_surplus: bool  # Lightning resumed an epoch that was over, and would drop all but one batch.
    state: Any = None  # That it resumed.

    @classmethod
    def of_caller(cls, loader: object) -> "TrainingPass | None":
        """Its epoch is Lightning's count. None unless `loader` is a fit loop's training loader."""
        loop = _calling_fit_loop(_FETCHERS)
        if loop is None:
            return None
        try:
            if not any(
                loader is given or loader is getattr(given, "_loader", None)
                for given in loop._combined_loader.flattened
            ):
                return None
            fetcher, progress = loop._data_fetcher, loop.epoch_loop.batch_progress
            return cls(
                weakref.ref(fetcher),
                progress,
                progress.total.ready,
                fetches_ahead=fetcher.length is None and hasattr(fetcher, "batches"),
                epoch=loop.epoch_progress.current.processed,
                is_surplus=fetcher.length is not None and fetcher.fetched >= fetcher.length,
            )
        except AttributeError:
            warn(
                "Feedrail does not know this version of Lightning. Resuming from a checkpoint may "
                "skip a batch or repeat an epoch's order."
            )
            return None

    def follow(self, earlier: "TrainingPass") -> None:
        """Goes on from the pass before, if that was of the same call of `fit`."""
        if earlier.fetcher() is not self.fetcher():
            return
        if earlier.is_untouched:
            self.epoch, self.state = earlier.epoch, earlier.state
        else:
            self.epoch = earlier.epoch + 1

    def watch(self, batches: Iterator[Any]) -> Iterator[Any]:
        if not self.is_surplus:
            yield from batches
        self.fetches_ahead = False

    @property
    def _in_step(self) -> int:
        """1 while a training step runs, or after one has failed."""
        return int(self.progress.current.ready > self.progress.current.processed)

    @property
    def is_untouched(self) -> bool:
        return bool(self.progress.total.ready - self._in_step <= self.batches_before)

    @property
    def is_over(self) -> bool:
        """Also where `limit_train_batches` has ended it."""
        return bool(self.progress.is_last_batch) and not self._in_step

    @property
    def batches_not_trained_on(self) -> int:
        return self.fetches_ahead + self._in_step
