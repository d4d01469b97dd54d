"""Random nested values come out of every conversion as they went in."""

import copy
import os
import random

import pandas as pd
import pyarrow as pa
import pytest

import feedrail as fr
from conversion.random_values import (
    LEAVES,
    described,
    random_column,
    random_json,
    random_sampler,
    random_value,
)

SEEDS = range(int(os.environ.get("FEEDRAIL_PROPERTY_CASES", "60")))


def in_blocks(rng, values):
    """A dataset that a function makes of copies of the values, in blocks of any size."""
    blocks = rng.choice([1, 3, len(values)])
    return fr.range(len(values), override_num_blocks=blocks), lambda n: copy.deepcopy(values[n])


def column_of(dataset):
    return described([row["x"] for row in dataset.take_all()])


def has_map(column):
    return "map<" in str(column.type)


@pytest.mark.parametrize("seed", SEEDS)
def test_python_values_become_what_pyarrow_makes_of_them(seed):
    rng = random.Random(seed)
    values, column = random_column(rng)
    expected, schema = described(column.to_pylist()), pa.schema({"x": column.type})
    numbers, value = in_blocks(rng, values)
    made = [
        lambda **options: numbers.map(lambda row: {"x": value(row["id"])}, **options),
        lambda **options: numbers.flat_map(lambda row: [{"x": value(row["id"])}], **options),
        lambda **options: numbers.map_batches(lambda b: {"x": [*map(value, b["id"])]}, **options),
    ]
    for make in made:
        declared = make(schema=schema).to_arrow()
        assert declared["x"].combine_chunks().equals(column)
        if not has_map(column):
            assert described(make().to_arrow()["x"].to_pylist()) == expected
    assert column_of(fr.from_items([{"x": each} for each in values])) == expected
    assert column_of(fr.from_torch([{"x": each} for each in values])) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_a_column_that_passes_through_stays_as_it_is(seed):
    rng = random.Random(seed)
    _, column = random_column(rng)
    source = fr.from_arrow(pa.table({"x": column}), override_num_blocks=rng.choice([1, 3, 12]))
    assert column_of(source) == described(column.to_pylist())
    for passed in (
        source.map(lambda row: {**row, "other": 1}),
        source.map(lambda row: row, max_retries=1),
        *(
            source.map_batches(lambda batch: batch, batch_format=each, batch_size=5)
            for each in ("numpy", "pandas", "pyarrow")
        ),
    ):
        assert passed.to_arrow()["x"].combine_chunks().equals(column)
    renamed = source.map_batches(lambda batch: {"y": batch["x"]})
    assert described(renamed.to_arrow()["y"].to_pylist()) == described(column.to_pylist())
    copied = source.map(copy.deepcopy)
    assert column_of(copied) == described(column.to_pylist())


@pytest.mark.parametrize("kind", LEAVES, ids=str)
def test_frames_agree_with_those_of_pyarrow_and_pandas(kind):
    rng = random.Random(str(kind))
    table = pa.table({"x": pa.array([random_value(rng, kind, 0.25) for _ in range(30)], kind)})
    frame = fr.from_arrow(table).to_pandas()
    theirs = table.to_pandas(integer_object_nulls=True)
    assert frame["x"].isna().tolist() == theirs["x"].isna().tolist()
    assert frame["x"].dropna().tolist() == theirs["x"].dropna().tolist()
    assert fr.from_pandas(frame).to_arrow()["x"].to_pylist() == table["x"].to_pylist()

    def pick(batch):
        return batch.iloc[::-2]

    picked = fr.from_arrow(table).map_batches(pick, batch_format="pandas").to_pandas()
    pd.testing.assert_frame_equal(picked, pick(frame).reset_index(drop=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cast_between_plain_types_can_be_undone_or_raises(seed):
    rng = random.Random(seed)
    for _ in range(10):
        first, second = rng.choice(LEAVES), rng.choice(LEAVES)
        column = pa.array([[random_value(rng, first, 0.1)]], pa.list_(first))
        try:
            cast = fr.from_arrow(pa.table({"x": column})).cast({"x": second}).to_arrow()["x"]
        except fr.SchemaError:
            continue
        if pa.types.is_temporal(second):
            if pa.types.is_integer(first):  # pyarrow casts a time only to an integer of its width
                cast = cast.cast(pa.list_(pa.int32() if second.bit_width == 32 else pa.int64()))
            back = cast.cast(column.type).combine_chunks()
            assert back.equals(column)
            continue
        (before,), (after,) = column[0].as_py(), cast[0].as_py()
        if pa.types.is_floating(second) and isinstance(before, float):
            assert after == pytest.approx(before, rel=2.0 ** -(second.bit_width // 2))
        elif isinstance(before, int | float) and isinstance(after, int | float):
            assert after == before


@pytest.mark.parametrize("seed", SEEDS)
def test_samples_of_tensors_come_out_as_they_were_returned(seed, tmp_path):
    rng = random.Random(seed)
    sample = random_sampler(rng)
    values = [sample() for _ in range(12)]
    numbers, value = in_blocks(rng, values)
    dataset = numbers.map(lambda row: {"id": row["id"], "x": value(row["id"])})
    expected = described(values)
    assert column_of(fr.from_items([{"x": each} for each in values])) == expected
    assert column_of(dataset) == column_of(dataset.materialize()) == expected
    assert column_of(dataset.map(copy.deepcopy)) == expected
    for batch_format in ("numpy", "pandas", "pyarrow"):
        assert column_of(dataset.map_batches(lambda b: b, batch_format=batch_format)) == expected
    shuffled = sorted(dataset.shuffle(seed).take(12), key=lambda row: row["id"])
    assert described([row["x"] for row in shuffled]) == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_dicts_whose_keys_and_kinds_vary_come_out_as_they_were_returned(seed):
    rng = random.Random(seed)
    values = [{"call": random_json(rng)} for _ in range(12)]
    numbers, value = in_blocks(rng, values)
    dataset = numbers.map(lambda row: {"x": value(row["id"])})
    assert column_of(dataset) == column_of(dataset.map(copy.deepcopy)) == described(values)
    (batch,) = dataset.iter_batches()
    assert described(list(batch["x"])) == described(list(dataset.to_pandas()["x"]))
    assert described(list(batch["x"])) == described(values)
