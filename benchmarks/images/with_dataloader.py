"""The webdataset library in a DataLoader, whose workers persist and make whole batches."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
import webdataset as wds
from torch.utils.data import DataLoader

from benchmarks.harness.consume import consume
from benchmarks.images.data import BATCH_SIZE, SHUFFLE_ROWS, SIZE, decode


def _batch(samples):
    # Straight into the shared memory that carries it to the loop, as torch's own collation does.
    images = torch.empty((len(samples), *SIZE, 3), dtype=torch.uint8).share_memory_()
    for row, sample in zip(images.numpy(), samples, strict=True):
        row[...] = decode(sample["jpg"])
    return {"jpg": images, "cls": torch.from_numpy(np.array([int(s["cls"]) for s in samples]))}


@cache
def _loader(folder, shuffled, workers):
    shards = sorted(map(str, Path(folder).glob("*.tar")))
    data = wds.WebDataset(shards, shardshuffle=len(shards) if shuffled else False)
    if shuffled:  # the encoded samples, with as many rows in all the buffers as Feedrail has
        data = data.shuffle(SHUFFLE_ROWS // workers)
    data = data.batched(BATCH_SIZE, collation_fn=_batch)
    return DataLoader(data, batch_size=None, num_workers=workers, persistent_workers=True)


def epoch(folder, shuffled, workers, verify=False):
    batches = _loader(folder, shuffled, workers)
    return consume(({k: v.numpy() for k, v in batch.items()} for batch in batches), verify)
