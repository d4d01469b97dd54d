"""What `accelerator.prepare` and the stock Trainer do to a DataLoader over `to_torch`."""

import dataclasses
from typing import Any

from .._errors import UsageError
from .._loader import Loader
from .._loader.accelerate import frames_of_accelerate

REMEDY = (
    "Use feedrail.accelerate.prepare(accelerator, ds.iter_torch_batches(...)), or give the dataset "
    "to feedrail.transformers.Trainer."
)


@dataclasses.dataclass(frozen=True)
class Wrapper:
    is_starting_a_pass: bool
    dispatches: bool  # The main process reads for all, and sends each an equal slice.


def calling_wrapper(loader: Loader) -> Wrapper | None:
    """The prepared DataLoader that is calling. Raises if it would lose rows or mistake them."""
    frames = frames_of_accelerate()
    callers = {
        type(caller).__name__: caller
        for f in frames
        if (caller := f.f_locals.get("self")) is not None
    }
    if "IterableDatasetShard" in callers:
        _refuse("with dispatch_batches=False, Accelerate takes each batch for one row")
    wrapper = callers.get("DataLoaderDispatcher", callers.get("DataLoaderShard"))
    if wrapper is None:
        return None
    if wrapper.batch_size is not None and _only_stacks(wrapper.collate_fn):
        _refuse("they would be collated again, as if each were one row")
    dispatches = "DataLoaderDispatcher" in callers and wrapper.state.num_processes > 1
    if dispatches:
        _check_dispatching(loader, wrapper)
    return Wrapper(any(frame.f_code.co_name == "__iter__" for frame in frames), dispatches)


def _only_stacks(collate: Any) -> bool:
    collate = getattr(collate, "data_collator", collate)  # The Trainer wraps it.
    return str(getattr(collate, "__module__", "")).startswith(("torch.", "transformers."))


def _check_dispatching(loader: Loader, wrapper: Any) -> None:
    plan, batch_size = loader._dataset._plan, loader._batching.batch_size
    processes = wrapper.state.num_processes
    if plan.is_bucketed or batch_size is None or (wrapper.split_batches and batch_size % processes):
        _refuse("Accelerate cuts them into equal slices, and drops the rows that are left over")
    is_fixed = plan.given_rank is not None and plan.given_rank[1] > 1
    if is_fixed or plan.has_count_per_rank:
        _refuse("Accelerate reads only the main process's, which hold the rows of one rank")


def _refuse(cause: str) -> None:
    raise UsageError(f"to_torch() gives whole batches, but {cause}. {REMEDY}")
