"""What the writer makes of columns, as the protobuf library and TensorFlow see it."""

import datetime
import gzip
import importlib.util
import json
import os
import subprocess
import sys
import zlib

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr
from formats.tfrecord.reference import example, parse, rows_of, unframe, write

DECOMPRESS = {None: bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}
TENSORS = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)

# Each column with the features that its two rows become.
COLUMNS = {
    "bool": (pa.array([True, False]), [1], [0]),
    "int8": (pa.array([-128, None], pa.int8()), [-128], None),
    "uint64": (pa.array([2**63 - 1, 0], pa.uint64()), [2**63 - 1], [0]),
    "half": (pa.array(np.array([0.5, -2], np.float16)), [0.5], [-2.0]),
    "double": (pa.array([0.25, None]), [0.25], None),
    "string": (pa.array(["é", ""]), ["é".encode()], [b""]),
    "binary": (pa.array([None, b"\xff" * 300], pa.large_binary()), None, [b"\xff" * 300]),
    "dictionary": (pa.array(["a", None]).dictionary_encode(), [b"a"], None),
    "date": (pa.array([datetime.date(1970, 1, 3), None]), [2], None),
    "time": (pa.array([5, -5], pa.timestamp("ms", "UTC")), [5], [-5]),
    "null": (pa.nulls(2), None, None),
    "list": (pa.array([[1, -1], []]), [1, -1], []),
    "words": (pa.array([None, ["a", "b"]]), None, [b"a", b"b"]),
    "pair": (pa.array([[1.5, 2.5], None], pa.list_(pa.float32(), 2)), [1.5, 2.5], None),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(TENSORS), [0, 1, 2, 3], [4, 5, 6, 7]),
    "steps": (pa.array([[[1], [], None], []]), [[1], [], None], []),
}
TABLE = pa.table({name: column[0] for name, column in COLUMNS.items()})

pytestmark = pytest.mark.usefixtures("backend")


def payloads_in(folder, compression=None):
    files = sorted(folder.glob("*.tfrecord*"))
    return unframe(b"".join(DECOMPRESS[compression](file.read_bytes()) for file in files))


@pytest.mark.parametrize("compression", DECOMPRESS)
def test_protobuf_reads_every_type_and_a_schema_restores_it(tmp_path, compression):
    fr.from_arrow(TABLE).write_tfrecords(tmp_path, compression=compression)
    assert [parse(payload) for payload in payloads_in(tmp_path, compression)] == [
        {name: column[row] for name, column in COLUMNS.items()} for row in (1, 2)
    ]
    assert fr.read_tfrecords(tmp_path, schema=TABLE.schema).to_arrow().equals(TABLE)


@pytest.mark.parametrize("seed", range(3))
def test_protobuf_reads_random_slices(tmp_path, seed):
    random = np.random.default_rng(seed)

    def integers():
        size = random.choice([0, 1, 5, 18, 300])
        values = random.integers(-(2**63), 2**63, size) >> random.integers(0, 64, size)
        return None if random.random() < 0.1 else values.tolist()

    rows = [
        {
            "ints": integers(),
            "floats": random.random(random.integers(40), np.float32).tolist(),
            "bytes": [random.bytes(random.integers(200)) for _ in range(random.integers(3))],
            "steps": [integers() for _ in range(random.integers(3))],
        }
        for _ in range(100)
    ]
    types = {"floats": pa.list_(pa.float32())}
    table = pa.Table.from_pylist(rows)
    table = table.cast(pa.schema([(f.name, types.get(f.name, f.type)) for f in table.schema]))
    fr.from_arrow(table.slice(13, 70)).write_tfrecords(tmp_path)
    assert [parse(payload) for payload in payloads_in(tmp_path)] == rows[13:83]


def test_no_file_has_more_than_the_rows_asked_for(tmp_path):
    fr.range(25).write_tfrecords(tmp_path, max_rows_per_file=10)
    assert [fr.read_tfrecords(file).count() for file in sorted(tmp_path.iterdir())] == [10, 10, 5]


def test_a_prefix_makes_a_list_of_scalars_a_feature_list(tmp_path):
    fr.from_arrow(pa.table({"feature_lists.x": [[1, None], None]})).write_tfrecords(tmp_path)
    assert [parse(payload) for payload in payloads_in(tmp_path)] == [{"x": [[1], None]}, {}]


def test_sequence_examples_survive_reading_and_writing(tmp_path):
    payloads = [example(id=[1], steps={"x": [[1], [2]]}), example(id=[2], steps={"x": [None]})]
    fr.read_tfrecords(write(tmp_path / "data", *payloads)).write_tfrecords(tmp_path / "out")
    assert list(map(parse, payloads_in(tmp_path / "out"))) == list(map(parse, payloads))


def test_raw_payloads_are_written_as_they_are(tmp_path):
    payloads = [b"", b"\xff" * 300_000, b"text"]
    fr.from_arrow(pa.table({"any": payloads})).write_tfrecords(tmp_path, raw=True)
    assert payloads_in(tmp_path) == payloads
    assert rows_of(fr.read_tfrecords(tmp_path, raw=True)) == [{"bytes": p} for p in payloads]


@pytest.mark.parametrize(
    ("column", "raw", "complaint"),
    [
        (pa.array([2**63], pa.uint64()), False, "'x' has a value of 2\\^63"),
        (pa.array([1.5, -1e39]), False, "'x' has a value beyond 3.4e38"),
        (pa.array([[[0.5], [1e300]]]), False, "'x' has a value beyond 3.4e38"),
        (pa.array([1e39]).dictionary_encode(), False, "'x' has a value beyond 3.4e38"),
        (pa.array([[1, None]]), False, "'x' has a null inside a list"),
        (pa.array([{"y": 1}]), False, "'x' has type struct"),
        (pa.array([[[[1]]]]), False, "'x' has type list.*can vary in length"),
        (pa.array([1]), True, "one binary column"),
        (pa.array([None], pa.binary()), True, "'x' has a null"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, column, raw, complaint):
    with pytest.raises(fr.DataError, match=complaint):
        fr.from_arrow(pa.table({"x": column})).write_tfrecords(tmp_path, raw=raw)


def written(column, folder):
    fr.from_arrow(pa.table({"x": column})).write_tfrecords(folder)
    return rows_of(fr.read_tfrecords(folder))


def test_floats_are_rounded_up_to_the_very_edge_of_float32(tmp_path):
    edge = 2.0**128 - 2.0**103
    values = [np.nextafter(edge, 0), 0.1, np.inf, -np.inf]
    assert written(values, tmp_path / "a") == [{"x": np.float32(each)} for each in values]
    with pytest.raises(fr.DataError, match="beyond"):
        written([edge], tmp_path / "b")


def test_a_value_below_a_null_is_no_error(tmp_path):
    column = pa.FixedSizeListArray.from_arrays(
        pa.array([1e39, 0.5]), 1, mask=pa.array([True, False])
    )
    assert written(column, tmp_path) == [{"x": None}, {"x": 0.5}]


def test_json_is_written_as_its_text(tmp_path):
    assert written(pa.array(['{"a": 3}'], pa.json_()), tmp_path) == [{"x": b'{"a": 3}'}]


def variable_tensors(values, shapes):
    """The last row is null. pyarrow makes this type only from a field's metadata."""
    storage = pa.array(
        [{"data": data, "shape": shape} for data, shape in zip(values, shapes, strict=True)]
        + [None],
        pa.struct({"data": pa.list_(pa.int8()), "shape": pa.list_(pa.int32(), len(shapes[0]))}),
    )
    marks = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": "{}",
    }
    schema = pa.ipc.read_schema(
        pa.schema([pa.field("x", storage.type, metadata=marks)]).serialize()
    )
    return pa.ExtensionArray.from_storage(schema.types[0], storage)


def test_tensors_of_varying_shape_keep_their_shapes(tmp_path):
    vectors = variable_tensors([[1], [2, 3]], [[1], [2]])
    assert written(vectors, tmp_path / "a") == [{"x": [1]}, {"x": [2, 3]}, {"x": None}]
    lists = pa.ListArray.from_arrays([0, 3], vectors)
    assert written(lists, tmp_path / "b") == [{"x": [[1], [2, 3], None]}]
    matrices = variable_tensors([[0], [1, 2], [1, 2, 3]], [[1, 1], [2, 1], [1, 3]])
    assert written(matrices.slice(1), tmp_path / "c") == [
        {"x": [1, 2], "x/shape": [2, 1]},
        {"x": [1, 2, 3], "x/shape": [1, 3]},
        {"x": None, "x/shape": None},
    ]
    with pytest.raises(fr.SchemaError, match="a feature has no shape"):
        written(pa.ListArray.from_arrays([0, 2], matrices), tmp_path / "d")


def test_an_unknown_compression_is_refused(tmp_path):
    with pytest.raises(ValueError, match="'gzip' or 'zlib'"):
        fr.range(1).write_tfrecords(tmp_path, compression="zstd")


READ_WITH_TENSORFLOW = """
import glob, json, sys
import tensorflow as tf

context = {
    "int8": tf.io.FixedLenFeature([], tf.int64, default_value=7),
    "half": tf.io.FixedLenFeature([], tf.float32),
    "tensor": tf.io.FixedLenFeature([2, 2], tf.int64),
    "list": tf.io.RaggedFeature(tf.int64),
    "words": tf.io.RaggedFeature(tf.string),
}
for name in ("", "gzip", "zlib"):
    files = sorted(glob.glob(f"{sys.argv[1]}/to-{name}/*.tfrecord*"))
    (batch,) = tf.data.TFRecordDataset(files, compression_type=name.upper()).batch(2)
    steps = tf.io.parse_sequence_example(batch, {}, {"steps": tf.io.RaggedFeature(tf.int64)})[1]
    found = tf.io.parse_example(batch, context) | steps
    as_list = lambda v: v.to_list() if hasattr(v, "to_list") else v.numpy().tolist()
    print(json.dumps({k: as_list(v) for k, v in found.items()}, default=bytes.decode))
"""


def test_tensorflow_reads_what_is_written(tmp_path):
    python = os.environ.get("FEEDRAIL_TENSORFLOW_PYTHON")
    if python is None and importlib.util.find_spec("tensorflow") is None:
        pytest.skip("needs TensorFlow, here or in the interpreter FEEDRAIL_TENSORFLOW_PYTHON")
    for name in ("", "gzip", "zlib"):
        fr.from_arrow(TABLE).write_tfrecords(tmp_path / f"to-{name}", compression=name or None)
    command = [python or sys.executable, "-c", READ_WITH_TENSORFLOW, tmp_path]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    expected = {
        "int8": [-128, 7],
        "half": [0.5, -2.0],
        "tensor": TENSORS.tolist(),
        "list": [[1, -1], []],
        "words": [[], ["a", "b"]],
        "steps": [[[1], [], []], []],
    }
    assert [json.loads(line) for line in output.splitlines()] == [expected] * 3
