"""Feedrail's CPU time for each batch: in all, on each thread that is alone at its job, and under
the busiest mutex."""

import ctypes
import itertools
import time
from collections import Counter
from pathlib import Path

import numpy as np

import feedrail as fr
from benchmarks.parquet.data import FEATURES, WINDOW
from benchmarks.zarr.data import CHANNELS

POOLS = ("feedrail-cpu", "feedrail-join")  # their threads grow in number with the cores
PLANS = {
    "tfrecord": fr.read_tfrecords,
    "tfrecord shuffled": lambda path: fr.read_tfrecords(path).shuffle(),
    "parquet": fr.read_parquet,
    "parquet shuffled": lambda path: (
        fr.read_parquet(path).shuffle(window=WINDOW).stack_columns(FEATURES, "X")
    ),
    "zarr": lambda path: fr.read_zarr(path, select=np.s_[:, 0:CHANNELS]).shuffle(window="chunk"),
}


def _single_threads():
    """Nanoseconds on a core so far, by thread, outside the pools."""
    times = Counter()
    for task in Path("/proc/self/task").iterdir():
        try:
            name = (task / "comm").read_text().strip()
            if name not in POOLS:
                times[name] += int((task / "schedstat").read_text().split()[0])
        except OSError:  # it has just ended
            continue
    return times


def _take(batches, count):
    for _ in itertools.islice(batches, count):
        pass


def measure(plan, path, batch_size, batches, threads, locks=False):
    """Microseconds for each of so many batches, after as many again."""
    data = PLANS[plan](path).with_options(threads=threads).repeat()
    with data.iter_batches(batch_size=batch_size) as loader:
        stream = iter(loader)
        _take(stream, batches)
        if locks:
            counter = ctypes.CDLL(None)
            counter.longest_held_nanos.restype = ctypes.c_int64
            counter.start_counting()
            _take(stream, batches)
            return {"lock": counter.longest_held_nanos() / batches / 1000}
        before, start, loop = _single_threads(), time.process_time_ns(), time.thread_time_ns()
        _take(stream, batches)
        nanos = {"all": time.process_time_ns() - start, "loop": time.thread_time_ns() - loop}
        others = _single_threads() - before
        nanos["thread"] = max((n for name, n in others.items() if "feedrail" in name), default=0)
    return {name: n / batches / 1000 for name, n in nanos.items()}
