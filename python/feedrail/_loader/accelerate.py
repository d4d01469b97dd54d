"""Finds out whether Accelerate is calling, which it tells neither a dataset nor a loader."""

import sys
from types import FrameType

_MODULE = "accelerate.data_loader"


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
