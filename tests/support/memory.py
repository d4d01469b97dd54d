"""Measures the memory that a dataset takes while its loop stands still, in a process of its own."""

import textwrap

from support import run_script

# What a process may grow by beyond its memory limit, in MiB.
SLACK = 64

_SCRIPT = """
import os, sys, threading, time, warnings
import numpy as np
import pyarrow as pa
import feedrail as fr

warnings.simplefilter("ignore")
fr.from_items([{{"a": 1}}]).map(lambda row: row).take_all()

{source}

def _measure():
    def resident():
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

    def report():
        os.write(1, b"%d\\n" % (peak - before))
        os._exit(0)

    def watch():
        nonlocal peak
        while peak - before <= {limit} + 512:
            peak = max(peak, resident())
            time.sleep(0.002)
        report()

    before = peak = resident()
    threading.Thread(target=watch, daemon=True).start()
    limited = dataset.with_options(memory_limit={limit} << 20, threads={threads})
    batches = iter(limited.iter_batches(batch_size={batch_size}))
    for _ in range({batches}):
        next(batches)

    # The engine has gone as far ahead as it will once the process is idle.
    deadline, busy = time.monotonic() + 30, 1
    while busy > 0.04 and time.monotonic() < deadline:
        began, size = time.process_time(), peak
        time.sleep(0.4)
        busy = time.process_time() - began + peak - size
    report()

_measure()
"""


def growth_when_stalled(source, *arguments, limit=64, threads=2, batch_size=1, batches=1):
    """The most MiB that a process grows by if its loop takes some batches and then no more.

    `source` is code that sets `dataset`. It has `fr`, `np`, `pa` and `sys`, with `arguments` in
    `sys.argv[1:]`, and what it allocates itself does not count. `limit` is in MiB. A process that
    runs far past it is ended there.
    """
    options = {"limit": limit, "threads": threads, "batch_size": batch_size, "batches": batches}
    return int(run_script(_SCRIPT.format(source=textwrap.dedent(source), **options), *arguments))


def assert_bounded(source, *arguments, limit=64, **options):
    """That the growth is within the limit and the slack. See `growth_when_stalled`."""
    growth = growth_when_stalled(source, *arguments, limit=limit, **options)
    assert growth <= limit + SLACK, f"grew by {growth} MiB under a limit of {limit} MiB"
