"""`TFRecordWriter`: makes every input file, and is the peer for writing."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import tensorflow as tf

from benchmarks.harness.checksum import digest
from benchmarks.tfrecord.data import SHAPES

_LISTS = {"int64": "int64_list", "float32": "float_list", "object": "bytes_list"}
_state = {}


def _write(path, columns, compression=""):
    # Refilling one Example from Python lists is the fastest way through protobuf. Building
    # nested messages copies the values at each level, and NumPy scalars convert slowly.
    example = tf.train.Example()
    features = example.features.feature
    lists = [getattr(features[k], _LISTS[str(v.dtype)]).value for k, v in columns.items()]
    arrays = [column.reshape(len(column), -1) for column in columns.values()]
    with tf.io.TFRecordWriter(path, compression) as writer:
        for row in zip(*arrays, strict=True):
            for values, array in zip(lists, row, strict=True):
                del values[:]
                values.extend(array.tolist())
            writer.write(example.SerializeToString())


def _pool(processes):
    # Forking is safe because this process never starts TensorFlow's threads by running an op.
    return ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))


def _generate_file(shape, folder, file):
    columns = shape.rows(file)
    _write(shape.path(folder, file), columns, shape.compression)
    return digest([columns])


def generate(shape, folder, processes):
    """Writes a shape's files, and returns the digest of the rows that went into each."""
    with _pool(processes) as pool:
        task = partial(_generate_file, SHAPES[shape], folder)
        return list(pool.map(task, range(SHAPES[shape].files)))


def prepare_write(files, processes=1):
    _state["tables"] = [SHAPES["integers"].rows(file) for file in range(files)]
    _state["map"] = _pool(processes).map if processes > 1 else map


def _write_file(folder, file):
    _write(SHAPES["integers"].path(folder, file), _state["tables"][file])


def write(folder):
    list(_state["map"](partial(_write_file, folder), range(len(_state["tables"]))))
