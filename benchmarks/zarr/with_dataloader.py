"""A torch DataLoader over zarr-python, a slice to a batch. It also writes the input."""

import os
from functools import cache

import numpy as np
import torch
import zarr
from zarr import codecs

from benchmarks.harness.checksum import combine, digest
from benchmarks.harness.consume import consume
from benchmarks.zarr.data import BATCH_SIZE, CHANNELS, CHUNKS, SHAPE, SHARDS, STEP, STEPS, step


def generate(folder):
    zstd = codecs.ZstdCodec(level=3)
    settings = {
        "zstd": {"compressors": zstd},
        "blosc": {"compressors": codecs.BloscCodec(cname="lz4", shuffle="shuffle")},
        "sharded": {"compressors": zstd, "shards": SHARDS},
    }
    arrays = [
        zarr.create_array(f"{folder}/{name}", shape=SHAPE, dtype="float32", chunks=CHUNKS, **own)
        for name, own in settings.items()
    ]
    digests = []
    for number in range(STEPS):
        values = step(number)
        digests.append(digest([{"data": values[:, :CHANNELS]}]))
        for array in arrays:
            array[number * STEP : (number + 1) * STEP] = values
    return combine(digests)


class Slices(torch.utils.data.Dataset):
    def __init__(self, store, endpoint, batch_size):
        self.store, self.endpoint, self.batch_size = store, endpoint, batch_size
        self.array = None  # opened in the worker, since s3fs does not survive a fork

    def __len__(self):
        return -(-SHAPE[0] // self.batch_size)

    def __getitem__(self, number):
        if self.array is None:
            options = self.endpoint and {"anon": True, "endpoint_url": self.endpoint}
            self.array = zarr.open_array(self.store, mode="r", storage_options=options)
        rows = self.array[number * self.batch_size : (number + 1) * self.batch_size, :CHANNELS]
        return torch.from_numpy(rows)


@cache
def _loader(store, endpoint, batch_size, in_process):
    workers = {"num_workers": len(os.sched_getaffinity(0)), "persistent_workers": True}
    workers["multiprocessing_context"] = "spawn"
    slices = Slices(store, endpoint, batch_size)
    settings = {} if in_process else workers
    return torch.utils.data.DataLoader(slices, batch_size=None, shuffle=True, **settings)


def read(store, endpoint=None, batch_size=BATCH_SIZE, verify=False, in_process=False):
    loader = _loader(store, endpoint, batch_size, in_process)
    return consume(({"data": np.asarray(batch)} for batch in loader), verify)
