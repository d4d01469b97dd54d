"""Padding, masks, offsets and rows on `iter_batches`. tests/integrations/torch has the casts."""

import itertools
import threading

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import feedrail as fr

MASK = {"mask_columns": {"x": "mask"}}
FIXED = pa.list_(pa.int32(), 2)


def batch_of(column, **options):
    (batch,) = fr.from_arrow(pa.table({"x": column})).iter_batches(**options)
    return batch


def as_lists(batch):
    return {name: array.tolist() for name, array in batch.items()}


def random_type(rng):
    """The sizes of its axes, with None where they vary, and the type."""
    kind = pa.from_numpy_dtype(np.dtype(rng.choice(["?", "i1", "u2", "i4", "u8", "f2", "f8"])))
    sizes = [rng.choice([None, None, 2]) for _ in range(rng.integers(1, 4))]
    for size in reversed(sizes):
        kind = pa.list_(kind, size) if size else rng.choice([pa.list_, pa.large_list])(kind)
    return sizes, kind


def random_row(rng, sizes, dtype):
    if not sizes:
        return dtype(rng.integers(2 if dtype is np.bool_ else 99)).item()
    if None in sizes and rng.random() < 0.1:
        return None
    return [random_row(rng, sizes[1:], dtype) for _ in range(sizes[0] or rng.integers(4))]


def padded_in_python(rows, sizes, value, to, multiple, side):
    """The padded rows and their mask, as lists."""
    shape, level = [], rows
    for size in sizes:
        level = [each for each in level if each is not None]
        shape.append(size or max(map(len, level), default=0))
        level = [item for each in level for item in each]
    shape[0] = -(-(to or shape[0]) // multiple) * multiple

    def pad(row, shape, leaf, blank):
        if not shape:
            return blank if row is None else leaf(row)
        blanks = [None] * (shape[0] - len(row or []))
        items = blanks + (row or []) if side == "left" else (row or []) + blanks
        return [pad(item, shape[1:], leaf, blank) for item in items]

    return {
        "x": [pad(row, shape, lambda item: item, value) for row in rows],
        "mask": [pad(row, shape, lambda item: True, False) for row in rows],
    }


@pytest.mark.parametrize("seed", range(8))
def test_any_lists_in_any_blocks_are_padded_as_plain_python_would(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        sizes, kind = random_type(rng)
        values = kind
        while values.num_fields:
            values = values.value_type
        dtype = values.to_pandas_dtype()
        rows = [random_row(rng, sizes, dtype) for _ in range(30)]
        table = pa.table({"id": range(30), "x": pa.array(rows, kind), "s": list(map(str, rows))})
        table = table if rng.random() < 0.5 else table.drop_columns("s")
        cuts = [0, *sorted(rng.integers(30, size=3)), 30]
        parts = [table.slice(a, b - a) for a, b in itertools.pairwise(cuts)]
        value, to = int(rng.integers(2)), rng.choice([None, 3, 5])
        multiple, side = int(rng.choice([1, 4])), str(rng.choice(["left", "right"]))
        loader = fr.from_arrow(parts).iter_batches(
            batch_size=int(rng.choice([1, 4, 17])),
            prefetch_batches=rng.choice([None, 0, 2]),
            pad_value=value,
            pad_to=to,
            pad_to_multiple_of=multiple,
            pad_side=side,
            **MASK,
        )
        seen = []
        for batch in loader:
            assert list(batch) == [*table.column_names, "mask"]
            assert (batch["x"].dtype, batch["mask"].dtype) == (dtype, bool)
            seen += (ids := batch["id"].tolist())
            expected = padded_in_python([rows[i] for i in ids], sizes, value, to, multiple, side)
            assert {name: batch[name].tolist() for name in expected} == expected
        assert seen == list(range(30))


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list])
@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_offsets_give_back_every_shuffled_row(kind, batch_size):
    rng = np.random.default_rng(batch_size)
    rows = [random_row(rng, [None], np.int32) for _ in range(100)]
    table = pa.table({"id": range(100), "x": pa.array(rows, kind(pa.int32()))})
    shuffled = fr.from_arrow(table, override_num_blocks=5).shuffle(seed=1, window=30)
    found = {}
    for batch in shuffled.iter_batches(batch_size=batch_size, ragged="offsets"):
        values, offsets = batch["x"]
        assert (values.dtype, offsets.dtype) == (np.int32, np.int64)
        assert (offsets[0], offsets[-1]) == (0, len(values))
        found |= zip(
            batch["id"], (r.tolist() for r in np.split(values, offsets[1:-1])), strict=True
        )
    assert found == {number: row or [] for number, row in enumerate(rows)}


def test_values_beside_offsets_and_rows_that_need_no_padding_are_views():
    table = pa.table({"x": [[1], [2, 3], [4, 5], []], "y": pa.array([[1, 2]] * 4, FIXED)})
    options = {"ragged": "offsets", "mask_columns": {"y": "mask"}}
    first, second = fr.from_arrow([table]).iter_batches(batch_size=2, **options)
    for before, after in ((first["x"][0], second["x"][0]), (first["y"], second["y"])):
        assert after.ctypes.data == before.ctypes.data + before.nbytes


def test_what_lies_under_a_null_row_is_left_out():
    column = pa.ListArray.from_arrays(
        [0, 1, 4, 5], [1, 7, None, 7, 2], mask=pa.array([False, True, False])
    )
    assert batch_of(column, pad_value=0)["x"].tolist() == [[1], [0], [2]]
    values, offsets = batch_of(column, ragged="offsets")["x"]
    assert (values.tolist(), offsets.tolist()) == ([1, 2], [0, 1, 1, 2])


def test_a_pad_value_dict_picks_the_columns_to_pad():
    lists = [[1], [2, 3]]
    dataset = fr.from_arrow(pa.table({"a": lists, "b": lists, "words": [["x"], []]}))
    (batch,) = dataset.iter_batches(pad_value={"a": -1}, pad_to=3, pad_side={"a": "left"})
    assert batch["a"].tolist() == [[-1, -1, 1], [-1, 2, 3]]
    assert [row.tolist() for row in batch["b"]] == lists
    (batch,) = dataset.iter_batches(pad_value={"a": 0}, ragged="offsets")
    assert batch["a"].shape == (2, 2) and batch["b"][1].tolist() == [0, 1, 3]
    assert [list(row) for row in batch["words"]] == [["x"], []]


@pytest.mark.parametrize("kind", [pa.list_(pa.int32()), FIXED])
def test_rows_of_one_length_have_a_mask_too(kind):
    expected = {"x": [[1, 2], [3, 4]], "mask": [[True, True]] * 2}
    assert as_lists(batch_of(pa.array(expected["x"], kind), **MASK)) == expected


def test_null_floats_are_nan_and_null_rows_are_masked():
    batch = batch_of([[1.0, None], None, []], pad_value=9, **MASK)
    assert_array_equal(batch["x"], [[1, np.nan], [9, 9], [9, 9]])
    assert batch["mask"].tolist() == [[True, True], [False, False], [False, False]]
    batch = batch_of(pa.array([[1, 2], None], FIXED), pad_value=9, **MASK)
    assert as_lists(batch) == {"x": [[1, 2], [9, 9]], "mask": [[True, True], [False, False]]}
    batch = batch_of(pa.array([None], pa.list_(pa.float32(), 2)), **MASK)
    assert np.isnan(batch["x"]).all() and batch["mask"].tolist() == [[False, False]]


def test_empty_rows_and_the_largest_pad_values():
    assert batch_of(pa.array([[], None], pa.list_(pa.int8())), pad_value=0)["x"].shape == (2, 0)
    for kind, value in ((pa.uint64(), 2**64 - 1), (pa.int64(), -(2**63) + 1), (pa.int16(), 258)):
        found = batch_of(pa.array([[1]], pa.list_(kind)), pad_value=value, pad_to=8)["x"]
        assert found.tolist() == [[1] + [value] * 7]


@pytest.mark.parametrize("nothing", [None, []])
def test_a_first_block_without_values_is_padded_and_masked(nothing):
    lists = fr.range(2, override_num_blocks=2).map(lambda row: {"x": [7] if row["id"] else nothing})
    batches = lists.iter_batches(batch_size=1, pad_value=0, pad_to=1, **MASK)
    expected = [{"x": [[0]], "mask": [[False]]}, {"x": [[7]], "mask": [[True]]}]
    assert list(map(as_lists, batches)) == expected


def test_tensors_are_padded_along_every_axis_or_joined_along_the_first():
    rows = [np.full((1, 2), 1, "u1"), None, np.full((2, 1), 2, "u1")]
    images = fr.range(3, override_num_blocks=1).map_batches(lambda _: {"x": rows})
    (batch,) = images.iter_batches(pad_value=0, pad_side="left", **MASK)
    assert batch["x"].tolist() == [[[0, 0], [1, 1]], [[0, 0], [0, 0]], [[0, 2], [0, 2]]]
    assert_array_equal(batch["mask"], batch["x"] != 0, strict=True)
    with pytest.raises(fr.SchemaError, match="differ beyond their first axis"):
        list(images.iter_batches(ragged="offsets"))
    boxes = fr.range(3).map(lambda row: {"x": np.full((row["id"], 4), row["id"], "f4")})
    ((values, offsets),) = (batch["x"] for batch in boxes.iter_batches(ragged="offsets"))
    assert_array_equal(values, np.float32([[1] * 4, [2] * 4, [2] * 4]), strict=True)
    assert offsets.tolist() == [0, 0, 1, 3]


def test_lists_of_tensors_and_of_dictionary_values_are_padded():
    rows = [[np.ones((1, 2), "i2")], [np.ones((2, 1), "i2"), np.ones((1, 1), "i2")]]
    (batch,) = fr.from_items([{"x": row} for row in rows]).iter_batches(pad_value=0, **MASK)
    assert batch["x"].tolist() == [
        [[[1, 1], [0, 0]], [[0, 0], [0, 0]]],
        [[[1, 0], [1, 0]], [[1, 0], [0, 0]]],
    ]
    assert_array_equal(batch["mask"], batch["x"] == 1, strict=True)
    coded = pa.ListArray.from_arrays([0, 1, 3], pa.array([0, 6, 5]).dictionary_encode())
    expected = {"x": [[0, -1], [6, 5]], "mask": [[True, False], [True, True]]}
    assert as_lists(batch_of(coded, pad_value=-1, **MASK)) == expected


def test_a_permuted_tensor_is_widened_as_it_is_seen():
    array = np.arange(12).reshape(2, 2, 3).transpose(0, 2, 1)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(array)
    found = batch_of(column, pad_value=-1, pad_to={"x": 4})["x"]
    assert_array_equal(found, np.pad(array, [(0, 0), (0, 1), (0, 0)], constant_values=-1))


@pytest.mark.parametrize(
    ("column", "options", "error", "message"),
    [
        ([[1, None]], {"pad_value": 0}, fr.SchemaError, "'x' has nulls.*fill_null"),
        ([[1, None]], {"ragged": "offsets"}, fr.SchemaError, "'x' has nulls.*fill_null"),
        ([[1], []], MASK, fr.SchemaError, r"'x'.*different lengths \(0 to 1\).*pad_value"),
        ([1], MASK, fr.SchemaError, "'x' holds no lists"),
        ([["a"]], MASK, fr.SchemaError, "mask_columns names the column 'x'.*stays a list"),
        ([[1]], {"pad_value": {"y": 0}}, fr.SchemaError, "pad_value names the column 'y'"),
        ([[1]], {"mask_columns": {"y": "m"}}, fr.SchemaError, "mask_columns names the column 'y'"),
        ([[[1]]], {"ragged": "offsets"}, fr.SchemaError, "'x' has lists within lists"),
        ([[1], []], {"pad_value": 0.5}, ValueError, "0.5 does not fit column 'x', which is int64"),
        ([[np.float32(1)], []], {"pad_value": 1e39}, ValueError, "not fit.*float32"),
        ([[1]], {"pad_value": 0, "pad_to": 2**62}, MemoryError, "'x' is too large"),
        (
            [[1, 2, 3]],
            {"pad_value": 0, "pad_to": 2, "pad_to_multiple_of": 4},
            fr.SchemaError,
            "'x' has a row of length 3, but pad_to is 2",
        ),
    ],
)
def test_what_cannot_be_padded_is_named(column, options, error, message):
    with pytest.raises(error, match=message):
        batch_of(column, **options)


@pytest.mark.parametrize("collate_fn", [None, dict])
def test_a_mask_replaces_no_column(collate_fn):
    dataset = fr.from_items([{"x": [1], "mask": [1]}])
    with pytest.raises(fr.SchemaError, match="would add 'mask'"):
        list(dataset.iter_batches(collate_fn=collate_fn, **MASK))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pad_side": "left"}, ValueError, "pad_side needs a pad_value"),
        ({"pad_side": "top", "pad_value": 0}, ValueError, "'right', 'left'"),
        ({"pad_to_multiple_of": 8}, ValueError, "pad_to_multiple_of needs a pad_value"),
        ({"pad_to_multiple_of": 0, "pad_value": 0}, ValueError, "at least 1"),
        ({"mask_columns": "x"}, TypeError, "must be a dict"),
        ({"mask_columns": {"x": True}}, TypeError, "name of its mask"),
        ({"mask_columns": {"x": "m", "y": "m"}}, ValueError, "'m' is a mask"),
        ({"mask_columns": {"x": "x"}}, ValueError, "'x' is a mask"),
        ({"ragged": "nested"}, ValueError, "'offsets'"),
        ({"ragged": "offsets", "pad_value": 0}, ValueError, "pad_value dict"),
        ({"pad_value": 0, "batch_format": "pandas"}, ValueError, "batch_format='numpy'"),
        ({"ragged": "offsets", "batch_format": "pyarrow"}, ValueError, "batch_format='numpy'"),
        ({**MASK, "batch_format": "rows"}, ValueError, "batch_format='numpy'"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        fr.range(1).iter_batches(**options)


@pytest.mark.parametrize(
    ("batch_format", "collate_fn"),
    [
        ("numpy", dict),
        ("rows", lambda rows: {"x": [row["x"] for row in rows]}),
        ("pyarrow", pa.Table.to_pydict),
        ("pandas", lambda frame: {"x": frame["x"].to_numpy()}),
    ],
)
def test_padding_applies_to_what_collate_fn_returns(batch_format, collate_fn):
    options = {"batch_format": batch_format, "collate_fn": collate_fn}
    batch = batch_of([[1], [], [2, 3]], pad_value=9, pad_side="left", **MASK, **options)
    assert batch["x"].tolist() == [[9, 1], [9, 9], [2, 3]]
    assert_array_equal(batch["mask"], batch["x"] != 9, strict=True)


def test_offsets_and_masks_of_what_collate_fn_returns():
    values, offsets = batch_of([[1], None, [2, 3]], collate_fn=dict, ragged="offsets")["x"]
    assert (values.tolist(), offsets.tolist()) == ([1, 2, 3], [0, 1, 1, 3])
    assert batch_of(pa.array([[1, 2]], FIXED), collate_fn=dict, **MASK)["mask"].tolist() == [[1, 1]]
    with pytest.raises(fr.SchemaError, match="mask_columns names 'x'"):
        batch_of(["text"], collate_fn=dict, **MASK)


@pytest.mark.parametrize(("length", "is_on_the_loop"), [(8, True), (2**20, False)])
def test_only_large_batches_are_padded_on_other_threads(length, is_on_the_loop, monkeypatch):
    threads = set()
    check = fr._conversion.padding.Paddings.check_names
    monkeypatch.setattr(
        fr._conversion.padding.Paddings,
        "check_names",
        lambda *arguments: threads.add(threading.get_ident()) or check(*arguments),
    )
    assert batch_of([[1], [2, 3]], pad_value=0, pad_to=length)["x"].sum() == 6
    assert (threads == {threading.get_ident()}) == is_on_the_loop


def test_a_padded_loader_resumes_within_batches_that_span_blocks():
    rows = [{"x": [n] * (n % 5)} for n in range(1, 41)]
    shuffled = fr.from_items(rows, override_num_blocks=7).shuffle(seed=3, window=11)
    loader = shuffled.iter_batches(batch_size=6, pad_value=0, **MASK)
    batches = iter(loader)
    next(batches), next(batches)
    state, rest = loader.state_dict(), list(map(as_lists, batches))
    loader.load_state_dict(state)
    assert len(rest) == 5 and list(map(as_lists, loader)) == rest


def test_rows_are_lists_of_dicts_for_loaders_and_take_batch_but_not_for_functions():
    rows = [{"x": [n] * n, "s": str(n) if n else None} for n in range(5)]
    dataset = fr.from_arrow(pa.Table.from_pylist(rows), override_num_blocks=3)
    assert list(dataset.iter_batches(batch_size=3, batch_format="rows")) == [rows[:3], rows[3:]]
    assert dataset.take_batch(4, batch_format="rows") == rows[:4]
    with pytest.raises(ValueError, match="gets rows from map"):
        dataset.map_batches(lambda rows: rows, batch_format="rows")


def test_a_collator_of_rows_that_is_given_columns_is_told_of_batch_format():
    def notes(collate_fn, **options):
        with pytest.raises(KeyError) as raised:
            batch_of([[1]], collate_fn=collate_fn, **options)
        return " ".join(raised.value.__notes__)

    assert "batch_format='rows'" in notes(lambda rows: rows[0])
    assert "batch_format" not in notes(lambda columns: columns["y"])
    assert "batch_format" not in notes(lambda rows: rows[0][0], batch_format="rows")
