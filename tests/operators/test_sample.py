"""sample: how often each row comes, and that the draws are new where they should be."""

import collections
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids, flat, ids
from support.numbered import files, take


def assert_drawn(copies, rate):
    """Within five standard deviations of independent draws."""
    assert set(copies) <= {math.floor(rate), math.ceil(rate)}
    chance = rate % 1
    assert abs(np.mean(copies) - rate) <= 5 * math.sqrt(chance * (1 - chance) / len(copies))


@pytest.mark.parametrize("rate", [0, 0.01, 0.5, 1, 1.25, 3, np.float32(7.5)])
def test_a_row_comes_as_often_as_its_rate_and_in_its_place(rate):
    rows = all_ids(fr.range(20_000, override_num_blocks=7).sample(rate))
    assert rows == sorted(rows)
    assert_drawn(np.bincount(np.array(rows, int), minlength=20_000), rate)


def test_an_expression_gives_each_row_its_rate(backend):
    rates = [0, 0.1, 1, 2.5, 40.75]
    ds = fr.from_numpy({"id": np.arange(10_000), "weight": np.tile(rates, 2000) * 2})
    rows = all_ids(ds.sample(pc.field("weight") / 2).select_columns("id"))
    for first, rate in enumerate(rates):
        assert_drawn(np.bincount(rows, minlength=10_000)[first::5], rate)


@pytest.mark.parametrize(
    "rates",
    [
        pa.array([0, 1, 1], "uint8"),
        pa.array([False, True, True]),
        pa.array([0, 1, 1], "float32").dictionary_encode(),
        pa.array([Decimal("0.0"), Decimal("1.0"), Decimal("1.0")]),
    ],
    ids=lambda rates: str(rates.type),
)
def test_any_kind_of_number_is_a_rate(rates):
    ds = fr.from_arrow(pa.table({"id": [0, 1, 2], "rate": rates}))
    assert ds.sample(pc.field("rate")).to_arrow()["id"].to_pylist() == [1, 2]


def test_copies_have_all_the_values_of_their_row():
    table = pa.table(
        {
            "id": range(300),
            "text": [None if n % 7 == 0 else "x" * (n * 37 % 2000) for n in range(300)],
            "tokens": [list(range(n % 11)) for n in range(300)],
            "kind": pa.array(["a", "b", None] * 100).dictionary_encode(),
        }
    )
    sampled = fr.from_arrow(table).sample(pc.bit_wise_and(pc.field("id"), 7)).to_arrow()
    expected = table.take([n for n in range(300) for _ in range(n % 8)])
    assert sampled.schema == table.schema and sampled.to_pylist() == expected.to_pylist()


def overlap(first, second):
    """About a half for independent draws at a rate of a half."""
    return len(set(first) & set(second)) / len(set(first))


def test_each_epoch_repetition_input_and_seed_draws_anew(backend):
    ds = fr.range(4000).sample(0.5)
    loader = ds.iter_batches(epoch=0)
    first, second = flat(ids(loader)), flat(ids(loader))
    assert all_ids(ds) == first and 0.4 < overlap(first, second) < 0.6
    for twice in (ds.repeat(2), ds.union(ds), fr.range(4000).repeat(2).sample(0.5)):
        times = collections.Counter(collections.Counter(all_ids(twice)).values())
        assert 850 < times[2] < 1150 and 1800 < times[1] < 2200
    for other in (ds.with_options(seed=1), fr.range(4000).sample(0.5, seed=1)):
        assert 0.4 < overlap(first, all_ids(other)) < 0.6


def test_a_sample_of_a_sample_draws_anew():
    assert 850 < len(all_ids(fr.range(4000).sample(0.5, seed=1).sample(0.5, seed=1))) < 1150


def test_its_own_seed_counts_instead_of_the_plans_and_column_steps_change_no_draw():
    expected = all_ids(fr.range(1000).sample(0.5, seed=3))
    assert all_ids(fr.range(1000).sample(0.5, seed=3).with_options(seed=9)) == expected
    assert all_ids(fr.range(1000).cast({"id": "int64"}).sample(0.5, seed=3)) == expected


def test_later_steps_draw_anew_for_each_block_of_copies():
    def noise(batch):
        return {"id": fr.rng().integers(2**62, size=len(batch["id"]))}

    drawn = all_ids(fr.range(1).sample(50_000).map_batches(noise))
    assert (len(set(drawn)), len(drawn)) == (50_000, 50_000)


def test_threads_the_back_end_and_a_resume_change_no_draw(tmp_path, backend):
    ds = files(tmp_path, [300, 0, 50, 700])().sample(20.5).shuffle(window=3000).sample(0.3)
    here = ds.with_options(backend="local", threads=1)
    whole = ids(here.iter_batches(epoch=0))
    before, state = take(here.iter_batches(epoch=0), 7)
    loader = ds.with_options(threads=4).iter_batches()
    loader.load_state_dict(state)
    assert before + ids(loader) == whole


@pytest.mark.parametrize("rate", [0.5, 2.25])
def test_equal_shards_of_a_fixed_rate_have_the_expected_count(rate, tmp_path):
    ds = files(tmp_path, [300, 500])().sample(rate)
    assert [len(all_ids(ds.shard(rank, 2))) for rank in range(2)] == [400 * rate] * 2


def test_equal_shards_of_other_rates_need_rows_per_rank(tmp_path):
    ds = (
        files(tmp_path, [300, 200])().sample(pc.field("id") / 250.0).filter(expr=pc.field("id") > 9)
    )
    with pytest.raises(fr.UsageError, match=r"changes the number of rows.*rows_per_rank"):
        all_ids(ds.shard(0, 2))
    assert len(all_ids(ds.shard(0, 2, rows_per_rank=150))) == 150


def test_a_sharded_sample_draws_anew_in_each_epoch(tmp_path):
    ds = files(tmp_path, [1000, 1000])().sample(0.5)
    loader = ds.shard(0, 2, remainder="keep").iter_batches()
    assert 0.35 < overlap(flat(ids(loader)), flat(ids(loader))) < 0.65


def test_a_large_row_with_a_high_rate_gives_no_large_block():
    sizes = [2**18 if n % 500 == 7 else 1 for n in range(2000)]
    table = pa.table(
        {"data": [bytes(size) for size in sizes], "rate": [min(size, 50) for size in sizes]}
    )
    ds = fr.from_arrow(table).sample(pc.field("rate"))
    blocks = [
        (block.num_rows, block.nbytes)
        for block in ds.iter_batches(batch_size=None, batch_format="pyarrow")
    ]
    assert sum(rows for rows, _ in blocks) == 1996 + 4 * 50
    assert max(size for _, size in blocks) <= 1.1 * table.nbytes and len(blocks) < 100


def test_the_highest_rate_gives_its_first_rows_at_once():
    assert all_ids(fr.range(10**6).sample(10**9).limit(3)) == [0, 0, 0]


@pytest.mark.parametrize("rate", [-0.1, math.nan, math.inf, 2e9])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(fr.UsageError, match="from 0 to a billion"):
        fr.range(3).sample(rate)
    ds = fr.from_numpy({"weight": np.array([1, rate, 1])}).sample(pc.field("weight"))
    with pytest.raises(fr.DataError, match=r"sample.*rate weight is \S+ for a row.*from 0 to"):
        ds.count()


def test_other_mistakes_are_explained():
    ds = fr.from_arrow(pa.table({"weight": [1, None], "name": ["a", "b"]}))
    with pytest.raises(fr.DataError, match=r"rate weight is null for a row.*fill_null"):
        ds.sample(pc.field("weight")).count()
    with pytest.raises(fr.SchemaError, match="gives string, not a number"):
        ds.sample(pc.field("name")).schema()
    with pytest.raises(fr.SchemaError, match="'wait'"):
        ds.sample(pc.field("wait")).schema()
    for rate in ("weight", True, None):
        with pytest.raises(TypeError, match="a number, or an expression"):
            ds.sample(rate)
