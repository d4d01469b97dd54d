"""All that is used of Lightning's private names, its call stack and its checkpoints' layout."""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ..._errors import UsageError

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_LOOPS = ("loops.fit_loop", "loops.evaluation_loop", "loops.prediction_loop")
_EPOCHS = "epoch_progress"
_BATCHES = "epoch_loop.batch_progress"


def _unknown_version() -> UsageError:
    return UsageError(
        "Feedrail cannot follow the loops of this version of Lightning, so resuming could leave "
        "rows out. Use Lightning 2.4 to 2.6, or upgrade Feedrail."
    )


@contextlib.contextmanager
def _known_version() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError) as error:
        raise _unknown_version() from error


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Innermost first. Lightning's modules are named without their package, and others "/name"."""
    frame = sys._getframe(1) if any(each in sys.modules for each in _PACKAGES) else None
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        package = next((each for each in _PACKAGES if name.startswith(f"{each}.")), None)
        yield f"/{name}" if package is None else name.removeprefix(f"{package}."), frame
        frame = frame.f_back


def is_launching() -> bool:
    """Whether a Trainer is sending its arguments to the processes that it starts."""
    return any(module.startswith("strategies.launchers.") for module, _ in _callers())


def refuse_if_fit_is_fetching() -> None:
    """For a loader that Lightning iterates over itself, although it should have got a feed."""
    for module, _ in _callers():
        if module in ("loops.fit_loop", "loops.training_epoch_loop"):
            raise _unknown_version()
        if not module.startswith(("/feedrail.", "utilities.combined_loader", "loops.fetchers")):
            return


@dataclasses.dataclass(frozen=True)
class Setup:
    """A loop that is measuring its loaders."""

    trainer: Any
    package: Any
    trains: bool
    loaders: list[Any]  # The loop will iterate over these, while the Trainer shows the given ones.
    current: Any

    @classmethod
    def of_caller(cls) -> "Setup | None":
        for module, frame in _callers():
            if module in _LOOPS and frame.f_code.co_name == "setup_data":
                names = frame.f_locals
                if "dl" not in names or not isinstance(names.get("dataloaders"), list):
                    return None
                package = sys.modules[frame.f_globals["__name__"].removesuffix(f".{module}")]
                with _known_version():
                    trainer, trains = names["self"].trainer, module == _LOOPS[0]
                return cls(trainer, package, trains, names["dataloaders"], names["dl"])
        return None


@_known_version()
def shards_loaders(trainer: Any) -> bool:
    return bool(trainer._accelerator_connector.use_distributed_sampler)


@_known_version()
def training_loaders(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


@_known_version()
def iteration(trainer: Any) -> object:
    """Another object whenever all training loaders start over, but not when a short one cycles."""
    return trainer.fit_loop._combined_loader._iterator


@_known_version()
def take_saved_states(trainer: Any) -> list[Any]:
    """Lightning would load them only in mid-epoch, and not after `estimated_stepping_batches`."""
    loop = trainer.fit_loop
    states, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
    return list(states)


@_known_version()
def reload_if_due(trainer: Any) -> None:
    trainer.fit_loop.setup_data()


@_known_version()
def batches_resumed(trainer: Any) -> int:
    """The index that Lightning will give the first batch of this run."""
    loop = trainer.fit_loop.epoch_loop
    return int(loop.batch_progress.current.processed) if loop.restarting else 0


def fetch_afresh(trainer: Any) -> None:
    with _known_version():
        fetcher = trainer.fit_loop._data_fetcher
    iter(fetcher)


@_known_version()
def measure_again(trainer: Any, lengths: list[int | None], done: int) -> None:
    """Has the epoch end by these lengths of the training loaders, `done` batches being over."""
    loop, limit = trainer.fit_loop, trainer.limit_train_batches
    limits = loop._combined_loader.limits
    for index, length in enumerate(lengths):
        if length is not None:
            most = limit if isinstance(limit, int) else int(length * limit)
            limits[index] = min(length, max(most, done + 1))
    total = (min if loop._combined_loader._mode == "min_size" else max)(limits)
    if total in (loop.max_batches, math.inf, 0):
        return
    loop.max_batches = loop._data_fetcher.length = total
    by_fraction = isinstance(trainer.val_check_interval, float)
    if by_fraction and trainer.val_check_batch not in (None, math.inf):
        trainer.val_check_batch = max(1, int(total * trainer.val_check_interval))


@_known_version()
def count_rows_in_floats(trainer: Any) -> None:
    """For a logged mean, Lightning averages the ranks' row counts as integers, which rounds those
    of unequal shards down: 33 rows on two ranks would be divided by 32."""
    for metric in trainer._results.values():
        if metric.is_tensor and metric.meta.is_mean_reduction:
            metric.cumulated_batch_size = metric.cumulated_batch_size.float()


@dataclasses.dataclass(frozen=True)
class Progress:
    """Where a run goes on: after so many batches of one of Lightning's epochs."""

    epoch: int
    batches: int = 0
    undone: int = 0  # Batches that were begun after those, and will be again.


@_known_version()
def record(checkpoint: dict[str, Any], progress: Progress) -> None:
    _rewrite(checkpoint["loops"]["fit_loop"], progress)


@_known_version()
def supply_states(
    checkpoint: dict[str, Any], states: Callable[[], list[Any]], replace: bool
) -> None:
    """Puts the training loaders' states in, where they are missing or are to be replaced."""
    loop = checkpoint["loops"]["fit_loop"]["state_dict"]
    if replace or "combined_loader" not in loop:
        loop["combined_loader"] = states()


def _rewrite(loop: dict[str, Any], progress: Progress) -> None:
    """Lightning resumes many forms of its counters inexactly. These two are exact: before an
    epoch, and between two of its batches."""
    epochs, batches = loop[_EPOCHS], loop[_BATCHES]
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation["current"] = dict.fromkeys(validation["current"], 0)  # It starts over, if at all.

    total = batches["total"]
    if total["completed"] < total["processed"] and not progress.undone:
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
    begun = progress.epoch + (progress.batches > 0)
    counts = {"ready": begun, "started": begun}
    counts |= {"processed": progress.epoch, "completed": progress.epoch}
    epochs.update(total=counts, current=dict(counts))
    batches.update(
        is_last_batch=batches["is_last_batch"] and progress.batches > 0 and not progress.undone,
        total=dict.fromkeys(total, total["ready"] - progress.undone),
        current=dict.fromkeys(batches["current"], progress.batches),
    )


@_known_version()
def mend_restored(trainer: Any, is_in_mid_epoch: bool) -> None:
    """Rewrites the counters that came from a checkpoint that `record` has not seen."""
    loop = trainer.fit_loop.state_dict()
    epochs, batches = loop[_EPOCHS]["current"], loop[_BATCHES]["current"]
    epoch, done = epochs["processed"], batches["processed"]
    undone = batches["ready"] - done
    if epochs["ready"] > epochs["started"]:
        progress = Progress(epoch)
    elif epochs["started"] <= epoch:
        progress = Progress(epoch - 1, done) if is_in_mid_epoch and epoch else Progress(epoch)
    elif not is_in_mid_epoch and batches["completed"] < done:
        progress = Progress(epoch + 1)
    else:
        progress = Progress(epoch, done, undone)
    _rewrite(loop, progress)
    trainer.fit_loop.load_state_dict(loop | {"state_dict": {}})
