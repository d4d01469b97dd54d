"""Feedrail on JPEGs in tar shards."""

from functools import cache

import feedrail as fr
from benchmarks.harness.consume import consume
from benchmarks.images.data import BATCH_SIZE, SHUFFLE_ROWS, SIZE


@cache
def _loader(folder, shuffled, memory_limit):
    ds = fr.read_webdataset(folder).decode_images("jpg", size=SIZE, mode="RGB")
    ds = ds.shuffle(window=SHUFFLE_ROWS) if shuffled else ds
    ds = ds.select_columns(["jpg", "cls"]).with_options(memory_limit=memory_limit)
    return ds.iter_torch_batches(batch_size=BATCH_SIZE)


def epoch(folder, shuffled, memory_limit=None, verify=False):
    batches = _loader(folder, shuffled, memory_limit)
    return consume(({k: v.numpy() for k, v in batch.items()} for batch in batches), verify)
