"""Finds out whether Accelerate is calling, which it tells neither a dataset nor a loader."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._errors import UsageError

_MODULE = "accelerate.data_loader"
_PREPARING = "accelerate.accelerator", "_prepare_one"


def frames_of_accelerate() -> list[FrameType]:
    """The calls in its module of data loaders that lead to this one, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe() if _MODULE in sys.modules else None
    while frame is not None:
        if frame.f_globals.get("__name__") == _MODULE:
            frames.append(frame)
        frame = frame.f_back
    return frames


def is_skip_first_batches_asking() -> bool:
    return any(frame.f_code.co_name == "skip_first_batches" for frame in frames_of_accelerate())


def refuse_if_passed_over(loader: Any, asker: FrameType) -> None:
    """`accelerator.prepare` returns as it is whatever is not a DataLoader.

    It only asks for the object's class, so that is where an unsharded loader can object.
    """
    if (asker.f_globals.get("__name__"), asker.f_code.co_name) != _PREPARING:
        return
    if asker.f_locals["self"].num_processes > 1 and not loader._dataset._plan.is_sharded:
        raise UsageError(
            "accelerator.prepare does not shard this, so every process would get every row. Use "
            "feedrail.accelerate.prepare(accelerator, loader)."
        )


def no_attribute(owner: object, name: str) -> AttributeError:
    message = f"{type(owner).__name__!r} object has no attribute {name!r}"
    return AttributeError(message, name=name, obj=owner)


def attribute_for_skipping(loader: Any, name: str) -> Any:
    """What `skip_first_batches` builds a new DataLoader from.

    Others do not see these, since they would take the loader for a DataLoader.
    """
    if not is_skip_first_batches_asking():
        raise no_attribute(loader, name)
    from torch.utils.data import DataLoader, IterableDataset

    class Batches(IterableDataset[Any]):
        def __iter__(self) -> Iterator[Any]:
            yield from loader

        def __len__(self) -> int:
            return len(loader)

    return getattr(DataLoader(Batches(), batch_size=None, collate_fn=lambda batch: batch), name)
