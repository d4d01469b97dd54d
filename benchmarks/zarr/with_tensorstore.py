"""TensorStore, reading whole steps of the chunk grid in random order, several ahead.

It leaves the rows of a step in order, which is less work than the others do.
"""

from collections import deque
from functools import cache

import numpy as np
import tensorstore

from benchmarks.harness.consume import consume
from benchmarks.zarr.data import CHANNELS, STEP, STEPS

_rng = np.random.default_rng(0)


@cache
def _array(store, endpoint):
    kvstore = f"file://{store}/"
    if endpoint:
        bucket, _, path = store.removeprefix("s3://").partition("/")
        kvstore = {"driver": "s3", "bucket": bucket, "path": f"{path}/", "endpoint": endpoint}
        kvstore |= {"aws_region": "us-east-1", "aws_credentials": {"type": "anonymous"}}
    return tensorstore.open({"driver": "zarr3", "kvstore": kvstore}, read=True).result()


def _batches(array, ahead):
    pending = deque()
    for step in _rng.permutation(STEPS).tolist():
        pending.append(array[step * STEP : (step + 1) * STEP, :CHANNELS].read())
        if len(pending) > ahead:
            yield {"data": pending.popleft().result()}
    while pending:
        yield {"data": pending.popleft().result()}


def read(store, endpoint=None, verify=False, ahead=4):
    return consume(_batches(_array(store, endpoint), ahead), verify)
