"""The tensor types of Ray and Hugging Face, whose shapes are in their metadata."""

import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import run_script

IMAGES = np.arange(60, dtype="uint8").reshape(5, 2, 2, 3)
BOXES = [np.arange(4 * count, dtype="float32").reshape(count, 4) for count in (2, 0, 1)]


@pytest.fixture
def ray_tensors():
    """Importing it registers Ray's types with Arrow."""
    from ray.data._internal.tensor_extensions import arrow

    return arrow


def put(path, values, **options):
    pq.write_table(pa.table({"x": values}), path, **options)
    return path


def marked(path, rows, kind, name, settings):
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": settings}
    pq.write_table(pa.table([rows], pa.schema([pa.field("x", kind, metadata=metadata)])), path)
    return path


def as_lists(column):
    """Each tensor as nested lists, by Arrow's specification of its type."""
    shape = getattr(column.type, "shape", None)
    assert column.type.extension_name.startswith("arrow.")
    return [
        None
        if row is None
        else (np.reshape(row, shape) if shape else np.reshape(row["data"], row["shape"])).tolist()
        for row in column.to_pylist()
    ]


def read(path, **options):
    return fr.read_parquet(path, **options).to_arrow()["x"].combine_chunks()


@pytest.mark.parametrize("kind", ["ArrowTensorType", "ArrowTensorTypeV2"])
def test_rays_fixed_tensors_keep_their_shape_and_nulls(tmp_path, ray_tensors, kind):
    rows = [None, *IMAGES[:2].tolist(), None, *IMAGES[2:].tolist()]
    kind = getattr(ray_tensors, kind)((2, 2, 3), pa.uint8())
    storage = pa.array([row and np.ravel(row) for row in rows], kind.storage_type)
    path = put(tmp_path / "a.parquet", pa.ExtensionArray.from_storage(kind, storage))
    assert read(path).type == pa.fixed_shape_tensor(pa.uint8(), (2, 2, 3))
    assert as_lists(read(path, override_num_blocks=3)) == rows


@pytest.mark.parametrize("dtype", ["bool", "float16", "int64", "str"])
def test_a_batch_of_rays_tensors_is_the_array_that_it_was_given(tmp_path, ray_tensors, dtype):
    values = (IMAGES % 3).astype(dtype)
    path = put(tmp_path / "a.parquet", ray_tensors.ArrowTensorArray.from_numpy(values))
    assert fr.read_parquet(path).take_batch(5)["x"].tolist() == values.tolist()


def test_rays_files_of_fixed_and_varying_shapes_are_one_column(tmp_path, ray_tensors, backend):
    varying = ray_tensors.ArrowVariableShapedTensorArray.from_numpy(BOXES)
    put(tmp_path / "a.parquet", varying.take([0, 1, None, 2]))
    expected = [BOXES[0].tolist(), [], None, BOXES[2].tolist()]
    assert as_lists(read(tmp_path)) == expected
    put(tmp_path / "b.parquet", ray_tensors.ArrowTensorArray.from_numpy(BOXES[0][None]))
    assert as_lists(read(tmp_path)) == [*expected, BOXES[0].tolist()]


def test_rays_files_of_different_ranks_keep_their_shapes(tmp_path, ray_tensors):
    put(tmp_path / "a.parquet", ray_tensors.ArrowTensorArray.from_numpy(IMAGES[:1]))
    put(tmp_path / "b.parquet", ray_tensors.ArrowTensorArray.from_numpy(IMAGES[0]))
    assert [row["shape"] for row in read(tmp_path).to_pylist()] == [[2, 2, 3], [2, 3], [2, 3]]


def test_rays_varying_tensors_of_strings_are_text(tmp_path, ray_tensors):
    rows = [np.array([["a", "漢字"]]), np.array([["bc"], [""], ["d"]])]
    put(tmp_path / "a.parquet", ray_tensors.ArrowVariableShapedTensorArray.from_numpy(rows))
    expected = [{"data": row.ravel().tolist(), "shape": list(row.shape)} for row in rows]
    assert read(tmp_path).to_pylist() == expected


def test_tensors_within_lists_and_structs(tmp_path, ray_tensors):
    images = ray_tensors.ArrowTensorArray.from_numpy(IMAGES)
    lists = pa.ListArray.from_arrays([0, 2, 2, 5], images)
    path = put(tmp_path / "a.parquet", pa.StructArray.from_arrays([lists], ["views"]))
    found = read(path).field("views")
    assert found.value_lengths().to_pylist() == [2, 0, 3]
    assert as_lists(found.flatten()) == IMAGES.tolist()


@pytest.mark.parametrize("rank", [2, 3, 4, 5])
@pytest.mark.parametrize("first", [3, None])
def test_hugging_faces_arrays_keep_their_shape(tmp_path, rank, first):
    shape = (2, 1, 3, 2)[: rank - 1]
    sizes = [first or count for count in (1, 0, 2)]
    rows = [np.arange(n * np.prod(shape)).reshape(n, *shape).tolist() for n in sizes]
    rows.insert(1, None)
    lists = pa.array(rows).type
    name = f"datasets.features.features.Array{rank}DExtensionType"
    path = marked(tmp_path / "a.parquet", rows, lists, name, json.dumps([[first, *shape], "int64"]))
    assert ("fixed" in read(path).type.extension_name) == (first is not None)
    assert as_lists(read(path, override_num_blocks=2)) == rows
    assert read(path, schema=pa.schema({"x": lists})).to_pylist() == rows


def test_what_datasets_writes_is_read_beside_its_registered_types(tmp_path):
    source = """
        import sys, datasets, feedrail as fr
        datasets.disable_progress_bars()
        features = datasets.Features({"x": datasets.Array3D((1, 2, 3), "uint8")})
        rows = {"x": [[[[1, 2, 3], [4, 5, 6]]]]}
        datasets.Dataset.from_dict(rows, features).to_parquet(sys.argv[1])
        print(fr.read_parquet(sys.argv[1]).take_batch(1)["x"].tolist() == rows["x"])
    """
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    assert run_script(source, tmp_path / "a.parquet", env=offline) == "True"


def test_the_type_is_the_same_where_neither_package_is_imported(tmp_path, ray_tensors):
    path = put(tmp_path / "a.parquet", ray_tensors.ArrowTensorArray.from_numpy(IMAGES))
    source = """
        import sys, feedrail as fr
        print(fr.read_parquet(sys.argv[1]).take_batch(5)["x"].shape, "ray" in sys.modules)
    """
    assert run_script(source, path) == "(5, 2, 2, 3) False"


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("shape", [(2, 3), (1, 300, 1, 2), (70_000,)])
def test_shapes_that_ray_once_pickled_are_read(tmp_path, protocol, shape):
    values = np.arange(np.prod(shape))
    name, settings = "ray.data.arrow_tensor_v2", pickle.dumps(shape, protocol)
    path = marked(tmp_path / "a.parquet", [values], pa.large_list(pa.int64()), name, settings)
    assert as_lists(read(path)) == [values.reshape(shape).tolist()]


def test_nothing_is_unpickled(tmp_path, ray_tensors, monkeypatch):
    import ray.data._internal.object_extensions.arrow  # noqa: F401

    class Marks:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    monkeypatch.setattr(ray_tensors, "_AUTOLOAD_CLOUDPICKLE_TENSOR_METADATA", True)
    path, content = tmp_path / "a.parquet", pickle.dumps(Marks())
    marked(path, [[1]], pa.large_list(pa.int8()), "ray.data.arrow_tensor_v2", content)
    with pytest.raises(fr.DataError, match="arrow_tensor_v2 of 'x' is malformed"):
        read(path)
    marked(path, [content], pa.large_binary(), "ray.data.arrow_pickled_object", "")
    assert fr.read_parquet(path).take_all() == [{"x": content}]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "settings", "rows"),
    [
        ("ray.data.arrow_tensor", [2, 2], [[1, 2, 3], [4, 5, 6, 7, 8]]),
        ("ray.data.arrow_variable_shaped_tensor", 2, [{"data": [1, 2, 3], "shape": [2, 2]}]),
        ("ray.data.arrow_variable_shaped_tensor", 2, [{"data": [1, 2], "shape": [2]}]),
        ("datasets.features.features.Array2DExtensionType", [[2, 2], ""], [[[1], [2, 3, 4]]]),
    ],
)
def test_a_row_that_does_not_have_its_shape_is_an_error(tmp_path, name, settings, rows):
    path = marked(tmp_path / "a.parquet", rows, pa.array(rows).type, name, json.dumps(settings))
    with pytest.raises(fr.DataError, match=r"a\.parquet, row group 0, column 'x'.*shape"):
        read(path)
