"""A loader that takes the place of a DataLoader that `Accelerator.prepare` has wrapped."""

import contextlib
import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply, send_to_device
from torch.utils.data import DataLoader

from .._errors import UsageError, warn
from .._loader import Loader
from .._loader.accelerate import is_skip_first_batches_asking, no_attribute
from .._report.stats import Stats
from .._torch.iterable import TorchDataset
from ._lockstep import Lockstep, Step
from ._metrics import are_tensors, fitted_to_rows, gather_items, gather_rows, rows_in
from ._peeking import Peek
from ._sharding import loader_in, lockstep_of


class PreparedLoader(DataLoaderStateMixin):  # type: ignore[misc]
    """What `prepare` returns. Each pass is the next epoch, and every process must take part."""

    __module__ = "feedrail.accelerate"

    def __init__(
        self, accelerator: Any, lockstep: Lockstep, collate: Callable[[Any], Any] | None
    ) -> None:
        self.gradient_state = accelerator.gradient_state
        self._accelerator = accelerator
        self._lockstep = lockstep
        self._collate = collate  # Runs last, on the loop's thread.
        self._is_repeat = False
        self._rows: int | None = None
        self._peek: Peek | None = None  # While a pass has given no more than one batch.

    def __iter__(self) -> Generator[Any, None, None]:
        self._undo_peek()
        self._peek = Peek()
        self.begin()
        try:
            self._before_step()
            with contextlib.closing(self._lockstep.steps()) as steps:
                for step in steps:
                    yield self._take(step)
                    self._peek = None
                    self._before_step()
            self._peek = None
        finally:
            if self._peek is not None:
                self._peek.has_ended = True
            if self._is_between_accumulations():
                self._lockstep.unmark()
            self.end()

    def _undo_peek(self) -> None:
        """`next(iter(loader))` must not cost an epoch, or the rest of a resumed one."""
        if self._peek is None or not self._peek.has_ended:
            return
        if not self._peek.has_stepped and not self._has_unapplied_gradients():
            self._lockstep.take_back()
        self._peek = None

    def _take(self, step: Step) -> Any:
        """The batch as the loop gets it."""
        accelerator = self._accelerator
        batch = step.batch if self._collate is None else self._collate(step.batch)
        self.end_of_dataloader = step.is_last
        self._is_repeat, self._rows = step.is_repeat, rows_in(batch)
        if not accelerator.device_placement:
            return batch
        return send_to_device(batch, accelerator.device, non_blocking=accelerator.non_blocking)

    def _before_step(self) -> None:
        if self._is_between_accumulations():
            self._lockstep.mark()

    def _is_between_accumulations(self) -> bool:
        return self.gradient_state.num_steps > 1 and not self._has_unapplied_gradients()

    def _has_unapplied_gradients(self) -> bool:
        return bool(self._accelerator.step % self.gradient_state.num_steps)

    def __len__(self) -> int:
        """The steps in an epoch. Raises TypeError where only running could tell."""
        if self._lockstep.length is None:
            raise TypeError(
                "this loader has no length: it is endless, or its rows are known only by running."
            )
        return self._lockstep.length

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """That of the next pass. After `load_state`, it is where the loop goes on."""
        self._undo_peek()
        return self._lockstep.epoch

    @property
    def is_repeat(self) -> bool:
        """Whether this batch is another rank's too, which only those of a last step can be."""
        return self._is_repeat

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. A loaded state stays in force if it is of that epoch."""
        self._undo_peek()
        self._lockstep.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where all ranks stood after the last optimizer step. `save_state` calls it."""
        self._undo_peek()
        return self._lockstep.state(at_mark=self._has_unapplied_gradients())

    def load_state_dict(self, state: Mapping[str, Any], *, allow: Sequence[str] = ()) -> None:
        """Has the next pass go on from a state, on any number of ranks. `load_state` calls it."""
        try:
            self._lockstep.load(state, allow)
        except UsageError as error:
            # An evaluation set may change, and no row of an epoch that has not begun is at stake.
            if not self._lockstep.load_epoch(state):
                error.add_note(
                    f"This is {self._lockstep.loader!r}. load_state gives the prepared loaders "
                    "their states in the order in which they were prepared."
                )
                raise
            warn(f"{self._lockstep.loader!r} takes only the epoch from its state, since {error}")
        self._accelerator.step = 0  # A checkpoint holds no accumulated gradients.

    def stats(self) -> Stats:
        """This rank's statistics of the pass that was started last."""
        return self._lockstep.loader.stats()

    def _gather(self, data: Any, use_gather_object: bool = False) -> Any:
        counts = self._lockstep.peers.speaks_for_rank and not self._is_repeat
        if use_gather_object or not are_tensors(data):
            return gather_items(data, counts)
        batch_size = self._nominal_batch_size()
        return recursively_apply(
            lambda tensor: gather_rows(
                self._accelerator, fitted_to_rows(tensor, batch_size, self._rows), counts
            ),
            data,
        )

    def _nominal_batch_size(self) -> int | None:
        return self._lockstep.loader._batching.batch_size

    def __getattr__(self, name: str) -> Any:
        if is_skip_first_batches_asking():
            raise UsageError(
                "load_state has already put this loader at the first batch that was not trained "
                "on. Leave out skip_first_batches, and start the loop at loader.epoch."
            )
        raise no_attribute(self, name)


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    """Accelerate's own needs batches of one size, whose repeated rows all come last."""
    active = accelerator.gradient_state.active_dataloader
    if isinstance(active, PreparedLoader):
        return active._gather(input_data, use_gather_object)
    return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)


def prepare(accelerator: Any, loader: Loader | TorchDataset) -> PreparedLoader:
    """Does for a loader what `accelerator.prepare` does for a DataLoader.

    It shards a dataset that is not sharded, gives all ranks equally many steps, and moves batches
    to the device. `accumulate`, `gather_for_metrics`, `save_state` and `load_state` work with it.
    Every process must make the call.
    """
    wrapper = loader if isinstance(loader, DataLoader) else None
    given = loader_in(loader if wrapper is None else wrapper.dataset)
    if given is None:
        raise TypeError(
            "prepare takes what Dataset.iter_torch_batches() returns, not "
            f"{type(loader).__name__}. Call that on a Dataset; all else is for accelerator.prepare."
        )
    if wrapper is not None and wrapper.batch_size is not None:
        raise UsageError(
            "to_torch() gives whole batches, but this DataLoader would take each for one row. Pass "
            "batch_size to to_torch, and batch_size=None to the DataLoader."
        )
    collate = None if wrapper is None else wrapper.collate_fn
    prepared = PreparedLoader(accelerator, lockstep_of(accelerator, given), collate)
    if (planned := given._take_planned()) is not None:
        prepared._lockstep.start_at(*planned)
    accelerator.register_for_checkpointing(prepared)
    accelerator.gather_for_metrics = functools.partial(_gather_for_metrics, accelerator)
    return prepared
