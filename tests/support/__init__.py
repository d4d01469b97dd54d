"""What tests of several parts share."""

import subprocess
import sys
import textwrap
import time

import numpy as np


def ids(batches, column="id"):
    """Each batch's values of one column."""
    return [np.asarray(batch[column]).tolist() for batch in batches]


def flat(lists):
    return [item for items in lists for item in items]


def all_ids(dataset, column="id"):
    return flat(ids(dataset.iter_batches(epoch=0), column))


def eventually(condition, seconds=20):
    """Whether `condition()` comes true, with patience for a busy machine."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def settle():
    """A file gets no entry in the index in the clock's tick in which it was written."""
    time.sleep(0.02)


def script(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]


def run_script(source, *arguments, **options):
    """The output of a Python script, which must end cleanly and print no complaint."""
    done = subprocess.run(
        script(source, *arguments), capture_output=True, text=True, timeout=150, **options
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()
