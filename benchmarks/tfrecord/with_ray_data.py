"""Ray Data reading and writing TFRecords."""

from functools import cache

import pyarrow as pa
import ray

import benchmarks.harness.ray_cluster  # noqa: F401  (starts the cluster)
from benchmarks.harness.consume import consume
from benchmarks.tfrecord.data import BATCH_SIZE, SHAPES

_state = {}


@cache
def _dataset(files):
    # `read_tfrecords` is Ray's one TFRecord path. It parses record by record in Python, and
    # verifies no checksums. No `override_num_blocks` beats its own choice.
    return ray.data.read_tfrecords(list(files))


def _batches(shape, files):
    data = _dataset(tuple(files))
    # Its NumPy format would give an object array of rows; Arrow's values reshape for free.
    for table in data.iter_batches(batch_size=BATCH_SIZE, batch_format="pyarrow"):
        yield {
            name: table[name].combine_chunks().flatten().to_numpy().reshape(-1, *feature.shape)
            for name, feature in SHAPES[shape].features.items()
        }


def read(shape, files, verify=False):
    return consume(_batches(shape, files), verify)


def first_batch(shape, files):
    _state["open"] = _batches(shape, files)
    return len(next(_state["open"])["values"])


def prepare_write(files):
    # A tensor column would be written as a serialised tensor, not as a list of int64.
    tables = []
    for file in range(files):
        values = SHAPES["integers"].rows(file)["values"]
        lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        tables.append(pa.table({"values": lists.cast(pa.list_(pa.int64()))}))
    _state["rows"] = ray.data.from_arrow(tables).materialize()


def write(folder):
    _state["rows"].write_tfrecords(folder)
