"""Tensors that `write_json` nested read back as the tensors that they were."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 2, 2), (2, 0, 3), (3,), ()])
def test_a_tensor_reads_back_in_any_order_of_axes(shape, tmp_path):
    size = int(np.prod(shape))
    stored = pa.array([list(range(size)), None], pa.list_(pa.int64(), size))
    for axes in itertools.permutations(range(len(shape))):
        kind = pa.fixed_shape_tensor(pa.int64(), shape, permutation=list(axes) or None)
        table = pa.table({"x": pa.ExtensionArray.from_storage(kind, stored)})
        fr.from_arrow(table).write_json(tmp_path, mode="overwrite")
        assert fr.read_json(tmp_path, schema=table.schema).to_arrow().equals(table)


def test_tensors_of_varying_shape_read_back(tmp_path, save):
    arrays = [np.arange(6).reshape(2, 3), None, np.arange(4).reshape(4, 1), np.zeros((2, 0), int)]
    ds = fr.from_items([{"x": array} for array in arrays])
    ds.write_json(tmp_path / "out")
    rows = fr.read_json(tmp_path / "out", schema=ds.schema()).take_all()
    for row, array in zip(rows, arrays, strict=True):
        np.testing.assert_array_equal(row["x"], array, strict=True)
    for value in ["[1, 2]", "[[1], [2, 3]]", "[[[1]]]", "[[1], 2]"]:
        with pytest.raises(fr.SchemaError, match="another shape"):
            fr.read_json(save(f'{{"x": {value}}}'), schema=ds.schema()).to_arrow()
