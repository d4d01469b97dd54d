"""What a process and its descendants hold, and whether that grows."""

import contextlib
import statistics
from typing import NamedTuple

import psutil

WARM_UP = 0.25  # of the samples


class Usage(NamedTuple):
    memory_mib: float  # proportional, so that shared pages count once
    threads: float
    descriptors: float
    processes: float


# The buffer pool alone keeps anything up to 32 MiB between runs, so memory needs some room.
TOLERATED_GROWTH = Usage(memory_mib=16, threads=0, descriptors=0, processes=0)


def _tree():
    root = psutil.Process()
    return [root, *root.children(recursive=True)]


def measure():
    each = []
    for process in _tree():
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info().pss / 2**20
            each.append((memory, process.num_threads(), process.num_fds(), 1))
    return Usage(*map(sum, zip(*each, strict=True)))


def cpu_seconds():
    """Includes the children that have ended."""
    total = 0.0
    for process in _tree():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def thirds(samples):
    """The median usage in each third of the samples that follow the warm-up."""
    warm = samples[int(len(samples) * WARM_UP) :]
    parts = (warm[len(warm) * i // 3 : len(warm) * (i + 1) // 3] for i in range(3))
    return [Usage(*map(statistics.median_low, zip(*part, strict=True))) for part in parts]


def growing(samples):
    """The names of the quantities that are not flat."""
    first, _, last = thirds(samples)
    changes = zip(Usage._fields, first, last, TOLERATED_GROWTH, strict=True)
    return [name for name, before, after, tolerated in changes if after - before > tolerated]
