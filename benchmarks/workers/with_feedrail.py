"""Feedrail's process workers. Nothing is preloaded: it finds the import of torch by itself."""

from functools import cache

import feedrail as fr
from benchmarks.workers.work import BATCH_SIZE, WORKERS, featurise, import_torch, records, total

_datasets = []


class Actor:
    def __call__(self, batch):
        return {"pid": [import_torch()]}


def start():
    blocks = fr.range(WORKERS, override_num_blocks=WORKERS)
    _datasets.append(blocks.map_batches(Actor, compute="processes", concurrency=WORKERS))
    return [int(row["pid"]) for row in _datasets[-1].take_all()]


def stop():
    _datasets.clear()


@cache
def _loaders():
    rows = fr.from_items(records())
    on_processes = rows.map(featurise, compute="processes", concurrency=2)
    return [
        each.iter_torch_batches(batch_size=BATCH_SIZE)
        for each in (on_processes, rows.map(featurise))
    ]


def epoch():
    return total(_loaders()[0])


def epoch_on_threads():
    loader = _loaders()[1]
    total(loader)
    return loader.stats().to_dict()["bottleneck"]
