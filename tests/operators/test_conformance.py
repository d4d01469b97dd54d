"""What every operator that changes the order or the choice of rows must do.

A new one adds an entry to OPERATORS.
"""

import collections
import itertools
import json
import pickle
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from extending.methods import sort_within

import feedrail as fr
from support import flat, ids
from support.key_hash import is_test_key

ROWS = list(range(240))


class Operator(NamedTuple):
    name: str  # in the statistics
    apply: Callable[[fr.Dataset], fr.Dataset]
    rows: list[int]  # that come out, in any order
    has_length: bool = True  # in one process, without running
    is_counted: bool = True  # under equal shards, so that one rank's state tells of all


OPERATORS = [
    Operator("limit", lambda ds: ds.limit(180), ROWS[:180]),
    Operator("repeat", lambda ds: ds.repeat(2), ROWS * 2),
    Operator("shuffle", lambda ds: ds.shuffle(window=50), ROWS),
    Operator("shuffle", lambda ds: ds.shuffle(window="all"), ROWS),
    Operator("union", lambda ds: ds.union(ds), ROWS * 2),
    Operator("mix", lambda ds: fr.mix([ds, ds], [1, 3]), ROWS * 2),
    Operator("sort_within", lambda ds: sort_within(ds, "key", window=50), ROWS),
    Operator("sample", lambda ds: ds.sample(2), ROWS * 2, has_length=False, is_counted=False),
    Operator(
        "train_test_split",
        lambda ds: ds.train_test_split(0.25, seed=3, by="id")[0],
        [n for n in ROWS if not is_test_key([n], 0.25, 3)],
        has_length=False,
    ),
]


@pytest.fixture(params=OPERATORS, ids=lambda operator: operator.name)
def operator(request):
    return request.param


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    file = tmp_path_factory.mktemp("rows") / "rows.parquet"
    table = pa.table({"id": ROWS, "key": [n * 37 % 101 for n in ROWS], "other": ROWS})
    pq.write_table(table, file, row_group_size=35)
    return fr.read_parquet(file)


@pytest.fixture
def ds(operator, source):
    return operator.apply(source)


def batches(ds, state=None):
    loader = ds.iter_batches(batch_size=10, epoch=0)
    if state is not None:
        loader.load_state_dict(state)
    return ids(loader)


def stopped(ds, steps):
    with ds.iter_batches(batch_size=10, epoch=0) as loader:
        taken = ids(itertools.islice(loader, steps))
        return taken, json.loads(json.dumps(loader.state_dict()))


def test_the_rows_and_their_count_do_not_depend_on_the_machine(operator, ds):
    whole = batches(ds)
    assert sorted(flat(whole)) == sorted(operator.rows)
    assert batches(ds.with_options(threads=1, memory_limit="64KiB")) == whole
    assert ds.count() == len(operator.rows)
    if operator.has_length:
        assert len(ds.iter_batches(batch_size=10, epoch=0)) == len(whole)


def test_fewer_columns_give_the_same_rows(ds):
    narrow = ds.select_columns("id")
    assert narrow.to_arrow().equals(ds.to_arrow().select(["id"]))
    assert "other" not in narrow.explain()


def test_a_filter_that_follows_keeps_the_rows_that_it_should(operator, ds):
    kept = flat(batches(ds.filter(expr=pc.field("id") >= 100)))
    expected = [n for n in flat(batches(ds)) if n >= 100]
    # A shuffle's windows hold other rows once whole row groups are left out.
    assert sorted(kept) == sorted(expected) if operator.name == "shuffle" else kept == expected


def test_a_split_that_follows_has_each_row_on_one_side(operator, ds):
    train, test = (flat(batches(side)) for side in ds.train_test_split(0.3, seed=1))
    assert sorted(train + test) == sorted(operator.rows) and test and not set(train) & set(test)


def test_a_shuffle_that_follows_draws_from_all_over_the_source(operator):
    ds = operator.apply(fr.range(100_000).with_column("key", pc.field("id"))).shuffle(window=1000)
    last = max(ds.take_batch(500)["id"])
    assert last < 180 if operator.name == "limit" else last > 50_000


@pytest.mark.parametrize("world", [2, 7])
def test_ranks_share_the_rows(operator, ds, world):
    kept = [flat(batches(ds.shard(rank, world, remainder="keep"))) for rank in range(world)]
    assert sorted(flat(kept)) == sorted(operator.rows)
    equal = [flat(batches(ds.shard(rank, world))) for rank in range(world)]
    assert {len(rows) for rows in equal} == {len(operator.rows) // world}
    assert collections.Counter(flat(equal)) <= collections.Counter(operator.rows)


def test_resuming_after_any_batch_gives_the_rest(ds):
    whole = batches(ds)
    for steps in range(1, len(whole)):
        before, state = stopped(ds, steps)
        assert before + batches(ds, state) == whole


def test_resuming_on_other_ranks_gives_each_remaining_row_once(operator, ds):
    remainder = "drop" if operator.is_counted else "keep"
    taken, states = zip(
        *(stopped(ds.shard(rank, 2, remainder=remainder), 3) for rank in range(2)), strict=True
    )
    state = states[0] if operator.is_counted else states
    taken += tuple(batches(ds.shard(rank, 3, remainder=remainder), state) for rank in range(3))
    seen, expected = collections.Counter(flat(flat(taken))), collections.Counter(operator.rows)
    assert seen <= expected
    assert (expected - seen).total() == (len(operator.rows) % 3 if operator.is_counted else 0)


def test_a_state_is_refused_without_the_operator(ds, source):
    with pytest.raises(fr.UsageError, match="another plan"):
        batches(source, stopped(ds, 1)[1])


def test_a_pickled_dataset_gives_the_same_rows(ds):
    assert batches(pickle.loads(pickle.dumps(ds))) == batches(ds)


def test_the_statistics_count_its_rows(operator, ds):
    batches(ds)
    (step,) = [each for each in ds.stats().to_dict()["operators"] if each["name"] == operator.name]
    assert step["rows"]["total"] == len(operator.rows)


def test_no_rows_give_no_rows_with_their_columns(operator, source):
    empty = operator.apply(source.filter(expr=pc.field("id") < 0)).to_arrow()
    assert empty.num_rows == 0 and empty.schema == source.schema()


def test_ray_gives_the_batches_of_this_process_and_resumes_its_state(ds, ray_cluster):
    ds = ds.map_batches(lambda batch: batch).shard(1, 2)
    before, state = stopped(ds.with_options(backend="local"), 3)
    assert before + batches(ds.with_options(backend="ray"), state) == batches(ds)
