"""Counts a run's epochs by its rows.

The Trainer takes the epoch and the batch to follow from the number of steps. That fails on another
number of devices, and where epochs differ in length. So it is told of epochs without an end, and a
callback ends them.
"""

import contextlib
import dataclasses
import json
import math
from collections.abc import Generator
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from .._errors import UsageError
from .._storage.saving import replace_file
from ..accelerate._lockstep import Lockstep
from ..accelerate._prepared import PreparedLoader

_FILE = "feedrail_loader.json"
_FORMAT = "feedrail.trainer_state"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Saved:
    loader: dict[str, Any]
    epoch: int
    steps: int  # Of the optimizer, in that epoch.
    steps_per_epoch: int | None
    rows_per_step: int

    def write(self, checkpoint: str) -> None:
        content = {"format": _FORMAT, "version": _VERSION} | vars(self)
        Path(checkpoint).mkdir(parents=True, exist_ok=True)
        replace_file(Path(checkpoint, _FILE), json.dumps(content).encode())

    @classmethod
    def read(cls, checkpoint: str) -> "Saved | None":
        path = Path(checkpoint, _FILE)
        try:
            content = json.loads(path.read_bytes())
            if (content.pop("format"), content.pop("version")) == (_FORMAT, _VERSION):
                return cls(**content)
        except FileNotFoundError:
            return None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{path} is damaged ({error}). Use an earlier checkpoint.") from None
        raise UsageError(f"{path} is from a newer version of Feedrail. Upgrade Feedrail.")


class TrainingLoader(PreparedLoader):
    def __init__(self, accelerator: Any, lockstep: Lockstep, collate: Any) -> None:
        super().__init__(accelerator, lockstep, collate)
        self.is_spent = False
        self.repeat: Any = None  # The last batch, if another rank trains on it.

    def __iter__(self) -> Generator[Any, None, None]:
        self.is_spent = False
        with contextlib.closing(super().__iter__()) as batches:
            for batch in batches:
                self.is_spent = self.end_of_dataloader
                self.repeat = batch if self.is_repeat else None
                yield batch
        self.is_spent = True

    def set_epoch(self, epoch: int) -> None:
        """The Trainer's count starts from 0 at each resume, so `Progress` keeps the true one."""


class Progress(TrainerCallback):  # type: ignore[misc]
    """Of one call of `train`. It goes before the other callbacks, which read what it sets."""

    def __init__(self, loader: TrainingLoader, args: Any, checkpoint: str | None) -> None:
        self.loader = loader
        self._lockstep = lockstep = loader._lockstep
        self._args = args
        self._has_fetched = False  # Batches that the optimizer has not yet stepped on.
        self._epoch, self._steps = lockstep.epoch, 0
        self._running = self._epoch
        self._first_epoch = lockstep.loader._batching.epoch
        batch_size = lockstep.loader._batching.batch_size or 1
        self._accumulated: int = args.gradient_accumulation_steps
        self.rows_per_step: int = batch_size * self._accumulated * lockstep.peers.world_size

        saved = None if checkpoint is None else Saved.read(checkpoint)
        if checkpoint is not None and saved is None and not args.ignore_data_skip:
            raise UsageError(
                f"{checkpoint} has no {_FILE}, so where its data stood is not known. To resume "
                "with the data from its start, set ignore_data_skip=True."
            )
        if saved is not None and args.ignore_data_skip:
            self._epoch, saved = saved.epoch, None
            lockstep.set_epoch(self._epoch)
        self.steps_per_epoch: int | None = self._steps_per_epoch(saved)
        if saved is not None:
            lockstep.load(saved.loader)
            self._epoch = lockstep.epoch
            if saved.epoch == self._epoch:
                self._steps = self._steps_done(saved)

    def _steps_done(self, saved: Saved) -> int:
        """What the saved part of the epoch amounts to in steps of this run's size."""
        left = self._lockstep.steps_left()
        if left is None or self.steps_per_epoch is None:
            return saved.steps * saved.rows_per_step // self.rows_per_step
        return max(0, self.steps_per_epoch - math.ceil(left / self._accumulated))

    def _steps_per_epoch(self, saved: Saved | None) -> int | None:
        batches = self._lockstep.length
        if batches is None and saved is not None and saved.steps_per_epoch is not None:
            return math.ceil(saved.steps_per_epoch * saved.rows_per_step / self.rows_per_step)
        if batches is None and self._args.max_steps <= 0:
            if self._lockstep.loader._dataset._plan.is_endless:
                raise UsageError("the training dataset is endless, so set max_steps.")
            batches = self._lockstep.count()
        return None if batches is None else math.ceil(batches / self._accumulated)

    @property
    def _epochs_done(self) -> int:
        return self._epoch - self._first_epoch

    def max_steps(self, global_step: int) -> int:
        if self._args.max_steps > 0 or self.steps_per_epoch is None:
            return int(self._args.max_steps)
        epochs_left = self._args.num_train_epochs - self._epochs_done
        left: int = math.ceil(epochs_left * self.steps_per_epoch) - self._steps
        return global_step + max(left, epochs_left >= 1, 0)

    def epochs(self) -> int | None:
        if self._args.max_steps <= 0:
            return math.ceil(float(self._args.num_train_epochs))
        return self.steps_per_epoch and math.ceil(self._args.max_steps / self.steps_per_epoch)

    def before_fetch(self) -> None:
        self._lockstep.mark()
        self._has_fetched = True

    def saved(self) -> Saved:
        state = self._lockstep.state(at_mark=self._has_fetched)
        return Saved(state, self._epoch, self._steps, self.steps_per_epoch, self.rows_per_step)

    def _next_epoch(self) -> None:
        self._epoch, self._steps = self._epoch + 1, 0
        self._lockstep.set_epoch(self._epoch)

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        state.num_train_epochs = self.epochs() or state.num_train_epochs

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._running = self._epoch

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._has_fetched = False
        self._steps += 1
        if self.loader.is_spent:
            if self.steps_per_epoch is None and self._epoch == self._first_epoch:
                self.steps_per_epoch = self._steps
            self._next_epoch()
            control.should_epoch_stop = True
        in_epoch = max(self.steps_per_epoch or state.max_steps, self._steps + 1)
        state.epoch = self._epochs_done + self._steps / in_epoch
        if args.max_steps <= 0:  # The steps were an estimate, and the rows decide.
            epochs_left = args.num_train_epochs - self._epochs_done
            if epochs_left <= 0:
                state.max_steps = state.global_step
            elif epochs_left >= 1:
                state.max_steps = max(state.max_steps, state.global_step + 1)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Also after an epoch that a callback cut short, or that a resume left no batch of."""
        if self._running != self._epoch or control.should_training_stop:
            return
        self._has_fetched = False
        self._next_epoch()
        if args.max_steps <= 0 and self._epochs_done >= args.num_train_epochs:
            control.should_training_stop = True
