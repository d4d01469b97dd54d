"""tf.data reading TFRecords.

Every layout batches before it parses, so that one `parse_example` call takes a whole batch.
Which is fastest depends on the rows and the cores, so the workload times each:

- "interleaved" reads a file on each core and batches within the file, so that batches cross
  between threads, not records. A file's last batch is short, which only this peer is allowed.
- "serial" reads on one thread and parses on all, which wins where reading is cheap.
- "autotuned" is the performance guide's recipe. It is the slowest, and is there for reference.

The first two set parallelism by hand, which beats AUTOTUNE in the same layout, read 1 MiB at a
time, and keep each op on one thread, since batches already fill the cores. Parsing inside the
interleave, `parse_example_dataset`, other buffer sizes and higher malloc thresholds gain nothing
beyond the noise.
"""

import os
from functools import cache

import tensorflow as tf

from benchmarks.harness.consume import consume
from benchmarks.tfrecord.data import BATCH_SIZE, SHAPES

CORES = len(os.sched_getaffinity(0))
_open = []


@cache
def _dataset(shape, files, layout):
    shape, files = SHAPES[shape], list(files)
    spec = {
        name: tf.io.FixedLenFeature(each.shape, "string" if each.dtype == "bytes" else each.dtype)
        for name, each in shape.features.items()
    }

    def records(paths):
        return tf.data.TFRecordDataset(paths, shape.compression, buffer_size=2**20)

    def batched(paths):
        return records(paths).batch(BATCH_SIZE)

    options = tf.data.Options()
    options.deterministic = False
    names = tf.data.Dataset.from_tensor_slices(files)
    if layout == "autotuned":
        parallel = tf.data.AUTOTUNE
        data = names.interleave(records, num_parallel_calls=parallel).batch(BATCH_SIZE)
    else:
        parallel = CORES
        options.autotune.enabled = False
        options.threading.max_intra_op_parallelism = 1
        if layout == "serial":
            data = batched(files)
        else:
            data = names.interleave(batched, cycle_length=CORES, num_parallel_calls=CORES)
    data = data.map(lambda batch: tf.io.parse_example(batch, spec), num_parallel_calls=parallel)
    return data.prefetch(parallel).with_options(options)


def _batches(shape, files, layout):
    # This iterator gives views of the tensors, where Tensor.numpy() would copy them.
    return _dataset(shape, tuple(files), layout).as_numpy_iterator()


def read(shape, files, verify=False, layout="interleaved"):
    return consume(_batches(shape, files, layout), verify)


def first_batch(shape, files):
    _open.append(_batches(shape, files, "interleaved"))
    return len(next(_open[-1])["values"])


def remaining_batches():
    return consume(_open.pop(), verify=False)
