"""Feedrail reading and writing TFRecords, with its defaults: not even the schema is given."""

import time
from functools import cache

import numpy as np

import feedrail as fr
from benchmarks.harness.checksum import digest
from benchmarks.harness.consume import consume
from benchmarks.tfrecord.data import BATCH_SIZE, SHAPES

_state = {}


@cache
def _dataset(files, shuffle):
    data = fr.read_tfrecords(list(files))
    return data.shuffle(seed=7) if shuffle else data


@cache
def _loader(files, shuffle):
    return _dataset(files, shuffle).iter_batches(batch_size=BATCH_SIZE)


def read(shape, files, verify=False, shuffle=False):
    return consume(_loader(tuple(files), shuffle), verify)


def first_batch(shape, files):
    _state["open"] = iter(_loader(tuple(files), False))
    return len(next(_state["open"])["values"])


def remaining_batches():
    return consume(_state.pop("open"), verify=False)


def prepare_write(files):
    values = np.concatenate([SHAPES["integers"].rows(file)["values"] for file in range(files)])
    _state["rows"] = fr.from_numpy({"values": values})


def write(folder):
    _state["rows"].write_tfrecords(folder)


def _shuffled_loader(files):
    return _dataset(tuple(files), True).iter_batches(batch_size=BATCH_SIZE, epoch=0)


def checkpoint(files, batches):
    """The state after `batches` batches of a shuffled epoch, and the digest of the next."""
    with _shuffled_loader(files) as loader:
        epoch = iter(loader)
        for _ in range(batches):
            next(epoch)
        state = loader.state_dict()
        return state, digest([next(epoch)])


def resume(files, state):
    """Seconds from loading `state` to the first batch, and that batch's digest."""
    with _shuffled_loader(files) as loader:
        start = time.perf_counter()
        loader.load_state_dict(state)
        epoch = iter(loader)
        batch = next(epoch)
        return time.perf_counter() - start, digest([batch])
