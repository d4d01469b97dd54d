"""`from_source`: a user's own splits."""

import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr
from support import all_ids, flat, ids

SIZES = [2500, 0, 7, 1300]
EVERY = list(range(sum(SIZES)))


class Uncounted:
    num_splits = len(SIZES)

    def __init__(self, page=300):
        self.page = page
        self.reads = []

    def read(self, split, first_row):
        self.reads.append((split, first_row))
        numbers = sum(SIZES[:split]) + np.arange(first_row, SIZES[split])
        for start in range(0, len(numbers), self.page):
            yield self.batch(numbers[start : start + self.page])

    def batch(self, numbers):
        return {"id": numbers}


class Counted(Uncounted):
    def count(self, split):
        return SIZES[split]


KINDS = pytest.mark.parametrize("kind", [Counted, Uncounted])


@KINDS
def test_the_rows_are_those_of_the_splits_in_order(kind, backend):
    dataset = fr.from_source(kind())
    assert all_ids(dataset) == all_ids(pickle.loads(pickle.dumps(dataset))) == EVERY
    assert dataset.count() == len(EVERY)
    shuffled = all_ids(dataset.shuffle(1, window=500))
    assert sorted(shuffled) == EVERY != shuffled


def test_counts_give_a_length_without_reading():
    source = Counted()
    assert len(fr.from_source(source).iter_batches(batch_size=100)) == 39
    assert fr.from_source(source).count() == len(EVERY)
    assert source.reads == []
    with pytest.raises(TypeError, match="no length"):
        len(fr.from_source(Uncounted()).iter_batches())


def test_counts_give_equal_shards(backend):
    shares = [all_ids(fr.from_source(Counted()).shard(rank, 3)) for rank in range(3)]
    assert [len(share) for share in shares] == [len(EVERY) // 3] * 3
    assert sorted(flat(shares)) == EVERY


def test_without_counts_ranks_get_whole_splits():
    dataset = fr.from_source(Uncounted())
    shares = [all_ids(dataset.shard(rank, 2, remainder="keep")) for rank in range(2)]
    assert all(shares) and sorted(flat(shares)) == EVERY
    with pytest.raises(fr.UsageError, match="rows_per_rank"):
        all_ids(dataset.shard(0, 2))


def after(dataset, batches, batch_size=100):
    loader = dataset.iter_batches(batch_size=batch_size)
    running = iter(loader)
    list(itertools.islice(running, batches))
    return loader.state_dict(), running


@KINDS
def test_resuming_enters_a_split_at_the_first_row_that_is_left(kind, backend):
    state, _ = after(fr.from_source(kind()), 17)
    source = kind()
    resumed = fr.from_source(source).iter_batches()
    resumed.load_state_dict(state)
    assert flat(ids(resumed)) == EVERY[1700:]
    assert backend == "ray" or [read for read in source.reads if read[0] == 0] == [(0, 1700)]


@pytest.mark.parametrize("row_bytes", [1, 6000])
def test_blocks_and_draws_do_not_depend_on_where_batches_end(row_bytes):
    class Wide(Counted):
        def batch(self, numbers):
            return {"id": numbers, "pad": [bytes(row_bytes * (1 + n % 3)) for n in numbers]}

    def drawing(page):
        return fr.from_source(Wide(page)).map_batches(
            lambda batch: {"id": fr.rng().integers(2**62, size=len(batch["id"]))}, batch_size=50
        )

    state, running = after(drawing(77), 13)
    resumed = drawing(1000).iter_batches(batch_size=100)
    resumed.load_state_dict(state)
    assert ids(resumed) == ids(running)


def test_a_state_is_refused_for_other_counts():
    other = Counted()
    other.count = lambda split: SIZES[split] + 1
    with pytest.raises(fr.UsageError, match="other data"):
        fr.from_source(other).iter_batches().load_state_dict(after(fr.from_source(Counted()), 1)[0])


@pytest.mark.ray_sample(every=2)
@pytest.mark.parametrize(
    ("count", "complaint"),
    [(2400, "on to row 2500"), (2499, "on to"), (2501, "only up to row 2500")],
)
def test_a_read_that_breaks_its_count_is_an_error(count, complaint, backend):
    class Wrong(Uncounted):
        def count(self, split):
            return SIZES[split] if split else count

    with pytest.raises(fr.DataError, match=rf"split 0: count\(\) gave {count} rows.*{complaint}"):
        all_ids(fr.from_source(Wrong()))


def test_a_schema_is_known_beforehand_and_enforced(backend):
    class Typed(Counted):
        schema = pa.schema({"half": pa.float32(), "id": pa.int16()})

        def batch(self, numbers):
            return {"id": numbers.tolist(), "half": numbers / 2}

    source = Typed()
    dataset = fr.from_source(source)
    assert dataset.schema() == Typed.schema and source.reads == []
    assert dataset.to_arrow().schema == Typed.schema
    assert dataset.select_columns("half").take(2) == [{"half": 0}, {"half": 0.5}]
    source.schema = pa.schema({"id": pa.int8()})
    with pytest.raises(fr.SchemaError, match=r"from_source, split 0.*'id'"):
        fr.from_source(source).take_all()


def test_an_exception_arrives_as_itself_after_the_rows_before_it():
    class Failing(Uncounted):
        def read(self, split, first_row):
            yield {"id": [1, 2]}
            raise KeyError("gone")

    batches = iter(fr.from_source(Failing()).iter_batches(batch_size=2))
    assert ids([next(batches)]) == [[1, 2]]
    with pytest.raises(KeyError, match="gone") as caught:
        next(batches)
    assert "from_source, split 0" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("change", "error", "complaint"),
    [
        ({"read": None}, TypeError, "from_generator"),
        ({"num_splits": -1}, fr.UsageError, "num_splits must be at least 0"),
        ({"count": 5}, TypeError, r"count\(split\)"),
        ({"count": lambda split: None}, TypeError, r"count\(0\) must be an integer"),
        ({"count": lambda split: -1}, fr.UsageError, r"count\(0\) must be at least 0"),
        ({"count": lambda split: 2**62}, fr.UsageError, "too many"),
        ({"schema": {"id": "int64"}}, TypeError, "pyarrow.Schema"),
    ],
)
def test_a_source_of_another_form_is_explained(change, error, complaint):
    source = Counted()
    vars(source).update(change)
    with pytest.raises(error, match=complaint):
        fr.from_source(source).take_all()


@KINDS
def test_row_ids_are_the_rows_numbers_in_any_order_and_on_any_rank(kind):
    source = kind()
    generated = fr.from_generator(lambda split: source.read(split, 0), 4, include_row_ids=True)
    for dataset in fr.from_source(source, include_row_ids=True), generated:
        rows = dataset.shuffle(window=100).shard(1, 2, remainder="keep").to_arrow()
        assert len(rows) and rows["row_id"].equals(rows["id"])


def test_seeking_enters_a_counted_split_without_replay():
    source = Counted()
    loader = fr.from_source(source).iter_batches(batch_size=100)
    loader.seek(17)
    assert flat(ids(loader)) == EVERY[1700:]
    assert [read for read in source.reads if read[0] == 0] == [(0, 1700)]
    assert flat(ids(loader)) == EVERY
