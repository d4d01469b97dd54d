"""What happens between boosting rounds: metrics, checkpoints, progress and callbacks."""

import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xgboost
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback

from feedrail._errors import DataError, UsageError
from feedrail.xgboost._driver import CHECKPOINT_FILE, Driver

History = dict[str, dict[str, list[float]]]

_STATE = "feedrail_checkpoint"
_TRAINING_PER_SAVING = 20


class Checkpoint:
    """The latest model of one training job, in a plain model file, with its metrics so far."""

    def __init__(
        self,
        driver: Driver,
        folder: str | None,
        call: str,
        job: Mapping[str, Any],
        values: Mapping[str, Any],
    ) -> None:
        """`job` is what a checkpoint must have been made with to be resumed, and `values` too
        unless the same `call` made it: trainers that start again may draw other random features.

        Without a `folder` nobody asked for checkpoints, so saves are skipped to keep them cheap.
        """
        self._driver = driver
        self._asked_for = folder is not None
        self._path = os.path.join(folder, CHECKPOINT_FILE) if folder else "the checkpoint"
        self._job = json.loads(json.dumps(job, default=str))
        self._call = call
        self._values = dict(values)
        self._next_save = 0.0

    def load(self) -> tuple[xgboost.Booster, History] | None:
        if (content := self._driver.load_checkpoint()) is None:
            return None
        remedy = "Remove it, or name another checkpoint_dir."
        if not self._asked_for:
            remedy = "To resume, the dataset must give the same rows each time."
        try:
            booster = xgboost.Booster(model_file=bytearray(content) or None)
            state = json.loads(booster.attr(_STATE) or "")
        except ValueError:  # XGBoostError is one
            raise DataError(f"{self._path} is damaged, or is no checkpoint. {remedy}") from None
        changed = _differences(self._job, state["job"])
        if not changed and state.get("call") != self._call:
            changed = _differences(self._values, state["job"])[:1]
        if changed:
            raise UsageError(
                f"{self._path} is from a job with other {' and '.join(changed)}. {remedy}"
            )
        booster.set_attr(**{_STATE: None})
        return booster, state["history"]

    def save(self, booster: xgboost.Booster, history: History) -> None:
        began = time.monotonic()
        if began < self._next_save:
            return
        state = {"job": self._job | self._values, "call": self._call, "history": history}
        booster.set_attr(**{_STATE: json.dumps(state)})
        content = booster.save_raw("ubj")
        booster.set_attr(**{_STATE: None})
        self._driver.save_checkpoint(bytes(content))
        if not self._asked_for:
            self._next_save = began + _TRAINING_PER_SAVING * (time.monotonic() - began)


def _differences(wanted: Mapping[str, Any], recorded: Mapping[str, Any]) -> list[str]:
    """What a checkpoint does not say cannot differ."""
    return [key for key, value in wanted.items() if recorded.get(key, value) != value]


class Rounds(TrainingCallback):
    """Makes a resumed job look uninterrupted to `callbacks`: XGBoost would count from 0 again."""

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        done: int,
        history: History,
        checkpoint: Checkpoint | None,
        interval: int,
        progress: Callable[[int], None],
    ) -> None:
        """`done` rounds, with this `history`, came from a checkpoint."""
        super().__init__()
        self.history = history
        self._callbacks = callbacks
        self._done = self._saved = self._reached = done
        self._checkpoint = checkpoint
        self._interval = interval
        self._progress = progress
        self._stopped = False

    def before_training(self, model: xgboost.Booster) -> xgboost.Booster:
        for callback in self._callbacks:
            model = callback.before_training(model)
            if isinstance(callback, EarlyStopping):
                callback.starting_round -= self._done
                for epoch in range(self._done):
                    self._stopped |= callback.after_iteration(model, epoch, self._until(epoch))
            elif isinstance(callback, LearningRateScheduler) and self._done:
                # It sets each rate after the round before, and a model file does not keep that.
                callback.after_iteration(model, self._done - 1, self._until(self._done - 1))
        return model

    def _until(self, epoch: int) -> Any:
        return {
            name: {metric: values[: epoch + 1] for metric, values in metrics.items()}
            for name, metrics in self.history.items()
        }

    def before_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        history: Any = self.history
        return self._stopped or any(
            each.before_iteration(model, self._done + epoch, history) for each in self._callbacks
        )

    def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: Any) -> bool:
        for name, metrics in evals_log.items():
            for metric, values in metrics.items():
                self.history.setdefault(name, {}).setdefault(metric, []).append(float(values[-1]))
        self._reached += 1
        if self._reached % self._interval == 0:
            self._save(model)
        self._progress(self._reached)
        history: Any = self.history
        return any(
            each.after_iteration(model, self._done + epoch, history) for each in self._callbacks
        )

    def after_training(self, model: xgboost.Booster) -> xgboost.Booster:
        self._save(model)
        for callback in self._callbacks:
            model = callback.after_training(model)
        return model

    def _save(self, model: xgboost.Booster) -> None:
        if self._checkpoint is not None and self._saved < self._reached:
            self._checkpoint.save(model, self.history)
            self._saved = self._reached
