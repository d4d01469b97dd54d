import collections
import dataclasses
import datetime
import decimal
import subprocess
import sys
import threading
import types

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.testing import assert_close

import feedrail as fr


def batches(columns, **options):
    return list(fr.from_arrow(pa.table(columns)).iter_torch_batches(**options))


def only(column, **options):
    (batch,) = batches({"x": column}, **options)
    return batch["x"]


def test_importing_feedrail_leaves_torch_alone_and_its_absence_is_explained():
    code = (
        "import sys, feedrail\n"
        "list(feedrail.range(3).iter_batches())\n"
        "assert not {'torch', 'lightning'} & set(sys.modules)\n"
        "sys.modules['torch'] = None\n"
        "feedrail.range(3).iter_torch_batches()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: iter_torch_batches needs PyTorch" in done.stderr


@pytest.mark.parametrize(
    "kind", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_numbers_keep_their_type_and_shape(kind, shape):
    array = np.random.default_rng(0).integers(0, 3, (10, *shape)).astype(kind)
    found = list(fr.from_numpy(array).iter_torch_batches(batch_size=4))
    for batch, expected in zip(found, torch.from_numpy(array).split(4), strict=True):
        assert_close(batch["data"], expected)


@pytest.mark.parametrize("options", [{}, {"dtypes": torch.int64, "pad_value": 0}])
def test_tensors_are_views_of_the_block(options):
    table = pa.table({"a": np.arange(8), "lists": [[i, i] for i in range(8)]})
    first, second = fr.from_arrow([table]).iter_torch_batches(batch_size=4, **options)
    for name in first:
        assert second[name].data_ptr() == first[name].data_ptr() + first[name].nbytes


@pytest.mark.filterwarnings("error")
def test_writing_to_a_tensor_changes_no_source_and_no_later_epoch():
    table = pa.table({"a": np.arange(6), "lists": [[i, i] for i in range(6)]})
    loader = fr.from_arrow(table).iter_torch_batches(batch_size=2)
    for _ in range(2):
        for number, batch in enumerate(loader):
            assert (
                batch["a"].tolist() == batch["lists"][:, 0].tolist() == [2 * number, 2 * number + 1]
            )
            batch["a"].zero_()
            batch["lists"].zero_()
    assert table["a"].to_pylist() == list(range(6))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.uint16])
def test_one_dtype_is_for_all_tensors(dtype):
    columns = {"a": [1, 2], "b": [True, False], "c": [[1], [2, 3]], "s": ["x", "y"]}
    (batch,) = batches(columns, dtypes=dtype, pad_value=7)
    assert batch.pop("s") == ["x", "y"]
    expected = {"a": [1, 2], "b": [1, 0], "c": [[1, 7], [2, 3]]}
    assert_close(batch, {name: torch.tensor(x, dtype=dtype) for name, x in expected.items()})


def test_a_dict_of_dtypes_leaves_the_other_columns():
    (batch,) = batches({"a": [1], "b": [2**60 + 1]}, dtypes={"a": torch.float32})
    assert_close(batch, {"a": torch.tensor([1.0]), "b": torch.tensor([2**60 + 1])})


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", None, "é"]),
        pa.array([b"a", None, b"\0"], pa.large_binary()),
        pa.array([b"ab", b"cd"], pa.binary(2)),
        pa.array(["a", "b", "a"]).dictionary_encode(),
        pa.array([["a"], [], None, ["b", "c"]]),
        pa.array([["a", "b"]], pa.list_(pa.string(), 2)),
        pa.nulls(2),
    ],
    ids=lambda column: str(column.type),
)
def test_strings_and_bytes_stay_lists(column):
    assert only(column, pad_value=0) == column.to_pylist()


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list])
@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_padding_agrees_with_pad_sequence(kind, batch_size):
    rng = np.random.default_rng(1)
    rows = [rng.integers(99, size=size, dtype="i4") for size in rng.integers(9, size=40)]
    found = batches({"x": pa.array(rows, kind(pa.int32()))}, batch_size=batch_size, pad_value=-1)
    for start, batch in zip(range(0, 40, batch_size), found, strict=True):
        tensors = [torch.from_numpy(row) for row in rows[start : start + batch_size]]
        assert_close(batch["x"], pad_sequence(tensors, batch_first=True, padding_value=-1))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([[1], None, []]), [[1], [0], [0]]),
        (pa.array([[True], [True, True]]), [[True, False], [True, True]]),
        (pa.array([[[1], [2, 3]], [[4]]]), [[[1, 0], [2, 3]], [[4, 0], [0, 0]]]),
        (
            pa.array([[[1, 2]], []], pa.list_(pa.list_(pa.int64(), 2))),
            [[[1, 2]], [[0, 0]]],
        ),
        (pa.array([[[1], [2, 3]]], pa.list_(pa.list_(pa.int64()), 2)), [[[1, 0], [2, 3]]]),
        (pa.array([5, 6, 5]).dictionary_encode(), [5, 6, 5]),
    ],
)
def test_nested_and_null_lists_are_padded_along_every_axis(column, expected):
    assert_close(only(column, pad_value=0), torch.tensor(expected))


def test_images_of_different_sizes_are_padded():
    images = [np.ones((1, 2), "u1"), None, np.full((2, 1), 2, "u1")]
    ds = fr.range(3, override_num_blocks=1).map_batches(lambda _: {"x": images})
    (batch,) = ds.iter_torch_batches(pad_value=9)
    expected = [[[1, 1], [9, 9]], [[9, 9], [9, 9]], [[2, 9], [2, 9]]]
    assert_close(batch["x"], torch.tensor(expected, dtype=torch.uint8))
    singles = [batch["x"] for batch in ds.iter_torch_batches(batch_size=1, pad_value=9)]
    assert [(x.shape, x.dtype) for x in singles] == [
        (shape, torch.uint8) for shape in [(1, 1, 2), (1, 0, 0), (1, 2, 1)]
    ]


def test_pad_to_fixes_the_width_of_ragged_columns_and_of_named_ones():
    columns = {"a": [[1], [2]], "b": [[0.5], []], "c": pa.array([[1], [2]], pa.list_(pa.int8(), 1))}
    (batch,) = batches(columns, pad_value=0, pad_to=3)
    assert [tensor.shape[1] for tensor in batch.values()] == [3, 3, 1]
    (batch,) = batches(columns, pad_value={"b": 9.5, "c": -1}, pad_to={"c": 2})
    assert [x.tolist() for x in batch.values()] == [[[1], [2]], [[0.5], [9.5]], [[1, -1], [2, -1]]]


def test_the_pad_value_needs_to_fit_only_the_final_type():
    column = pa.array([[1], []], pa.list_(pa.uint8()))
    assert only(column, pad_value=-100, dtypes=torch.int64).tolist() == [[1], [-100]]
    for value in (-100, 0.5, float("nan")):
        with pytest.raises(ValueError, match="does not fit column 'x', which is uint8"):
            only(column, pad_value=value)


def test_null_floats_are_nan_and_batches_before_a_null_integer_arrive():
    assert only([1.0, None]).isnan().tolist() == [False, True]
    loader = iter(fr.from_arrow(pa.table({"x": [1, None]})).iter_torch_batches(batch_size=1))
    assert next(loader)["x"].tolist() == [1]
    with pytest.raises(fr.SchemaError, match="column 'x' has nulls.*fill_null"):
        next(loader)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ([[1], [2, 3]], {}, r"different lengths \(1 to 2\).*pad_value"),
        ([[1], None], {}, "null rows.*pad_value"),
        ([[1, None]], {"pad_value": 0}, "fill_null"),
        ([True, None], {"dtypes": torch.float32}, "fill_null"),
        ([[1, 2, 3]], {"pad_value": 0, "pad_to": 2}, "length 3, but pad_to is 2"),
        ([1], {"pad_value": 0, "pad_to": {"x": 2}}, "holds no lists"),
        ([datetime.datetime(2020, 1, 1)], {}, "torch has no type.*cast"),
        ([decimal.Decimal(1)], {}, "decimal.*torch has no type"),
        ([{"a": 1}], {}, "struct.*drop_columns"),
        ([[], []], {}, "no type.*cast"),
        (["a"], {"dtypes": {"x": torch.int64}}, "stays a list"),
        ([1], {"dtypes": {"y": torch.int64}}, "dtypes names the column 'y'"),
    ],
)
def test_a_column_that_makes_no_tensor_is_named_with_a_remedy(column, options, message):
    with pytest.raises(fr.SchemaError, match=message) as raised:
        only(column, **options)
    assert "'x'" in str(raised.value)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtypes": "float32"}, TypeError, "torch.dtype"),
        ({"pad_value": "0"}, TypeError, "number"),
        ({"pad_to": 3}, ValueError, "needs a pad_value"),
        ({"pad_to": 0, "pad_value": 0}, ValueError, "at least 1"),
        ({"device": "gpu"}, ValueError, "'auto' or a torch device"),
        ({"device": "cuda:99"}, ValueError, "CUDA devices"),
        ({"batch_format": "pandas"}, ValueError, "collate_fn"),
        ({"collate_fn": 3}, TypeError, "callable"),
        ({"prefetch_blocks": 3}, TypeError, "prefetch_batches"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, error, message):
    for method in (fr.range(3).iter_torch_batches, fr.range(3).to_torch):
        with pytest.raises(error, match=message):
            method(**options)


def test_collate_fn_gets_the_plain_batch_and_its_arrays_become_tensors():
    pair = collections.namedtuple("pair", "x rest")

    def collate(batch):
        assert isinstance(batch["id"], np.ndarray)
        return pair(batch["id"][::-1], {"t": torch.ones(1), "n": 3, "s": ["a"]})

    (batch,) = fr.range(2).iter_torch_batches(collate_fn=collate, dtypes=torch.float64)
    assert_close(batch.x, torch.tensor([1, 0], dtype=torch.float64))
    assert batch.rest["t"].dtype == torch.float64
    assert (batch.rest["n"], batch.rest["s"]) == (3, ["a"])
    tables = fr.range(2).iter_torch_batches(batch_format="pyarrow", collate_fn=lambda t: t.num_rows)
    assert list(tables) == [2]


def test_padding_and_dtypes_apply_to_the_dict_that_collate_fn_returns():
    options = {"pad_value": 0, "dtypes": {"y": torch.int8}}
    (batch,) = batches({"x": [[1], [2, 3]]}, collate_fn=lambda b: {"y": b["x"]}, **options)
    assert_close(batch, {"y": torch.tensor([[1, 0], [2, 3]], dtype=torch.int8)})
    with pytest.raises(TypeError, match="must return a dict"):
        batches({"x": [1]}, collate_fn=lambda b: b["x"], **options)


def test_finalize_fn_runs_in_order_on_one_thread_after_the_move():
    seen = []

    def finalize(batch):
        seen.append((threading.get_ident(), batch["x"].device.type, batch["n"]))
        return batch["n"]

    loader = fr.range(20).iter_torch_batches(
        batch_size=1,
        collate_fn=lambda batch: {"x": batch["id"], "n": int(batch["id"][0])},
        device="meta",
        finalize_fn=finalize,
    )
    assert list(loader) == list(range(20))
    assert seen == [(seen[0][0], "meta", n) for n in range(20)]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_pinning_warns():
    with pytest.warns(UserWarning, match="pin_memory=True does nothing"):
        assert only([1], device="auto", pin_memory=True).is_cpu


def test_tensors_reach_the_device_from_packed_read_only_and_partly_set_containers():
    @dataclasses.dataclass
    class Scaled:
        x: object
        scale: dataclasses.InitVar[int]
        later: object = dataclasses.field(init=False)

    def collate(batch):
        rows = [torch.ones(1), torch.ones(2)]
        frozen = types.MappingProxyType({"x": batch["x"].astype(">i4")})
        return pack_sequence(rows, enforce_sorted=False), frozen, Scaled(batch["x"], 2)

    ((packed, frozen, scaled),) = batches({"x": [1, 2]}, collate_fn=collate, device="meta")
    assert all(t.is_meta for t in (packed.data, packed.sorted_indices, frozen["x"], scaled.x))
    assert packed.batch_sizes.tolist() == [2, 1]
    ((_, frozen, _),) = batches({"x": [1, 2]}, collate_fn=collate)
    assert frozen["x"].tolist() == [1, 2]
