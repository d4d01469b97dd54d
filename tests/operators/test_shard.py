"""Dealing rows to ranks."""

import collections

import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids, flat, ids
from support.numbered import files

pytestmark = pytest.mark.usefixtures("backend")

LAYOUTS = [[103], [1, 100, 0, 2], [5] * 20 + [3], [2]]


@pytest.mark.parametrize("sizes", LAYOUTS)
@pytest.mark.parametrize("kind", ["parquet", "tfrecords"])
@pytest.mark.parametrize("world", [1, 3, 7])
@pytest.mark.parametrize("remainder", ["drop", "pad", "keep"])
@pytest.mark.ray_sample(every=7)
def test_ranks_share_the_rows_evenly(tmp_path, sizes, kind, world, remainder):
    read, total = files(tmp_path, sizes, kind), sum(sizes)
    loaders = [
        read().shard(rank, world, remainder=remainder).shuffle(window=30).iter_batches(batch_size=8)
        for rank in range(world)
    ]
    shards = [ids(loader) for loader in loaders]
    assert [len(loader) for loader in loaders] == [len(shard) for shard in shards]
    counts = [len(flat(shard)) for shard in shards]
    rows = flat(flat(shards))
    stats = [loader.stats().to_dict()["iterator"] for loader in loaders]
    dropped, repeated = (
        sum(rank[name] for rank in stats) for name in ("rows_dropped", "rows_repeated")
    )
    assert max(counts) - min(counts) <= (remainder == "keep")
    assert dropped == total - len(set(rows)) == (total % world if remainder == "drop" else 0)
    assert repeated == len(rows) - len(set(rows)) == (-total % world if remainder == "pad" else 0)


@pytest.mark.local_only
def test_a_rank_transforms_only_its_own_rows_wherever_shard_is_written():
    seen = []
    dataset = fr.range(90).map(lambda row: seen.append(row["id"]) or row).shuffle().shard(1, 3)
    assert sorted(all_ids(dataset)) == sorted(seen)
    assert len(seen) == 30


def test_a_rank_reads_only_its_part_of_one_huge_file(tmp_path):
    fr.range_tensor(8000, shape=(4000,), override_num_blocks=1).write_tfrecords(tmp_path)
    (file,) = tmp_path.iterdir()
    loader = fr.read_tfrecords(file).shard(2, 4).iter_batches()
    for _ in range(2):
        assert [n for batch in loader for n in batch["data"][:, 0]] == list(range(4000, 6000))
    assert loader.stats().to_dict()["io"]["bytes"] < file.stat().st_size / 2


def test_a_rank_gets_other_rows_in_another_epoch():
    loader = fr.range(1000).shuffle().shard(0, 2).iter_batches()
    first, second = set(flat(ids(loader))), set(flat(ids(loader)))
    assert 100 < len(first & second) < 400


def test_equal_shards_give_equally_many_whole_blocks(tmp_path):
    read = files(tmp_path, [1, 1, 1, 97])
    assert (
        len({len(list(read().shard(rank, 3).iter_batches(batch_size=None))) for rank in range(3)})
        == 1
    )


def test_a_native_filter_is_counted(tmp_path):
    dataset = (
        files(tmp_path, [50, 50])()
        .with_column("twice", pc.field("id") * 2)
        .filter(expr=pc.field("twice") < 62)
    )
    assert [all_ids(dataset.shard(rank, 3)) for rank in range(3)] == [
        list(range(10)),
        list(range(11, 21)),
        list(range(21, 31)),
    ]


CHANGES = {
    "filter": lambda ds: ds.filter(lambda row: row["id"] < 40),
    "flat_map": lambda ds: ds.flat_map(lambda row: [row] * (row["id"] < 40)),
    "map_batches": lambda ds: ds.map_batches(lambda batch: {"id": batch["id"][batch["id"] < 40]}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_count_needs_rows_per_rank_or_unequal_shards(change):
    dataset = CHANGES[change](fr.range(60))
    with pytest.raises(ValueError, match="rows_per_rank"):
        all_ids(dataset.shard(1, 2))
    assert flat(all_ids(dataset.shard(rank, 2, remainder="keep")) for rank in range(2)) == list(
        range(40)
    )
    assert all_ids(dataset.shard(0, 2, rows_per_rank=25)) == list(range(25))
    assert all_ids(dataset.shard(1, 2, rows_per_rank=25)) == (list(range(30, 40)) * 3)[:25]
    with pytest.warns(UserWarning, match="no row is left of the share of rank 3"):
        assert len(all_ids(dataset.shard(3, 4, rows_per_rank=5))) == 5


@pytest.mark.parametrize(
    "shard",
    [
        lambda ds, rank: ds.shard(rank, 3, rows_per_rank=50),
        lambda ds, rank: ds.repeat().shard(rank, 3),
        lambda ds, rank: ds.repeat().shard(0, 1, streams=3),
    ],
)
def test_ranks_that_could_only_get_the_same_rows_are_all_refused(shard):
    dataset = fr.from_generator(lambda shard: [{"id": range(100)}], 2)
    for rank in range(3):
        with pytest.raises(ValueError, match="3 ranks or streams.*only 2 shards"):
            shard(dataset, rank).take(1)


def test_draws_differ_when_a_rank_wraps_around():
    dataset = fr.range(100).map(lambda row: {**row, "drawn": fr.rng().random()})
    rows = dataset.shard(1, 2, rows_per_rank=200).take_all()
    assert [row["id"] for row in rows] == list(range(50, 100)) * 4
    assert len({row["drawn"] for row in rows}) == 200


@pytest.mark.filterwarnings("ignore:.*skipped bad input")
@pytest.mark.parametrize("streams", [None, 8])
@pytest.mark.parametrize("bad", [(), (4, 5, 30)])
def test_the_mask_is_true_once_for_every_row(streams, bad):
    rows = fr.range(33).map(
        lambda row: {"id": row["id"] // (row["id"] not in bad)}, on_error="skip"
    )
    shards = [
        rows.shard(rank, 4, remainder="pad", mask_column="valid", streams=streams).take_all()
        for rank in range(4)
    ]
    assert {len(shard) for shard in shards} == {10 if streams else 9}
    valid = [row["id"] for row in flat(shards) if row["valid"]]
    assert sorted(valid) == [n for n in range(33) if n not in bad]


def test_later_steps_see_the_mask_and_a_taken_name_is_refused():
    padded = fr.range(5).shard(1, 2, remainder="pad", mask_column="valid")
    assert padded.columns() == ["id", "valid"]
    assert all_ids(padded.map(lambda row: {"id": row["id"] if row["valid"] else -1})) == [3, 4, -1]
    with pytest.raises(fr.SchemaError, match="already has one"):
        fr.range(5).shard(1, 2, mask_column="id").take()


def test_generator_shards_are_dealt_whole():
    dataset = fr.from_generator(lambda shard: [{"id": [shard] * shard}], 6)
    rows = flat(all_ids(dataset.shard(rank, 4, remainder="keep")) for rank in range(4))
    assert collections.Counter(rows) == {n: n for n in range(1, 6)}
    with pytest.raises(ValueError, match="cannot be counted.*rows_per_rank"):
        all_ids(dataset.shard(0, 2))


def test_a_limit_after_shard_is_for_each_rank_and_before_it_for_all():
    assert [all_ids(fr.range(100).shard(rank, 2).limit(3)) for rank in range(2)] == [
        [0, 1, 2],
        [50, 51, 52],
    ]
    assert [all_ids(fr.range(100).limit(4).shard(rank, 2)) for rank in range(2)] == [[0, 1], [2, 3]]


def test_the_rank_is_looked_up_when_iteration_starts(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    loader = fr.range(6).shard().iter_batches()
    with pytest.warns(UserWarning, match="reads every row"):
        assert flat(ids(loader)) == list(range(6))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert flat(ids(loader)) == [4, 5]
    monkeypatch.setenv("RANK", "3")
    with pytest.raises(ValueError, match="RANK"):
        ids(loader)


@pytest.mark.local_only
def test_looking_at_a_sharded_dataset_runs_its_function_on_few_rows():
    seen = []
    dataset = fr.range(200_000).map(lambda row: seen.append(1) or row).shard(0, 2)
    assert dataset.take(1) == [{"id": 0}]
    assert dataset.columns() == ["id"]
    assert len(seen) < 10_000
    assert len(next(iter(dataset.iter_batches(batch_size=None)))["id"]) == 1024


@pytest.mark.filterwarnings("ignore:no row is left")
def test_an_endless_rank_that_is_filtered_to_nothing_does_not_leave_the_others_waiting():
    upper = fr.range(100).filter(lambda row: row["id"] > 60)
    with pytest.raises(ValueError, match="rank 0.*rows_per_rank"):
        upper.repeat().shard(0, 2).take(50)
    assert upper.repeat().shard(0, 2, remainder="keep").take(50) == []
    for rank in range(2):
        assert len(upper.shard(rank, 2, rows_per_rank=5).repeat().take(50)) == 50


def test_a_limit_does_not_fill_such_a_rank_with_the_rows_of_others():
    upper = fr.range(100).filter(lambda row: row["id"] > 60)
    with pytest.raises(ValueError, match="rank 0.*rows_per_rank"):
        all_ids(upper.repeat().shard(0, 2).limit(50))


@pytest.mark.parametrize(("least", "count"), [(256, 0), (255, 5)])
def test_a_limit_of_an_endless_repeat_counts_only_rows_that_exist(least, count):
    dataset = fr.range(256).filter(lambda row: row["id"] >= least).repeat().limit(5)
    assert dataset.count() == len(dataset.take_all()) == count
