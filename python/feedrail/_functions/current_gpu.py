"""Torch's current CUDA device, which the engine carries from a run's starter to the run's threads.

The engine calls `current` as a run starts, and `adopt` once on each thread that enters Python.
"""

import os
import sys

_started_in: int | None = None  # The process in which a loader has started CUDA.


def note_start() -> None:
    global _started_in
    _started_in = os.getpid()


def current() -> int:
    """Asking torch would initialise CUDA, and until that has happened every thread's is 0."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not hasattr(cuda, "current_device"):  # Another thread may be importing it.
        return 0
    is_in_use = cuda.is_initialized() or (_started_in == os.getpid() and cuda.is_available())
    return int(cuda.current_device()) if is_in_use else 0


def adopt(index: int) -> None:
    sys.modules["torch.cuda"].set_device(index)
