"""Feedrail reading Zarr, with its defaults."""

import time
from functools import cache

import numpy as np

import feedrail as fr
from benchmarks.harness.consume import consume
from benchmarks.zarr.data import BATCH_SIZE, CHANNELS


@cache
def _loader(store, endpoint, batch_size):
    options = endpoint and {"anon": True, "endpoint_url": endpoint}
    data = fr.read_zarr(store, select=np.s_[:, 0:CHANNELS], storage_options=options)
    return data.shuffle(window="chunk").iter_batches(batch_size=batch_size)


def read(store, endpoint=None, batch_size=BATCH_SIZE, verify=False):
    return consume(_loader(store, endpoint, batch_size), verify)


def train(store, endpoint, step_time):
    """The share of the time after the first batch that the loop spends in its steps."""
    start = working = 0
    for _ in _loader(store, endpoint, BATCH_SIZE):
        begin = time.perf_counter()
        start = start or begin
        time.sleep(step_time)
        working += time.perf_counter() - begin
    return working / (time.perf_counter() - start)
