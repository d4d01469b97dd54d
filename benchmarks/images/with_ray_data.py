"""Ray Data on JPEGs in tar shards. Its own decoder has no draft mode, so it gets the bytes."""

from functools import cache

import ray

import benchmarks.harness.ray_cluster  # noqa: F401  (starts the cluster)
from benchmarks.harness.consume import consume
from benchmarks.images.data import BATCH_SIZE, SHUFFLE_ROWS, decode_batch


@cache
def _dataset(folder, shuffled):
    data = ray.data.read_webdataset(folder, decoder=None, shuffle="files" if shuffled else None)
    return data.map_batches(decode_batch, batch_size=BATCH_SIZE)


def epoch(folder, shuffled, verify=False):
    batches = _dataset(folder, shuffled).iter_torch_batches(
        batch_size=BATCH_SIZE, local_shuffle_buffer_size=SHUFFLE_ROWS if shuffled else None
    )
    return consume(({k: v.numpy() for k, v in batch.items()} for batch in batches), verify)
