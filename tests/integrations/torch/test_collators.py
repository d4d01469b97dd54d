"""Hugging Face's collators as `collate_fn`, against what they make of plain rows."""

import dataclasses
import functools
import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

import feedrail as fr

hf = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
RemoveColumnsCollator = pytest.importorskip("transformers.trainer_utils").RemoveColumnsCollator

WORDS = ["_", "?", *map(str, range(2, 50))]
TOKENIZER = hf.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "_")
    ),
    pad_token="_",
    mask_token="?",
)
TOKENS = [[2 + (n + at) % 40 for at in range(1 + n * 5 % 7)] for n in range(10)]
LABELLED = [{"input_ids": ids, "labels": ids[::-1]} for ids in TOKENS]
CLASSES = [{"input_ids": ids, "attention_mask": [1] * len(ids), "label": ids[0]} for ids in TOKENS]
EVEN = [{"input_ids": ids[:1] * 3, "label": ids[0]} for ids in TOKENS]


class Tagging(hf.DataCollatorWithPadding):
    def __call__(self, features):
        return super().__call__(features) | {"last": torch.tensor(features[-1]["label"])}


CASES = {
    "padding": (hf.DataCollatorWithPadding(TOKENIZER, pad_to_multiple_of=4), CLASSES),
    "padding without a mask": (hf.DataCollatorWithPadding(TOKENIZER), EVEN),
    "pad": (functools.partial(TOKENIZER.pad, return_tensors="pt"), CLASSES),
    "causal": (hf.DataCollatorForLanguageModeling(TOKENIZER, mlm=False), CLASSES),
    "seq2seq": (hf.DataCollatorForSeq2Seq(TOKENIZER), LABELLED),
    "tokens": (hf.DataCollatorForTokenClassification(TOKENIZER), LABELLED),
    "method": (hf.DataCollatorForTokenClassification(TOKENIZER).torch_call, LABELLED),
    "flattening": (hf.DataCollatorWithFlattening(return_flash_attn_kwargs=True), LABELLED),
    "default": (hf.default_data_collator, EVEN),
    "default class": (hf.DefaultDataCollator(), EVEN),
    "partial": (functools.partial(hf.DataCollatorWithFlattening(), separator_id=-1), LABELLED),
    "subclass": (Tagging(TOKENIZER), CLASSES),
    "trainer's": (
        RemoveColumnsCollator(hf.DataCollatorWithPadding(TOKENIZER), ["input_ids"]),
        CLASSES,
    ),
    "trainer's function": (RemoveColumnsCollator(lambda rows: rows[0], ["label"]), CLASSES),
}


def as_arrays(row):
    return {name: np.array(value, np.uint16) for name, value in row.items()}


@pytest.mark.parametrize("options", [{}, {"batch_format": "rows"}], ids=["default", "rows"])
@pytest.mark.parametrize("name", CASES)
def test_a_collator_gives_what_it_makes_of_the_rows(name, options):
    collator, rows = CASES[name]
    expected = [dict(collator(rows[start : start + 4])) for start in (0, 4, 8)]
    dataset = fr.from_items(rows)
    for each in (dataset, dataset.map(as_arrays))[: 1 if "function" in name else 2]:
        batches = each.iter_torch_batches(batch_size=4, collate_fn=collator, **options)
        assert_close([dict(batch) for batch in batches], expected, atol=0, rtol=0)


def test_collators_of_arrays_need_no_torch_loader():
    collator = functools.partial(hf.DataCollatorForSeq2Seq(TOKENIZER), return_tensors="np")
    (batch,) = fr.from_items(LABELLED).iter_batches(collate_fn=collator)
    np.testing.assert_equal(dict(batch), dict(collator(LABELLED)))


def test_images_keep_their_type_and_labels_stay_classes():
    def sample(row):
        pixels = torch.full((3, 2, 2), row["id"], dtype=torch.uint8)
        return {"pixel_values": pixels, "label": torch.tensor(row["id"]), "path": "a.png"}

    (batch,) = fr.range(3).map(sample).iter_torch_batches(collate_fn=hf.default_data_collator)
    assert_close(batch, hf.default_data_collator([sample({"id": n}) for n in range(3)]))


@pytest.mark.parametrize("return_tensors", ["pt", "np"])
def test_an_encoding_stays_one_through_casts_pinning_and_copies(monkeypatch, return_tensors):
    collator = hf.DataCollatorForSeq2Seq(TOKENIZER, return_tensors=return_tensors)
    dataset = fr.from_items([{"input_ids": ids} for ids in TOKENS])
    (batch,) = dataset.iter_torch_batches(
        collate_fn=collator, dtypes={"input_ids": torch.int32}, device="meta"
    )
    assert isinstance(batch, hf.BatchEncoding) and batch["labels"] is None
    assert (batch.input_ids.dtype, batch.attention_mask.dtype) == (torch.int32, torch.int64)
    assert batch.input_ids.is_meta and batch.attention_mask.is_meta
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: -tensor)
    (batch,) = dataset.iter_torch_batches(collate_fn=collator, pin_memory=True)
    assert isinstance(batch, hf.BatchEncoding)
    assert batch.attention_mask.sum() == -sum(map(len, TOKENS))


class OfColumns(hf.DataCollatorWithPadding):
    def __call__(self, batch):
        rows = [{"input_ids": ids.tolist()} for ids in batch["input_ids"]]
        return super().__call__(rows) | {"labels": batch["label"] + 1}


@pytest.mark.parametrize("return_tensors", ["pt", "np", None])
def test_collators_that_take_columns_give_what_they_make_of_columns(return_tensors):
    columns = {"input_ids": np.arange(12, dtype=np.int32).reshape(4, 3), "label": np.arange(4)}
    columns["boxes"] = np.linspace(0, 1, 24).reshape(4, 3, 2)
    dataset = fr.range(4).map_batches(lambda batch: columns)
    for kind in (hf.DataCollatorWithPadding, OfColumns):
        collator = kind(TOKENIZER, return_tensors=return_tensors)
        loader = dataset.iter_batches(batch_size=2, collate_fn=collator)
        for batch, plain in zip(loader, dataset.iter_batches(batch_size=2), strict=True):
            assert_close(dict(batch), dict(collator(plain)), atol=0, rtol=0)


def test_a_subclass_raises_what_it_raises_for_rows():
    class Strict(hf.DefaultDataCollator):
        def __call__(self, features):
            raise ValueError(f"bad label {features[0]['label']}")

    with pytest.raises(ValueError, match="bad label 2"):
        list(fr.from_items(EVEN).iter_batches(collate_fn=Strict()))


def test_a_format_that_was_asked_for_is_kept():
    class OfTables(hf.DefaultDataCollator):
        def __call__(self, batch):
            return type(batch)

    assert list(fr.range(3).iter_batches(batch_format="pyarrow", collate_fn=OfTables())) == [
        pa.Table
    ]


class OwnMasks(hf.DataCollatorForLanguageModeling):
    def torch_mask_tokens(self, inputs, **others):
        kept = torch.bernoulli(torch.full(inputs.shape, 0.5)).bool()
        return inputs.where(torch.rand(inputs.shape) < 0.5, 1), inputs.masked_fill(kept, -100)


def masking(**options):
    return hf.DataCollatorForLanguageModeling(TOKENIZER, mlm_probability=0.5, **options)


MASKING = {
    "torch": masking,
    "numpy": lambda: masking(return_tensors="np"),
    "own seed": lambda: masking(seed=3),
    "partial": lambda: functools.partial(masking(), return_tensors="np"),
    "trainer's": lambda: RemoveColumnsCollator(masking(), ["input_ids"]),
    "subclass": lambda: OwnMasks(TOKENIZER),
    "permutation": lambda: hf.DataCollatorForPermutationLanguageModeling(TOKENIZER, 0.5),
}


def masked(collator, rank=0, **options):
    rows = fr.from_items([{"input_ids": list(range(2, 42))}] * 48).shard(rank, 2)
    return rows.iter_torch_batches(batch_size=4, collate_fn=collator, **options)


def masks(batches):
    return [str((batch["input_ids"].tolist(), batch["labels"].tolist())) for batch in batches]


@pytest.mark.parametrize("options", [{}, {"batch_format": "rows"}], ids=["default", "rows"])
@pytest.mark.parametrize("name", MASKING)
def test_masks_follow_from_the_plan_alone(name, options):
    make = MASKING[name]
    torch_before, numpy_before = torch.get_rng_state(), pickle.dumps(np.random.get_state())
    loader = masked(make(), prefetch_batches=4, **options)
    expected = masks(loader)
    others = masks(loader) + masks(masked(make(), rank=1, **options))
    assert len(set(expected + others)) == 18
    first = masked(make(), prefetch_batches=0, **options)
    batches = iter(first)
    seen = masks(itertools.islice(batches, 2))
    resumed = masked(make(), **options)
    resumed.load_state_dict(first.state_dict())
    assert seen + masks(resumed) == expected
    assert torch.equal(torch.get_rng_state(), torch_before)
    assert pickle.dumps(np.random.get_state()) == numpy_before


def test_masks_heed_the_collators_rate_and_seed():
    collator = masking()
    loader = masked(collator)
    for rate in (0.5, 0.1):
        collator.mlm_probability = rate
        share = torch.cat([batch["labels"] != -100 for batch in loader]).float().mean()
        assert share == pytest.approx(rate, abs=0.06)
    assert collator.generator is None
    assert masks(masked(masking(seed=1))) != masks(masked(masking(seed=2)))


def test_a_masking_collator_keeps_what_it_counts():
    @dataclasses.dataclass
    class Counting(hf.DataCollatorForLanguageModeling):
        calls: int = 0

        def __call__(self, features):
            self.calls += 1
            return super().__call__(features)

    collator = Counting(TOKENIZER)
    assert len(list(masked(collator, prefetch_batches=0))) == collator.calls == 6


def picture(row):
    pixels = torch.full((3, 2, 2), float(row["id"]))
    return {"pixels": pixels, "target": {"boxes": pixels[0].clone()}, "tokens": [row["id"], 1]}


def of_tensors(rows):
    tokens = torch.tensor([row.pop("tokens") for row in rows])
    for row in rows:
        row["pixels"] += 1
    return {
        "tokens": tokens,
        "pixels": torch.stack([row["pixels"] for row in rows]),
        "boxes": [row["target"]["boxes"].double() for row in rows],
    }


class OfTensors(hf.DefaultDataCollator):
    def __call__(self, features):
        return of_tensors(features)


@pytest.mark.parametrize("collator", [of_tensors, OfTensors()], ids=["function", "subclass"])
def test_a_collator_that_was_written_for_tensors_gets_them(collator):
    def rows(start):
        return [picture({"id": n}) for n in range(start, start + 2)]

    loader = (
        fr.range(40)
        .map(picture)
        .iter_torch_batches(batch_size=2, collate_fn=collator, batch_format="rows")
    )
    assert_close(list(loader), [of_tensors(rows(start)) for start in range(0, 40, 2)])


def test_a_collator_that_takes_arrays_keeps_them_and_one_that_takes_neither_shows_both_errors():
    def batches(collate):
        pictures = fr.range(4).map(picture)
        return list(pictures.iter_batches(collate_fn=collate, batch_format="rows"))

    assert batches(lambda rows: type(rows[0]["pixels"])) == [np.ndarray]
    with pytest.raises(TypeError, match="expected Tensor") as raised:
        batches(lambda rows: torch.stack([rows[0]["pixels"], rows[0]["target"]["boxes"]]))
    assert "equal size" in " ".join(raised.value.__notes__)
