"""The objects of the S3 workload, and what every contender does with them."""

import ctypes
import time
import zlib
from typing import NamedTuple

BATCH_SIZE = 256
STEPS = 12
STEP_S = 0.2


class Objects(NamedTuple):
    title: str
    size: int
    count: int


FOLDERS = {
    "large": Objects("1 MiB", 1 << 20, 2048),
    "small": Objects("64 KiB", 64 << 10, STEPS * BATCH_SIZE),
}


def checksum(objects):
    """The same for the same objects in any order. Each must have the buffer protocol."""
    return sum(map(zlib.crc32, objects))


def measure(read, verify, step=None):
    """Calls `read(consume)`, which hands every batch to `consume`, and runs `step` after each.

    Returns the CPU seconds of the process, the number of objects and, if `verify`, their checksum.
    """
    rows, checksums = [], []  # appended to, since several threads may call `consume`

    def consume(batch):
        rows.append(len(batch))
        if verify:
            checksums.append(checksum(batch))
        if step:
            STEP_KINDS[step]()

    start = time.process_time()
    read(consume)
    return {"cpu": time.process_time() - start, "rows": sum(rows), "checksum": sum(checksums)}


def _native_step():
    ctypes.PyDLL(None).usleep(round(STEP_S * 1e6))  # unlike CDLL, PyDLL keeps the GIL


def _python_step():
    # On the thread's own clock, so that time lost to other threads makes the step longer.
    end = time.thread_time() + STEP_S
    while time.thread_time() < end:
        for _ in range(1000):
            pass


STEP_KINDS = {"native": _native_step, "Python": _python_step}
