"""What the tests of process workers share."""

import os
import time

import psutil

import feedrail as fr


def on_workers(fn, blocks=2, **options):
    """`fn` over `blocks` blocks of one row."""
    options.setdefault("concurrency", blocks)
    rows = fr.range(blocks, override_num_blocks=blocks)
    return rows.map_batches(fn, compute="processes", **options)


def ask(question, blocks=2, **options):
    """What `question()` returns in each of `blocks` workers."""
    return column(on_workers(lambda _: {"answer": [question()]}, blocks, **options), "answer")


def column(dataset, name):
    return dataset.to_arrow()[name].to_pylist()


def pid_of_worker(batch):
    return {"id": batch["id"], "pid": [os.getpid()] * len(batch["id"])}


def first_time(marker):
    """True once, whichever process asks."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
