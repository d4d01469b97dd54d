"""What Keras does not tell a data adapter, read from the frames of the call that uses it."""

import dataclasses
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import keras
from keras.src.trainers.epoch_iterator import EpochIterator

from ..._errors import UsageError


def _frames_of_keras() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("keras."):
            yield frame
        frame = frame.f_back


def _method() -> FrameType | None:
    names = ("fit", "evaluate", "predict")
    return next((each for each in _frames_of_keras() if each.f_code.co_name in names), None)


@dataclasses.dataclass
class Call:
    """One `fit`, `evaluate` or `predict`, or the validation of a `fit`."""

    iterator: Any
    trains: bool
    steps: int | None
    class_weight: Any
    initial_epoch: int
    needs_labels: bool

    @classmethod
    def beginning(cls) -> "Call | None":
        """The call that is making its iterator now, if any."""
        frame = next(_frames_of_keras(), None)
        if frame is None or frame.f_code is not EpochIterator.__init__.__code__:
            return None
        given, method = frame.f_locals, _method()
        if given["y"] is not None or given["sample_weight"] is not None:
            raise UsageError("labels and weights are columns: name them in to_keras(y=...).")
        outer = {} if method is None else method.f_locals
        name = None if method is None else method.f_code.co_name
        trains = name == "fit" and "epoch" not in outer
        return cls(
            weakref.proxy(given["self"]),
            trains,
            given["self"].steps_per_epoch,
            given["class_weight"],
            outer["initial_epoch"] if trains else 0,
            name in ("fit", "evaluate") and _has_stock_loss(outer["self"]),
        )

    def hand_to(self, adapter: object) -> None:
        """The adapter ends each epoch itself, so Keras neither reads past it nor warns."""
        self.iterator.data_adapter = adapter
        self.iterator.steps_per_epoch = None

    def take_placed(self, batches: Callable[[], Iterator[Any]]) -> None:
        """On JAX, for batches that are on their devices. Keras would split each over them all."""
        self.iterator._get_iterator = batches

    def expect(self, batches: int | None) -> None:
        """In the epoch that is beginning. Keras would cut it to the length of an earlier one."""
        self.iterator._num_batches = batches


def training_epoch() -> tuple[int, Any] | None:
    """The epoch that `fit` is beginning, and its callbacks. None while it only builds the model."""
    method = _method()
    names = {} if method is None else method.f_locals
    return (names["epoch"], names["callbacks"]) if "epoch" in names else None


def _has_stock_loss(model: Any) -> bool:
    steps = ("train_step", "test_step", "compute_loss")
    is_stock = all(getattr(type(model), name) is getattr(keras.Model, name) for name in steps)
    return is_stock and getattr(model, "loss", None) is not None
