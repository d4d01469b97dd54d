"""Follows a Trainer through Lightning's hooks, for its feeds."""

import functools
import inspect
import weakref
from collections.abc import Mapping
from typing import Any

from ..._errors import UsageError
from ..gathering import is_in_mid_pass
from . import internals
from .places import Place
from .training import KEY, TrainingFeed


class Follower:
    """A batch counts as trained on once an optimizer has applied its gradients."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = weakref.ref(trainer)
        self._hooks: list[Any] = []
        self._reset()

    @staticmethod
    def of(setup: internals.Setup) -> "Follower":
        """The Trainer's. A new one goes before all callbacks that might save a checkpoint."""
        callbacks = setup.trainer.callbacks
        found = next((each for each in callbacks if isinstance(each, Follower)), None)
        if found is None:
            found = _callback_class(setup.package)(setup.trainer)
            # Lightning's Tuner expects its own to stay first.
            at = sum(".tuner." in type(each).__module__ for each in callbacks[:1])
            setup.trainer.callbacks = [*callbacks[:at], found, *callbacks[at:]]
        return found

    def _reset(self) -> None:
        self.is_open = self.is_over = False
        self._feeds: dict[int, TrainingFeed] = {}  # Of this epoch, by their index among loaders.
        self._stateful: list[Any] = []  # All training loaders that a checkpoint has a state of.
        self._saved: list[Any] = []
        self._is_prepared = False  # Whether the run's first epoch is, ahead of its hook.
        self._is_validating_last = False
        self._is_last = False
        self._has_stepped = False
        self._takes_iterator = False
        self._epoch = self._step = 0
        self._resumed = self._begun = self._done = 0  # Batches of the epoch, as Lightning counts.
        self._applied = 0  # As the feeds count: those fetched since the epoch began or resumed.

    @property
    def trainer(self) -> Any:
        return self._trainer()

    def is_attached(self) -> bool:
        return self in self.trainer.callbacks

    @property
    def goes_on_with_next_epoch(self) -> bool:
        """Otherwise a checkpoint of an epoch that is over resumes with the hooks at its end."""
        return self.is_over and not self._is_validating_last

    def applied(self) -> int:
        trainer = self.trainer
        is_pending = trainer is not None and self._begun > self._done
        if is_pending and (self._has_stepped or trainer.global_step != self._step):
            self._apply()
        return self._applied

    def _apply(self) -> None:
        self._done, self._step, self._has_stepped = self._begun, self.trainer.global_step, False
        self._applied = self._done - self._resumed
        if self._takes_iterator:
            self._applied = max((feed.fetched for feed in self._feeds.values()), default=0)
        self.is_over = self._is_last

    def take_saved_states(self) -> None:
        """As the loaders are set up, which is the last moment at which counters can be mended."""
        if states := internals.take_saved_states(self.trainer):
            self._saved = states
            ours = [each for each in states if _is_ours(each)]
            if ours and not any(KEY in each for each in ours):
                is_begun = any(is_in_mid_pass(each.get("states", [each])) for each in ours)
                internals.mend_restored(self.trainer, is_begun)

    def _find_feeds(self) -> None:
        loaders = internals.training_loaders(self.trainer)
        self._feeds = {i: each for i, each in enumerate(loaders) if isinstance(each, TrainingFeed)}
        self._stateful = [
            each
            for each in loaders
            if hasattr(each, "state_dict") and hasattr(each, "load_state_dict")
        ]

    def _load(self, states: list[Any]) -> None:
        if not states:
            if self._resumed:  # A DataLoader that held the loader has saved no state.
                for feed in self._feeds.values():
                    feed.start.sought = self._resumed
            return
        stateful = self._stateful
        if len(stateful) != len(states):
            if not self._resumed:
                return
            raise UsageError(
                f"the checkpoint has the states of {len(states)} training loaders, but there are "
                f"{len(stateful)} that take one. Pass the same loaders, or resume between epochs."
            )
        for loader, state in zip(stateful, states, strict=True):
            if self._resumed or (isinstance(loader, TrainingFeed) and _is_ours(state)):
                loader.load_state_dict(state)
        ours = [each for each in states if _is_ours(each)]
        if any(KEY in each for each in ours):
            self.is_over = any(each[KEY].get("is_over") for each in ours)
        elif self._resumed and not any(
            is_in_mid_pass(f.start.read()) for f in self._feeds.values()
        ):
            self.is_over = True
            for feed in self._feeds.values():
                feed.start.epoch -= 1
        self._is_validating_last = self.is_over

    def _begin(self) -> None:
        self.is_open = True
        for feed in self._feeds.values():
            feed.take_planned()
            feed.begin(self._resumed)
        loaders = internals.training_loaders(self.trainer)
        lengths = [each.length if isinstance(each, TrainingFeed) else None for each in loaders]
        internals.measure_again(self.trainer, lengths, self._resumed)

    def replan(self) -> None:
        """A hook has told a loader where to start, perhaps after its first batch was fetched."""
        if not self.is_open or self.is_over or self._begun > self._resumed:
            return
        if any([feed.take_planned() for feed in self._feeds.values()]):  # noqa: C419
            has_begun = any(feed.has_begun for feed in self._feeds.values())
            self._begin()
            if has_begun:
                internals.fetch_afresh(self.trainer)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage == "fit":
            self._reset()

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        self._saved = internals.take_saved_states(trainer) or self._saved

    def on_train_start(self, trainer: Any, module: Any) -> None:
        saved = internals.take_saved_states(trainer) or self._saved
        self._reset()
        internals.reload_if_due(trainer)
        self._find_feeds()
        if not self._feeds:
            return
        self._takes_iterator = (
            "dataloader_iter" in inspect.signature(module.training_step).parameters
        )
        self._epoch, self._step = trainer.current_epoch, trainer.global_step
        self._resumed = self._begun = self._done = internals.batches_resumed(trainer)
        if not module.automatic_optimization:  # Bare optimizers leave global_step as it is.
            self._hooks += [
                each.register_step_post_hook(self._note_step)
                for each in trainer.optimizers
                if hasattr(each, "_optimizer_step_post_hooks")
            ]
        for feed in self._feeds.values():
            feed.start = Place(feed.first_epoch())
        self._load(saved)
        self._begin()
        self._is_prepared = True
        internals.fetch_afresh(trainer)

    def _note_step(self, *arguments: object) -> None:
        self._has_stepped = True

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._epoch = trainer.current_epoch
        if self._is_prepared:
            return
        before = self._feeds
        self._find_feeds()
        for index, feed in self._feeds.items():
            earlier = before.get(index)
            if earlier and earlier.loader._batching.epoch == feed.loader._batching.epoch:
                feed.start = earlier.following()
        self.is_over = self._is_last = self._is_validating_last = False
        self._resumed = self._begun = self._done = self._applied = 0
        if self._feeds:
            self._begin()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._begun += 1
        self._is_last = trainer.is_last_batch or self._begun == trainer.num_training_batches
        self._step, self._has_stepped = trainer.global_step, False

    def on_before_backward(self, trainer: Any, module: Any, loss: Any) -> None:
        for feed in self._feeds.values():
            fetched = feed.fetched if self._takes_iterator else self._begun - self._resumed
            if fetched in feed.stand_ins and loss.requires_grad:
                loss.register_hook(lambda gradient: gradient * 0)

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if not self._takes_iterator:
            self._begun = index + 1  # A batch that is None has no hook at its start.
        self._is_last = trainer.is_last_batch or self._begun == trainer.num_training_batches
        self.applied()
        if self._is_last or not trainer.optimizers:
            self._apply()

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._is_validating_last = self.is_over and self.is_open

    def on_validation_batch_end(self, trainer: Any, *arguments: object) -> None:
        if trainer.world_size > 1:
            internals.count_rows_in_floats(trainer)

    on_test_batch_end = on_validation_batch_end

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self.is_open = self._is_prepared = self._is_validating_last = False
        if not trainer.should_stop and not 0 <= trainer.max_steps <= trainer.global_step:
            self._is_last = True
            self._apply()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self.applied()
        self.on_train_end(trainer, module)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if not self._feeds:
            if self._saved:  # A run that had nothing left to do hands on what it was given.
                internals.supply_states(checkpoint, lambda: self._saved, replace=True)
            return
        # After `validate` or `test`, Lightning has forgotten the training loaders.
        internals.supply_states(
            checkpoint, lambda: [each.state_dict() for each in self._stateful], replace=False
        )
        self.applied()
        if self.goes_on_with_next_epoch:
            progress = internals.Progress(self._epoch + 1)
        else:
            progress = internals.Progress(self._epoch, self._done, self._begun - self._done)
        internals.record(checkpoint, progress)


def _is_ours(state: Any) -> bool:
    return isinstance(state, Mapping) and str(state.get("format")).startswith("feedrail.")


@functools.cache
def _callback_class(package: Any) -> Any:
    """`lightning.pytorch` and `pytorch_lightning` each have a base class of their own."""
    return type("FeedrailCallback", (Follower, package.Callback), {"__module__": __name__})
