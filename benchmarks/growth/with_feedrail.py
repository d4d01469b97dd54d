"""Feedrail on many ranks, far into an epoch, and with a function that enlarges its rows."""

import itertools
import time
from pathlib import Path

import numpy as np

import feedrail as fr
from benchmarks.harness.consume import consume

BATCH_ROWS = 2**16


def ready():
    """Answers once the imports are done, those that a first batch brings in too."""
    fr.from_items([{"id": 0, "text": ""}]).map(lambda row: row).take_batch()


def _bytes_read():
    """As the kernel counts them, so that nothing is left out."""
    return int(Path("/proc/self/io").read_text().split("rchar:")[1].split()[0])


def schema(folder):
    before = _bytes_read()
    fr.read_json(folder).schema()
    return _bytes_read() - before


def share(folder, **sharding):
    before = _bytes_read()
    found = consume(fr.read_json(folder).shuffle().shard(**sharding).iter_batches(), verify=False)
    return found | {"bytes": _bytes_read() - before}


def _loader(rows, world):
    return fr.range(rows).shuffle().shard(3, world).iter_batches(batch_size=BATCH_ROWS, epoch=0)


def state_after(rows, world, delivered):
    """One rank's, once all ranks together have delivered at least so many rows."""
    with _loader(rows, world) as loader:
        batches = iter(loader)
        for _ in range(-(-delivered // world // BATCH_ROWS)):
            next(batches)
        return loader.state_dict()


def resume(rows, world, state):
    """The CPU seconds from the state to the first batch."""
    start = time.process_time()
    with _loader(rows, world) as loader:
        loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        return time.process_time() - start


def enlarge(limit, row_bytes):
    """Takes batches as fast as they come, then stalls, then takes more."""
    ds = fr.range(1_000_000).map(lambda row: {"data": np.full(row_bytes, row["id"] % 256, "u1")})
    batches = iter(ds.with_options(memory_limit=limit).iter_batches(batch_size=8))
    before = consume(itertools.islice(batches, 128), verify=False)
    time.sleep(2)
    return before["rows"] + consume(itertools.islice(batches, 128), verify=False)["rows"]
