import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

import feedrail as fr

TOKENS = pa.list_(pa.int32())
MASK = {"mask_columns": {"input_ids": "attention_mask"}}
NUMBERS = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBERS += ["float16", "float32", "float64"]


def tokens(rows, kind=TOKENS, **options):
    return fr.from_arrow(pa.table({"input_ids": pa.array(rows, kind)}), **options)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("collate_fn", [None, dict])
def test_tokens_are_cast_padded_and_masked_as_by_pad_sequence(side, collate_fn):
    rng = np.random.default_rng(2)
    rows = [rng.integers(50_000, size=size) for size in rng.integers(70, size=50)]
    dataset = tokens(rows, override_num_blocks=4).to_torch(
        batch_size=8,
        collate_fn=collate_fn,
        dtypes={"input_ids": torch.int64},
        pad_value=-100,
        pad_side=side,
        **MASK,
    )
    for start, batch in zip(range(0, 50, 8), pickle.loads(pickle.dumps(dataset)), strict=True):
        own = list(map(torch.from_numpy, rows[start : start + 8]))
        expected = pad_sequence(own, batch_first=True, padding_value=-100, padding_side=side)
        assert_close(batch, {"input_ids": expected, "attention_mask": expected != -100})


@pytest.mark.parametrize("source", NUMBERS)
def test_every_cast_agrees_with_torch(source):
    array = np.array([0, 1, 2.75, 100, 0, 37] * 7).astype(source)
    lists = pa.ListArray.from_arrays([0, 1, 42], array)
    table = pa.table({"flat": array[2:4], "lists": lists})
    table = pa.table({f"{name} {to}": table[name] for name in table.column_names for to in NUMBERS})
    dtypes = {name: getattr(torch, name.split()[1]) for name in table.column_names}
    (batch,) = fr.from_arrow(table).iter_torch_batches(dtypes=dtypes, pad_value=1)
    padded = np.stack([np.pad(array[:1], (0, 40), constant_values=1), array[1:]])
    for name, dtype in dtypes.items():
        expected = torch.from_numpy(array[2:4] if name.startswith("flat") else padded).to(dtype)
        assert (batch[name].dtype, batch[name].tolist()) == (dtype, expected.tolist()), name


@pytest.mark.parametrize(
    ("kind", "options", "collate_fn"),
    [
        (*case, collate_fn)
        for case, collate_fn in itertools.product(
            [
                (TOKENS, {"pad_value": 0, "pad_to": 4}),
                (TOKENS, {"ragged": "offsets"}),
                (pa.list_(pa.int32(), 2), {}),
            ],
            [None, dict],
        )
    ],
)
def test_a_token_that_does_not_fit_its_dtype_is_an_error(kind, options, collate_fn):
    dataset = tokens([[1, 2], [3, 50_256]], kind)
    with pytest.raises(fr.SchemaError, match="'input_ids' holds 50256, which does not fit int16"):
        list(dataset.iter_torch_batches(dtypes=torch.int16, collate_fn=collate_fn, **options))


def test_single_numbers_and_64_bit_hashes_wrap_as_in_torch():
    table = pa.table({"n": [300], "hashes": pa.array([[2**64 - 1]], pa.list_(pa.uint64()))})
    dtypes = {"n": torch.uint8, "hashes": torch.int64}
    (batch,) = fr.from_arrow(table).iter_torch_batches(dtypes=dtypes)
    assert (batch["n"].tolist(), batch["hashes"].tolist()) == ([44], [[-1]])


def test_a_pad_value_must_fit_a_small_float_type():
    with pytest.raises(ValueError, match="does not fit column 'input_ids', which is torch.float16"):
        list(tokens([[1], []]).iter_torch_batches(dtypes=torch.float16, pad_value=-1e9))


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16])
@pytest.mark.parametrize("is_named", [False, True])
def test_dtypes_apply_to_masks(dtype, is_named):
    dtypes = {"attention_mask": dtype} if is_named else dtype
    (batch,) = tokens([[5], [6, 7]]).iter_torch_batches(pad_value=0, dtypes=dtypes, **MASK)
    assert_close(batch["attention_mask"], torch.tensor([[1, 0], [1, 1]], dtype=dtype))
    assert batch["input_ids"].dtype == (torch.int32 if is_named else dtype)


def test_packed_rows_are_views_unless_they_are_cast():
    packed = tokens([[n, n] for n in range(4)], pa.list_(pa.int32(), 2), override_num_blocks=1)
    first, second = (b["input_ids"] for b in packed.iter_torch_batches(batch_size=2, pad_value=0))
    assert second.data_ptr() == first.data_ptr() + first.nbytes
    (batch,) = packed.iter_torch_batches(dtypes=torch.int64)
    assert_close(batch["input_ids"], torch.arange(4).repeat(2, 1).T)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16])
def test_offsets_make_a_nested_tensor_and_keep_their_type(dtype):
    rows = [[1], [], [2, 3]]
    (batch,) = tokens(rows).iter_torch_batches(ragged="offsets", dtypes=dtype)
    values, offsets = batch["input_ids"]
    assert (values.dtype, offsets.dtype) == (dtype, torch.int64)
    nested = torch.nested.nested_tensor_from_jagged(values, offsets)
    assert [row.tolist() for row in nested.unbind()] == rows


@pytest.mark.parametrize("make", [list, np.array, lambda row: torch.tensor(row).bfloat16()])
def test_the_rows_of_a_function_are_masked_and_flattened(make):
    dataset = fr.range(2).map(lambda row: {"input_ids": make([7] * (row["id"] + 1))})
    (batch,) = dataset.iter_torch_batches(pad_value=0, pad_to_multiple_of=3, **MASK)
    expected = torch.tensor([[7, 0, 0], [7, 7, 0]], dtype=torch.as_tensor(make([7])).dtype)
    assert_close(batch, {"input_ids": expected, "attention_mask": expected != 0})
    (batch,) = dataset.iter_torch_batches(ragged="offsets")
    assert_close(batch["input_ids"], (expected[expected != 0], torch.tensor([0, 1, 3])))


def test_hugging_face_collators_take_rows_and_pad_as_we_do():
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate("_abcdefg")}, "_"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")
    dataset = tokens([[1, 2, 3], [4], [5, 6, 7, 1, 2]])
    (ours,) = dataset.iter_torch_batches(
        pad_value=0, pad_to_multiple_of=4, dtypes=torch.int64, **MASK
    )
    padding = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=4)
    (theirs,) = dataset.iter_torch_batches(batch_format="rows", collate_fn=padding)
    assert_close(dict(theirs), ours)
    causal = transformers.DataCollatorForLanguageModeling(tokenizer, False, pad_to_multiple_of=4)
    (theirs,) = dataset.iter_torch_batches(batch_format="rows", collate_fn=causal)
    labels = ours["input_ids"].masked_fill(ours["attention_mask"] == 0, -100)
    assert_close(dict(theirs), ours | {"labels": labels})
