import os
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import flat
from support.sequences import (
    batches,
    check_resumes_at_every_step,
    documents_of,
    log_normal,
    steps,
    stored,
)

CASES = int(os.environ.get("FEEDRAIL_PROPERTY_CASES", 1000)) // 40
DOCUMENTS = documents_of([n * 7 % 23 for n in range(90)])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("documents"), DOCUMENTS)


def lengths_of(batch):
    return [len(row or []) for row in batch["ids"]]


def plain_batches(lengths, max_tokens, batch_size):
    made = [[]]
    for length in sorted(lengths):
        rows = len(made[-1]) + 1
        if rows > (batch_size or rows) or (max_tokens and rows * max(1, length) > max_tokens):
            made.append([])
        made[-1].append(length)
    return made


@pytest.mark.parametrize("seed", range(CASES))
def test_batches_are_those_of_plain_python_from_every_step(seed, tmp_path):
    rng = random.Random(seed)
    documents = documents_of(rng.choices([None, *range(21)], k=rng.randint(1, 50)))
    max_tokens, batch_size = rng.choice([(20, None), (64, None), (None, 4), (40, 3)])
    window = rng.choice([None, 8, 20])
    ds = stored(tmp_path, documents, rng.randint(1, 9))
    ds = ds.shuffle(window=11) if seed % 2 else ds
    bucketed = ds.bucket("ids", max_tokens=max_tokens, batch_size=batch_size, window=window)
    given = check_resumes_at_every_step(bucketed)
    assert all(batch["ids"] == [documents[n] for n in batch["n"]] for batch in given)
    assert bucketed.count() == len(documents)

    order = ds.to_arrow()["n"].to_pylist()
    for first in range(0, len(order), window or len(order)):
        rows = order[first:][:window]
        wanted = plain_batches([len(documents[n] or []) for n in rows], max_tokens, batch_size)
        own, given = given[: len(wanted)], given[len(wanted) :]
        assert sorted(map(lengths_of, own)) == sorted(wanted)
        assert sorted(flat(batch["n"] for batch in own)) == sorted(rows)
    assert not given


@pytest.mark.parametrize("sigma", [0.5, 1])
@pytest.mark.parametrize("size", [{"batch_size": 32}, {"max_tokens": 65_536}])
def test_it_pads_under_a_tenth_on_log_normal_lengths(sigma, size):
    ds = fr.from_arrow(log_normal(30_001, 600, sigma)).bucket("ids", **size)
    given = ds.iter_batches(batch_format="pyarrow")
    lengths = [pc.list_value_length(batch["ids"]).to_numpy() for batch in given]
    assert sum(map(np.sum, lengths)) > 0.9 * sum(len(each) * each.max() for each in lengths)
    assert abs(np.corrcoef([each.max() for each in lengths], range(len(lengths)))[0, 1]) < 0.2
    if "batch_size" in size:  # across several windows
        assert sorted(map(len, lengths)) == [17] + [32] * 937


def test_each_epoch_has_another_order_on_any_machine(backend, source):
    ds = pickle.loads(pickle.dumps(source.bucket("ids", batch_size=4)))
    loader = ds.iter_batches()
    first, second = ([batch["n"].tolist() for batch in loader] for _ in range(2))
    assert first != second and sorted(flat(first)) == sorted(flat(second))
    assert first == [each["n"] for each in batches(ds.with_options(threads=1, backend="local"))]
    loader.set_epoch(0)
    loader.seek(20)
    assert [batch["n"].tolist() for batch in loader] == first[20:]


@pytest.mark.parametrize("column", ["text", "size"])
def test_text_and_integers_are_lengths_and_all_columns_come_along(column):
    table = pa.table(
        {
            "text": ["aaaa", None, "b", "ccccc"],
            "size": pa.array([4, None, 1, 5], pa.uint8()),
            "kind": pa.array(["x", "y", "z", "x"]).dictionary_encode(),
            "point": [{"x": n, "tags": ["a"] * n} for n in range(4)],
            "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(16).reshape(4, 2, 2)),
        }
    )
    ds = fr.from_arrow(table).bucket(column, batch_size=2).shard(0, 1, streams=2)
    assert ds.schema() == table.schema
    given = sorted(
        ds.iter_batches(batch_format="pyarrow"), key=lambda each: each["size"].null_count
    )
    assert [each.schema for each in given] == [table.schema] * 2
    assert [each.to_pylist() for each in given] == [
        table.take(rows).to_pylist() for rows in ([0, 3], [1, 2])
    ]


def test_columns_can_be_chosen_and_batches_counted_afterwards(source):
    ds = source.bucket("ids", batch_size=5)
    numbers = [batch["n"] for batch in batches(ds)]
    narrow = ds.drop_columns("ids").rename_columns({"n": "m"})
    assert batches(narrow) == [{"m": each} for each in numbers]
    assert [batch["n"] for batch in batches(ds.limit(3))] == numbers[:3]
    assert sorted(batch["n"] for batch in batches(ds.shuffle())) == sorted(numbers)
    mixed = fr.mix([ds.repeat(), source.bucket("ids", batch_size=2).repeat()], [1, 1]).limit(20)
    assert {len(batch["n"]) for batch in batches(mixed)} == {2, 5}
    assert len(mixed.iter_batches(epoch=0)) == 20


@pytest.mark.parametrize("remainder", ["drop", "pad"])
@pytest.mark.parametrize(
    ("world", "streams"), [(2, None), (3, None), (7, None), (2, 8), (50, None)]
)
def test_ranks_get_equally_many_batches_and_few_rows_are_left(source, remainder, world, streams):
    ds = source.shuffle().bucket("ids", max_tokens=60)
    options = {"remainder": remainder, "streams": streams, "mask_column": "valid"}
    ranks = [batches(ds.shard(rank, world, **options)) for rank in range(world)]
    assert len({len(given) for given in ranks}) == 1
    given = flat(ranks)
    assert all(0 < len(batch["n"]) * max(1, *lengths_of(batch)) <= 60 for batch in given)
    valid = [
        n for batch in given for n, is_new in zip(batch["n"], batch["valid"], strict=True) if is_new
    ]
    assert len(valid) == len(set(valid))
    assert len(valid) == 90 if remainder == "pad" else len(valid) > 90 - (streams or world)
    assert sum(batch["valid"].count(False) for batch in given) < (streams or world)
    check_resumes_at_every_step(ds.shard(world - 1, world, **options))


@pytest.mark.parametrize("remainder", ["pad", "keep"])
def test_each_row_comes_once_across_a_change_of_the_world_size(source, remainder):
    ds = source.bucket("ids", max_tokens=40, window=25)
    options = {"remainder": remainder, "mask_column": "valid"}
    before = [steps(ds.shard(rank, 2, **options), most=3) for rank in range(2)]
    states = [given[-1][1] for given in before]
    after = [steps(ds.shard(rank, 3, **options), states) for rank in range(3)]
    seen = [batch["n"] for batch, _ in flat(before + after) if all(batch["valid"])]
    assert sorted(flat(seen)) == list(range(90))


@pytest.mark.parametrize("shard", ["finite", "endless", "counted"])
def test_streams_give_the_same_batches_at_every_world_size(source, shard):
    ds = source.shuffle().repeat(None if shard == "endless" else 1)
    ds = ds.bucket("ids", max_tokens=50, window=30)

    def run(world, state, turns):
        count = 16 // world if shard == "counted" else None
        ranks = [
            steps(ds.shard(rank, world, streams=4, rows_per_rank=count), state, turns * 4 // world)
            for rank in range(world)
        ]
        return [batch for batch, _ in flat(zip(*ranks, strict=True))], [
            given[-1][1] for given in ranks
        ]

    whole, _ = run(1, None, 4)
    before, states = run(2, None, 1)
    assert len(whole) == 16
    for world in (1, 4):
        assert before + run(world, states, 3)[0] == whole


def test_rows_per_rank_counts_batches(source):
    ds = source.bucket("ids", max_tokens=50).shard(1, 3, rows_per_rank=25)
    assert len(ds.iter_batches()) == len(batches(ds)) == 25


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda ds: ds.bucket("ids"), ValueError, "needs max_tokens, batch_size"),
        (lambda ds: ds.bucket("ids", batch_size=0), ValueError, "batch_size"),
        (lambda ds: ds.bucket("ids", max_tokens=21), fr.DataError, "length of 22 .* max_tokens=21"),
        (
            lambda ds: ds.cast({"n": "float32"}).bucket("n", batch_size=2),
            fr.SchemaError,
            "has no length",
        ),
        (
            lambda ds: ds.with_column("n", pc.field("n") - 1).bucket("n", batch_size=2),
            fr.DataError,
            "length in 'n' is -1",
        ),
    ],
)
def test_what_cannot_be_bucketed_is_an_error(source, use, error, message):
    with pytest.raises(error, match=message):
        use(source).take_all()


@pytest.mark.parametrize(
    "use",
    [
        lambda ds, _: ds.map(lambda row: row),
        lambda ds, _: ds.filter(expr=pc.field("n") > 1),
        lambda ds, _: ds.shuffle(window="all"),
        lambda ds, _: ds.train_test_split(0.5),
        lambda ds, _: ds.union(fr.range(1)),
        lambda ds, _: ds.materialize(),
        lambda ds, folder: ds.cache(folder, key="1"),
        lambda ds, _: ds.iter_batches(batch_size=8),
        lambda ds, _: ds.iter_batches(drop_last=True),
    ],
)
def test_what_would_break_the_batches_up_is_refused(source, use, tmp_path):
    with pytest.raises(ValueError, match=r"bucket\(\)"):
        use(source.bucket("ids", batch_size=4), tmp_path)


def test_other_consumers_get_the_rows(source, tmp_path):
    ds = source.bucket("ids", batch_size=4)
    ds.write_parquet(tmp_path)
    assert fr.read_parquet(tmp_path).to_arrow().equals(ds.to_arrow())
    assert sorted(row["n"] for row in ds.take_all()) == list(range(90))
    assert "ids" in ds._repr_html_()
    assert source.limit(0).map(lambda row: row).bucket("ids", batch_size=4).take_all() == []


def test_a_batch_of_a_repeated_dataset_is_not_filled_with_copies_of_a_row(source):
    ds = source.repeat().bucket("ids", batch_size=5)
    for shared in (ds, ds.shard(0, 2)):
        assert all(len(set(batch["n"])) == 5 for batch in batches(shared, most=40))
