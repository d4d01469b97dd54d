"""shuffle(window="all") is a uniform permutation of the rows of any plan."""

import collections
import itertools
import math
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image

import feedrail as fr
from support import all_ids, flat, ids
from support.memory import assert_bounded
from support.staging import entries, own_cache_home  # noqa: F401

ROWS = 300
ID = pc.field("id")


def orders(count, times, seed=0):
    """One order for each repetition."""
    ds = fr.range(count).shuffle(seed, window="all").repeat(times).with_options(threads=1)
    return ds.to_arrow()["id"].to_numpy().reshape(times, count)


def assert_even(counts, freedom=None):
    """Pearson's statistic is within five deviations of its mean, by Wilson and Hilferty."""
    counts = np.asarray(counts).ravel()
    freedom = freedom or counts.size - 1
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    variance = 2 / (9 * freedom)
    assert abs((statistic / freedom) ** (1 / 3) - 1 + variance) < 5 * math.sqrt(variance)


@pytest.mark.parametrize("count", [3, 4, 5])
def test_every_order_of_a_few_rows_is_equally_likely(count):
    seen = collections.Counter(map(tuple, orders(count, 2400)))
    assert set(seen) == set(itertools.permutations(range(count)))
    assert_even(list(seen.values()))


def test_orders_are_odd_as_often_as_even():
    def is_odd(order):
        return np.triu(order[:, None] > order).sum() % 2

    assert 110 < sum(map(is_odd, orders(256, 300))) < 190


@pytest.mark.parametrize("count", [1024, 66_000])
def test_a_row_tells_nothing_of_its_place_or_of_its_neighbours(count):
    drawn = orders(count, 200_000 // count)
    assert (np.sort(drawn) == np.arange(count)).all()
    places = np.broadcast_to(np.arange(count), drawn.shape)
    for part in (lambda n: n * 16 // count, lambda n: n % 16):
        for a, b in [(places, drawn), (drawn[:, :-1], drawn[:, 1:]), (drawn[:-1], drawn[1:])]:
            assert_even(np.bincount((part(a) * 16 + part(b)).ravel()), freedom=15 * 15)


def test_the_order_follows_from_the_seed_and_the_epoch():
    ds = fr.range(ROWS).shuffle(7, window="all")
    loader = ds.iter_batches(epoch=0)
    first, second = flat(ids(loader)), flat(ids(loader))
    assert first != second == flat(ids(ds.iter_batches(epoch=1)))
    assert first == all_ids(pickle.loads(pickle.dumps(ds)).with_options(seed=3, threads=1))
    assert first != all_ids(fr.range(ROWS).shuffle(8, window="all"))
    assert first[:6] == [249, 114, 168, 95, 29, 118]  # Stored states rely on it.


def test_a_huge_range_needs_no_table_of_its_rows():
    rows = fr.range(10**11).shuffle(window="all").shard(5, 64).take_batch(1000)["id"]
    assert len(set(rows)) == 1000 and rows.max() > 9 * 10**10


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The same rows, where they are read in place and where they are staged."""
    folder = tmp_path_factory.mktemp("rows")
    rows = np.zeros(ROWS, [("id", "i8"), ("label", "i8")])
    rows["id"], rows["label"] = np.arange(ROWS), np.arange(ROWS) // 30
    for number, part in enumerate(np.split(rows, [100, 101])):
        np.save(folder / f"{number}.npy", part)
        pq.write_table(pa.table({n: part[n] for n in rows.dtype.names}), folder / f"{number}.pq")
    return {
        "memory": lambda **options: fr.from_numpy({n: rows[n] for n in ("id", "label")}, **options),
        "npy": lambda **options: fr.read_numpy(folder / "*.npy", **options),
        "parquet": lambda **options: fr.read_parquet(folder / "*.pq", **options),
    }


def doubled(row):
    return [row, row | {"id": row["id"] + ROWS}]


# Plans whose permutation is that of their own output, and whether it takes no staging.
BEFORE = {
    "source": (lambda ds: ds, True),
    "filter": (lambda ds: ds.filter(expr=pc.field("label") != 3), True),
    "no rows": (lambda ds: ds.filter(expr=ID < 0), True),
    "filters": (
        lambda ds: ds.filter(expr=ID > 9).drop_columns("label").filter(expr=ID != 77),
        True,
    ),
    "limit": (lambda ds: ds.filter(expr=ID > 50).limit(120), True),
    "split": (lambda ds: ds.limit(250).train_test_split(0.3)[0].train_test_split(0.2)[0], True),
    "split by key": (lambda ds: ds.train_test_split(0.4, by="label")[0], True),
    "columns": (lambda ds: ds.with_column("id", ID * 2).rename_columns({"label": "y"}), True),
    "union": (lambda ds: ds.limit(9).union(ds.filter(expr=ID > 99).cast({"id": "int32"})), True),
    "map": (lambda ds: ds.map(lambda row: {"id": row["id"] + 1}), True),
    "repeat": (lambda ds: ds.repeat(2), False),
    "flat_map": (lambda ds: ds.flat_map(doubled), False),
    "map_batches": (lambda ds: ds.map_batches(lambda b: {"id": b["id"][b["id"] % 3 > 0]}), False),
    "map and limit": (lambda ds: ds.map(lambda row: row).limit(100), False),
}


@pytest.mark.ray_sample(every=5)
@pytest.mark.parametrize("source", ["memory", "npy", "parquet"])
@pytest.mark.parametrize("plan", BEFORE)
def test_it_permutes_the_rows_of_any_plan(sources, source, plan, backend, cache_home):
    apply, is_in_place = BEFORE[plan]
    ds = apply(sources[source](include_row_ids=True))
    rows = ds.take_all()
    expected = [rows[n] for n in all_ids(fr.range(len(rows)).shuffle(1, window="all"))]
    shuffled = ds.shuffle(1, window="all")
    assert shuffled.take_all() == expected
    assert shuffled.count() == len(rows)
    shares = [shuffled.shard(rank, 2, remainder="keep").take_all() for rank in range(2)]
    assert flat(shares) == expected
    if is_in_place and source != "parquet":
        assert not cache_home.joinpath("feedrail-staged-1").exists()


@pytest.mark.parametrize("source", ["npy", "parquet"])
def test_steps_that_follow_get_the_right_rows(sources, source):
    ds = sources[source](include_paths=True)
    shuffled = ds.shuffle(1, window="all")
    rows = shuffled.take_all()
    assert sorted(rows, key=lambda row: row["id"]) == ds.take_all()
    assert shuffled.filter(expr=ID < 50).take_all() == [row for row in rows if row["id"] < 50]
    assert shuffled.select_columns("path").take(40) == [{"path": r["path"]} for r in rows[:40]]
    for seed, side in itertools.product((1, 2), (0, 1)):
        members = all_ids(ds.train_test_split(0.3, seed=seed)[side])
        assert sorted(all_ids(shuffled.train_test_split(0.3, seed=seed)[side])) == members


@pytest.mark.parametrize("plan", ["filter", "split", "flat_map", "map_batches"])
@pytest.mark.parametrize("source", ["npy", "parquet"])
def test_ranks_get_equal_shares_and_resume_on_other_ranks(sources, source, plan):
    ds = BEFORE[plan][0](sources[source]())
    order = all_ids(ds.shuffle(1, window="all"))
    each = len(order) // 3
    seen, states = [], []
    for rank in range(3):
        own = ds.shard(rank, 3).shuffle(1, window="all")
        assert len(all_ids(own)) == each
        assert all_ids(own) == all_ids(ds.shuffle(1, window="all").shard(rank, 3))
        with own.iter_batches(batch_size=7, epoch=0) as loader:
            seen += flat(ids(itertools.islice(loader, 4)))
            states.append(loader.state_dict())
    for rank in range(2):
        loader = ds.shard(rank, 2).shuffle(1, window="all").iter_batches(epoch=0)
        loader.load_state_dict(states)
        seen += flat(ids(loader))
    assert len(set(seen)) == len(seen) >= 3 * each - 1 and set(seen) <= set(order)


@pytest.mark.parametrize("source", ["npy", "parquet"])
def test_streams_give_the_same_steps_at_every_world_size_and_seek(sources, source):
    ds = sources[source]().map(lambda row: row).shuffle(1, window="all")

    def steps(world, first=0):
        shards = [ds.shard(rank, world, streams=6) for rank in range(world)]
        loaders = [shard.iter_batches(batch_size=12 // world, epoch=0) for shard in shards]
        for loader in loaders:
            loader.seek(first)
        return [sorted(flat(step)) for step in zip(*map(ids, loaders), strict=True)]

    whole = steps(1)
    assert sorted(flat(whole)) == list(range(ROWS))
    assert steps(3) == whole and steps(2, first=9) == whole[9:]


def test_a_mask_tells_the_padding_and_is_never_staged(sources):
    def padded(rank):
        return sources["parquet"]().shard(rank, 7, remainder="pad", mask_column="valid")

    rows = flat(padded(rank).shuffle(window="all").take_all() for rank in range(7))
    assert len(rows) == 301 and sorted(r["id"] for r in rows if r["valid"]) == list(range(ROWS))
    with pytest.raises(fr.UsageError, match=r"Call shard\(\) after shuffle"):
        padded(0).flat_map(doubled).shuffle(window="all").take_all()


def test_earlier_shuffles_and_row_filters_need_no_staging(sources, cache_home):
    ds = sources["npy"]().shuffle(window=9).filter(lambda row: row["id"] % 2).shuffle(window="all")
    rows = all_ids(ds)
    assert sorted(rows) == list(range(1, ROWS, 2)) != rows
    assert not cache_home.joinpath("feedrail-staged-1").exists()


def drawing_generator(shard):
    yield {"id": np.arange(20) + 20 * shard, "draw": fr.rng().random(20)}


DRAWING = {
    "map": lambda ds: ds.map(lambda row: row | {"draw": fr.rng().random()}),
    "flat_map": lambda ds: ds.flat_map(lambda row: [row | {"draw": fr.rng().random()}]),
    "map_batches": lambda ds: ds.map_batches(lambda b: b | {"draw": fr.rng().random(len(b["id"]))}),
    "generator": lambda ds: fr.from_generator(drawing_generator, 2),
}


@pytest.mark.ray_sample(every=2)
@pytest.mark.parametrize("plan", DRAWING)
def test_functions_draw_anew_in_each_epoch_and_repetition(sources, plan, backend):
    ds = DRAWING[plan](sources["parquet"]().limit(40)).shuffle(window="all")
    loader = ds.repeat(2).iter_batches(epoch=0)
    draws = flat(ids(loader, "draw")) + flat(ids(loader, "draw"))
    assert len(set(draws)) == len(draws) == 160
    assert all_ids(ds.repeat(2), "draw") == draws[:80]


def test_ranks_share_the_rows_of_a_single_generator():
    ds = fr.from_generator(drawing_generator, 1).shuffle(window="all")
    for options in ({}, {"rows_per_rank": 5}):
        assert sorted(flat(all_ids(ds.shard(n, 4, **options)) for n in range(4))) == list(range(20))


def test_saving_a_state_runs_no_function_again():
    calls = []
    ds = fr.range(20).flat_map(lambda row: calls.append(0) or [row]).shuffle(window="all")
    loader = ds.repeat(4).iter_batches(batch_size=5, epoch=0)
    steps = [(batch["id"].tolist(), loader.state_dict()) for batch in loader]
    assert len(calls) == 80
    loader.load_state_dict(steps[6][1])
    assert ids(loader) == [rows for rows, _ in steps[7:]]


def test_a_sample_is_drawn_anew_in_each_epoch(sources):
    for rate in (0.5, 1.5):
        loader = sources["parquet"]().sample(rate).shuffle(window="all").iter_batches(epoch=0)
        assert sorted(flat(ids(loader))) != sorted(flat(ids(loader)))


def test_the_output_of_a_function_is_never_kept(sources, cache_home):
    for added in (1, 2):
        ds = sources["parquet"]().map_batches(lambda batch: {"id": batch["id"] + added})  # noqa: B023
        assert min(all_ids(ds.shuffle(window="all"))) == added
    assert not entries(cache_home)


def test_a_count_that_varies_is_refused_where_equal_shards_rely_on_it():
    ds = fr.range(ROWS).map_batches(lambda b: {"id": b["id"][fr.rng().random(len(b["id"])) < 0.5]})
    with pytest.raises(fr.UsageError, match="same number of rows"):
        ds.shuffle(window="all").repeat(5).shard(0, 2).take_all()


@pytest.mark.parametrize("joined", [False, True])
def test_images_are_permuted_before_they_are_decoded(tmp_path, joined, backend, cache_home):
    for n in range(24):
        folder = tmp_path / "ab"[n // 12] / f"class{n % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), n).save(folder / f"{n:02}.png")
    first, second = (fr.read_images(tmp_path / part, labels=True) for part in "ab")
    ds = first.union(second) if joined else first.filter(expr=pc.field("label") > 0)
    ds = ds.train_test_split(0.2)[0]
    rows = [(row["image"].max(), row["label"]) for row in ds.shuffle(window="all").take_all()]
    plain = [(row["image"].max(), row["label"]) for row in ds.take_all()]
    assert sorted(rows) == sorted(plain) and rows != plain
    assert not cache_home.joinpath("feedrail-staged-1").exists()


def test_a_union_keeps_each_input_s_way_of_decoding(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "0.png")
    for options in ({"size": (2, 2)}, {"mode": "L"}):
        ds = fr.read_images(tmp_path, mode="RGB").union(fr.read_images(tmp_path, **options))
        shapes = [
            [row["image"].size for row in each.take_all()]
            for each in (ds, ds.shuffle(window="all"))
        ]
        assert sorted(shapes[0]) == sorted(shapes[1])


def test_a_torch_dataset_is_asked_only_for_the_rows_that_are_taken():
    class Samples:
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            return {"id": index}

    rows = fr.from_torch(Samples()).shuffle(1, window="all").take(5)
    assert rows == fr.range(10**9).shuffle(1, window="all").take(5)


def test_materialized_rows_are_permuted_also_where_they_were_spilled():
    kept = fr.range_tensor(3000, [128], override_num_blocks=9).with_options(memory_limit="1MiB")
    rows = kept.materialize().shuffle(1, window="all").take_batch(3000)["data"]
    assert rows[:, 0].tolist() == all_ids(fr.range(3000).shuffle(1, window="all"))


def test_plans_without_a_set_of_all_rows_are_refused():
    with pytest.raises(fr.UsageError, match="Shuffle before repeat"):
        fr.range(9).repeat().shuffle(window="all")
    with pytest.raises(fr.UsageError, match="limit for each rank"):
        fr.range(9).shard(0, 2).limit(3).shuffle(window="all")
    assert len(fr.range(9).repeat().limit(20).shuffle(window="all").take_all()) == 20


def test_memory_is_bounded_where_rows_are_read_in_place(tmp_path):
    np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "u1", (100_000, 4096))
    source = "dataset = fr.read_numpy(sys.argv[1]).shuffle(window='all')"
    assert_bounded(source, tmp_path, limit=32, batch_size=256, batches=300)


@pytest.mark.parametrize("limit", ["16MiB", "1GiB"], ids=["read", "mapped"])
def test_a_file_that_is_cut_short_in_mid_epoch_is_an_error(tmp_path, limit):
    np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "u1", (60_000, 4096))
    dataset = fr.read_numpy(tmp_path).shuffle(window="all")
    batches = iter(dataset.with_options(memory_limit=limit, threads=2).iter_batches())
    next(batches)
    os.truncate(tmp_path / "rows.npy", 8192)
    with pytest.raises(OSError, match=r"rows\.npy.*changed"):
        list(batches)


def test_memory_is_bounded_where_skewed_rows_are_staged():
    source = """
        def rows(shard):
            for n in range(180):
                yield pa.table({"text": [bytes(1 << 20), *[b"short"] * 170]})

        next(rows(0))  # pyarrow imports pandas for it
        dataset = fr.from_generator(rows, 1).shuffle(window="all")
    """
    assert_bounded(source, limit=32, batch_size=64, batches=300)
