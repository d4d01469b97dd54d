"""Feedrail reading any format into NumPy batches, under a memory limit."""

import time

import feedrail as fr
from benchmarks.harness.consume import consume


def ready():
    """Answers once the imports are done, those that a first batch brings in too."""
    fr.range(1).take_batch()


def _open(reader, folder, limit):
    return getattr(fr, reader)(folder).with_options(memory_limit=limit)


def epoch(reader, folder, limit):
    start = time.process_time()
    found = consume(_open(reader, folder, limit).shuffle().iter_batches(), verify=False)
    return found | {"cpu": time.process_time() - start}


def first_batch(reader, folder, limit):
    _open(reader, folder, limit).take_batch(256)
