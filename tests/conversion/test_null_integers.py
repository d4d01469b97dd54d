"""A null integer never passes for a number in NumPy, and the others stay exact."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch

import feedrail as fr

BIG = 2**53 + 1


def batch_of(values, kind=None):
    return fr.from_arrow(pa.table({"x": pa.array(values, kind)})).take_batch()["x"]


def through(function, values, kind=None, **options):
    source = fr.from_arrow(pa.table({"x": pa.array(values, kind)}))
    column = source.map_batches(lambda b: {"x": function(b["x"])}, **options).to_arrow()["x"]
    return column.type, column.to_pylist()


@pytest.mark.parametrize("first", [3, True, BIG])
@pytest.mark.parametrize(
    "forget_mask",
    [
        np.asarray,
        lambda x: np.stack([x, x])[1],
        lambda x: np.where([True, True], x, 0),
        lambda x: np.concatenate([x, x])[2:],
        lambda x: np.column_stack([x, [0.5, 0.5]])[:, 0],
        lambda x: x.copy(),
        lambda x: x + 0,
    ],
)
def test_a_null_is_nan_once_its_mask_is_lost(first, forget_mask):
    value, null = np.asarray(forget_mask(batch_of([first, None]))).tolist()
    assert value == first and np.isnan(null)


def test_torch_and_lists_and_rows_show_nan_too():
    assert torch.as_tensor(batch_of([3, None])).isnan().tolist() == [False, True]
    assert np.isnan(np.asarray(batch_of([[3, None]])[0])).tolist() == [False, True]
    rows = fr.from_items([{"x": np.ones((1, 2), "u1")}, {"x": None}]).take_all()
    assert (type(rows[0]["x"]), rows[0]["x"].dtype, rows[1]["x"]) == (np.ndarray, "u1", None)


@pytest.mark.parametrize("first", [3, BIG])
def test_the_methods_of_a_masked_array_give_integers(first):
    array = batch_of([first, None, 1])
    assert repr(array.tolist()) == repr([first, None, 1])
    assert repr(array[0]) == repr(np.int64(first)) and array[1] is np.ma.masked
    for found, expected in [
        (array.filled(-1), [first, -1, 1]),
        (np.ma.filled(array[::-1], 0), [1, 0, first]),
        (array.compressed(), [first, 1]),
        (array.astype(np.int64).filled(0), [first, 0, 1]),
    ]:
        np.testing.assert_array_equal(found, np.array(expected), strict=True)
    assert (array.sum(), array.max(), array.count()) == (first + 1, first, 2)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x, (pa.int32(), [5, None, 7])),
        (lambda x: x[[2, 1]], (pa.int32(), [7, None])),
        (lambda x: -x + np.int32(1), (pa.int32(), [-4, None, -6])),
        (lambda x: (x * np.int64(2**58)) | 1, (pa.int64(), [5 * 2**58 + 1, None, 7 * 2**58 + 1])),
        (lambda x: x.__iadd__(1), (pa.int32(), [6, None, 8])),
        (lambda x: x / 2, (pa.float64(), [2.5, None, 3.5])),
        (lambda x: x.astype("f8"), (pa.float64(), [5, None, 7])),
        (lambda x: x > 5, (pa.bool_(), [False, None, True])),
    ],
)
def test_what_a_function_makes_of_them_is_exact(compute, function, expected):
    assert through(function, [5, None, 7], pa.int32(), compute=compute) == expected


def test_bools_with_nulls_take_logic():
    assert through(lambda x: ~x & True, [True, None, False]) == (pa.bool_(), [False, None, True])


def test_a_collate_function_gets_integer_tensors_from_rows_without_nulls():
    source = fr.from_arrow(pa.table({"x": [1, 2, None]}))
    batches = iter(source.iter_torch_batches(batch_size=2, collate_fn=lambda batch: batch["x"]))
    torch.testing.assert_close(next(batches), torch.tensor([1, 2]))
    with pytest.raises(fr.SchemaError, match="nulls, which a tensor of int64 cannot hold"):
        next(batches)


VALUES = [5, None, -7, 0]


@pytest.mark.parametrize(
    "function",
    [
        np.abs,
        np.sign,
        np.sqrt,
        np.exp,
        lambda x: np.maximum(x, 1),
        lambda x: np.fmax(x, 1),
        lambda x: x**0,
        lambda x: x * 0,
        lambda x: x // 2,
        lambda x: 10 - x,
        lambda x: np.ones(4, int) + x,
        lambda x: divmod(x, 3)[1],
        lambda x: np.where(x > 0, x, -x),
        lambda x: np.clip(x, 0, 3),
        lambda x: x.astype(np.int16),
        lambda x: x.astype(np.float32),
        lambda x: x.astype(bool),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_computation_gives_what_it_would_without_the_null_and_leaves_no_number_for_it(function):
    whole = function(np.array([5, 1, -7, 0]))
    assert np.isnan(np.asarray(function(batch_of(VALUES)))[1])
    kind, found = through(function, VALUES)
    assert kind == pa.from_numpy_dtype(whole.dtype) and found.pop(1) is None
    np.testing.assert_array_equal(found, np.delete(whole, 1))


@pytest.mark.parametrize(
    "fill",
    [
        np.nan_to_num,
        lambda x: np.where(np.isnan(x), 0, x),
        lambda x: np.where(np.isfinite(x), x, 0),
        lambda x: (x.__setitem__(np.isnan(x), 0), x)[1],
    ],
)
@pytest.mark.parametrize("first", [5, BIG])
def test_nulls_are_filled_as_nan_is(fill, first):
    assert through(fill, [first, None]) == (pa.int64(), [first, 0])


def test_a_null_is_not_true_and_picks_no_row():
    array = batch_of(VALUES)
    assert np.count_nonzero(array) == 2 and np.where(array)[0].tolist() == [0, 2]
    assert array[array >= 0].tolist() == [5, 0]
    assert pa.array(array).equals(pa.array(VALUES))


def test_what_is_set_in_place_is_exact_or_refused():
    array = batch_of(VALUES)
    array[0] = np.ma.masked
    assert np.isnan(np.asarray(array)[0])
    with pytest.raises(OverflowError, match="beyond 2"):
        array[2] = BIG


@pytest.mark.parametrize("function", [lambda x: torch.as_tensor(x).exp(), lambda x: np.exp(x.data)])
@pytest.mark.parametrize("kind", [pa.int64(), pa.float32()])
def test_a_null_stays_one_where_a_computation_made_another_nan_of_it(function, kind):
    assert through(function, [0, None], kind)[1] == [1, None]
