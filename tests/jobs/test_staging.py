"""Rows are staged once, and an entry that is stale, damaged or cannot be written costs only time.

shuffle(window="all") and cache() share this, so most tests run on both.
"""

import datetime
import decimal
import os
import pickle
import signal
import subprocess
import time

import cloudpickle
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids, eventually, flat, ids, run_script, script
from support.staging import entries, own_cache_home  # noqa: F401

ROWS = 2000


def save(path, first=0, rows=ROWS):
    numbers = range(first, first + rows)
    table = pa.table({"id": numbers, "text": [f"{n:06}" * 40 for n in numbers]})
    pq.write_table(table, path, row_group_size=300, compression="none", use_dictionary=False)
    return table


@pytest.fixture
def file(tmp_path):
    save(tmp_path / "rows.parquet")
    return tmp_path / "rows.parquet"


@pytest.fixture(params=["shuffle", "cache"])
def staged(request, cache_home):
    """Has a dataset staged below `cache_home`."""
    if request.param == "cache":
        return lambda ds: ds.cache(cache_home / "own", key="v1")
    return lambda ds: ds.shuffle(window="all")


def table_of(ds):
    return ds.to_arrow().sort_by("id")


def inodes(folder):
    return [entry.stat().st_ino for entry in entries(folder)]


class Counted:
    """A function that counts its rows in a file, wherever it runs."""

    def __init__(self, folder):
        self.log = folder / "calls"
        self.log.touch()

    def __call__(self, batch):
        with self.log.open("ab") as log:
            log.write(bytes(len(batch["id"])))
        return batch

    def rows(self):
        return self.log.stat().st_size


def test_a_later_run_uses_the_entry(file, staged, cache_home, backend):
    rows = staged(fr.read_parquet(file)).to_arrow()
    assert rows.sort_by("id").equals(pq.read_table(file))
    with entries(cache_home)[0].open("rb"):  # so that its inode cannot be given out again
        before = inodes(cache_home)
        assert staged(fr.read_parquet(file)).with_options(seed=0, threads=1).to_arrow().equals(rows)
        assert inodes(cache_home) == before


def test_looking_at_a_plan_stages_nothing(file, staged, cache_home):
    ds = staged(fr.read_parquet(file)).select_columns("id")
    assert ds.schema().names == ["id"] and "select_columns" in ds.explain() and repr(ds)
    ds._repr_html_()
    ds.iter_batches()
    assert not entries(cache_home)


def test_counting_a_permutation_stages_nothing(file, tmp_path, cache_home):
    ds = fr.read_parquet(file).shuffle(window="all")
    assert ds.count() == ROWS and len(ds.shard(1, 4).iter_batches(batch_size=100)) == 5
    (tmp_path / "rows.csv").write_text("id\n1\n2\n")
    assert fr.read_csv(tmp_path / "rows.csv").shuffle(window="all").count() == 2
    assert not entries(cache_home)


def test_changed_files_are_staged_again(file, staged):
    table_of(staged(fr.read_parquet(file.parent)))
    size, changed = file.stat().st_size, save(file, first=5000)
    assert file.stat().st_size == size
    assert table_of(staged(fr.read_parquet(file.parent))).equals(changed)
    save(file.with_name("more.parquet"), rows=7)
    assert len(all_ids(staged(fr.read_parquet(file.parent)))) == ROWS + 7


def test_a_changed_chunk_of_a_zarr_store_is_noticed(tmp_path, staged):
    import zarr

    array = zarr.create_array(str(tmp_path / "a"), name="id", data=np.arange(600), chunks=(2,))
    assert sorted(all_ids(staged(fr.read_zarr(tmp_path / "a", ["id"])))) == list(range(600))
    array[403] = -1
    assert min(all_ids(staged(fr.read_zarr(tmp_path / "a", ["id"])))) == -1


def test_other_steps_or_options_get_other_rows(file, tmp_path, staged):
    (text := tmp_path / "rows.csv").write_text("id,x\n1,a\n2,NA\n3,b\n")
    many = list(range(0, 900, 2))
    plans = [
        fr.read_parquet(file),
        fr.read_parquet(file, columns=["id"]),
        fr.read_parquet(file, include_row_ids=True),
        fr.read_parquet(file).limit(5),
        fr.read_parquet(file).limit(6),
        fr.read_parquet(file).filter(expr=pc.field("id").isin(many)),
        fr.read_parquet(file).filter(expr=pc.field("id").isin([*many[:99], 1, *many[100:]])),
        fr.read_parquet(file).with_column("text", pc.scalar(0.1)),
        fr.read_parquet(file).with_column("text", pc.scalar(0.1 + 1e-12)),
        *fr.read_parquet(file).train_test_split(0.5),
        *fr.read_parquet(file).train_test_split(0.5, seed=9),
        fr.read_csv(text),
        fr.read_csv(text, null_values=["a"]),
        fr.read_csv(text, schema=pa.schema({"id": pa.int8(), "x": pa.string()})),
    ]
    for ds in plans:
        assert table_of(staged(ds)).equals(table_of(ds))


def flip(entry, share):
    with entry.open("r+b") as stream:
        place = stream.seek(int((entry.stat().st_size - 1) * share))
        byte = stream.read(1)[0]
        stream.seek(place)
        stream.write(bytes([byte ^ 4]))


DAMAGE = {
    "empty": lambda entry: os.truncate(entry, 0),
    "cut": lambda entry: os.truncate(entry, entry.stat().st_size - 9),
    "zeros": lambda entry: entry.write_bytes(bytes(entry.stat().st_size)),
    **{f"bit at {at}": lambda entry, at=at: flip(entry, at) for at in (0, 0.01, 0.5, 0.9999, 1)},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_made_again(file, staged, cache_home, damage):
    rows = staged(fr.read_parquet(file)).to_arrow()
    (entry,) = entries(cache_home)
    intact = entry.read_bytes()
    DAMAGE[damage](entry)
    assert staged(fr.read_parquet(file)).to_arrow().equals(rows)
    assert entry.read_bytes() == intact


def test_no_damaged_byte_of_an_entry_gives_wrong_rows(tmp_path):
    table = pa.table({"id": range(9), "kind": pa.array(list("abcabcabc")).dictionary_encode()})
    ds = fr.from_arrow(table).with_options(threads=1)
    ds.cache(tmp_path, key=1).count()
    (entry,) = entries(tmp_path)
    for share in np.linspace(0, 1, entry.stat().st_size // 24):
        flip(entry, share)
        assert ds.cache(tmp_path, key=1).to_arrow().equals(table)


def test_an_entry_that_is_cut_short_between_epochs_is_made_again(file, staged, cache_home, backend):
    loader = staged(fr.read_parquet(file)).iter_batches()
    assert len(flat(ids(loader))) == ROWS
    os.truncate(entries(cache_home)[0], 100)
    assert sorted(flat(ids(loader))) == list(range(ROWS))


@pytest.mark.filterwarnings("ignore:cache")
def test_a_folder_that_cannot_be_written_costs_only_time(file, staged, cache_home, monkeypatch):
    cache_home.touch()  # where a folder would have to be
    (temporary := cache_home.with_name("tmp")).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    rows = staged(fr.read_parquet(file)).to_arrow()
    assert not list(temporary.iterdir())
    monkeypatch.setenv("TMPDIR", str(cache_home))
    with pytest.raises(OSError, match=r"cannot stage.*Not a directory.*TMPDIR"):
        staged(fr.read_parquet(file)).to_arrow()
    cache_home.unlink()
    assert staged(fr.read_parquet(file)).to_arrow().equals(rows)


def test_a_cache_that_cannot_be_written_says_so(file):
    with pytest.warns(UserWarning, match="cannot write.*this process only"):
        assert len(fr.read_parquet(file).cache(file / "below", key=1).take_all()) == ROWS


def test_the_free_space_is_checked_before_anything_is_written(staged, cache_home):
    petabytes = fr.range_tensor(10**4, [1024]).repeat(10**8)
    with pytest.raises(OSError, match=r"free, and about [\d.]+ [TP]iB are needed"):
        staged(petabytes).take(1)
    assert not [path for path in cache_home.rglob("*") if path.is_file() and path.stat().st_size]


def test_skipped_input_is_reported_by_every_run(tmp_path, staged):
    (tmp_path / "rows.jsonl").write_text('{"id": 1}\n{"id": \n{"id": 3}\n')
    for _ in range(2):
        with pytest.warns(UserWarning, match="skipped bad input"):
            assert sorted(all_ids(staged(fr.read_json(tmp_path, on_error="skip")))) == [1, 3]
    with pytest.raises(fr.DataError):
        all_ids(staged(fr.read_json(tmp_path)))


def test_every_type_comes_back_as_it_was(tmp_path):
    def column(values, type=None):
        return pa.array([values[n % len(values)] for n in range(ROWS)], type)

    kinds = pa.DictionaryArray.from_arrays(column([2, None, 0], pa.int8()), ["z", "unused", "a"])
    table = pa.table(
        {
            "id": range(ROWS),
            "flag": column([True, None, False]),
            "nothing": column([None]),
            "text": column(["", None, "é" * 300]),
            "view": column(["short", "long enough not to be inline"], pa.string_view()),
            "price": column([decimal.Decimal("1.25"), None]),
            "time": column([datetime.datetime(2024, 3, 1)], pa.timestamp("ms", "UTC")),
            "lists": column([[], None, [[1, None], [2]]]),
            "map": column([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
            "kind": kinds,
            "nested": pa.StructArray.from_arrays([kinds], ["kind"]),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((ROWS, 2, 3)).cumsum(0)),
        },
        metadata={"origin": "test"},
    )
    cached = fr.from_arrow(table).cache(tmp_path, key=1)
    assert cached.to_arrow().equals(fr.from_arrow(table).to_arrow(), check_metadata=True)
    expected = fr.from_arrow(table).shuffle(window="all").to_arrow()
    assert cached.shuffle(window="all").to_arrow().equals(expected)
    assert len(entries(tmp_path)) == 1 and entries(tmp_path)[0].stat().st_size < 3 * table.nbytes


def test_types_and_categories_may_differ_between_blocks(staged):
    def blocks(shard):
        value = [None, 1, 2.5][shard]
        kinds = pa.array([f"kind {shard}"] * 40_000).dictionary_encode()
        yield pa.table(
            {"id": np.arange(40_000) + shard * 40_000, "x": [value] * 40_000, "k": kinds}
        )

    rows = table_of(staged(fr.from_generator(blocks, 3))).take([0, 40_000, 119_999]).to_pydict()
    assert (rows["x"], rows["k"]) == ([None, 1.0, 2.5], ["kind 0", "kind 1", "kind 2"])


def test_entries_of_old_files_do_not_pile_up(file, cache_home):
    for first in (0, 7):
        save(file, first)
        all_ids(fr.read_parquet(file).shuffle(window="all"))
    (unused,) = entries(cache_home)
    os.utime(unused, (0, time.time() - 40 * 86400))
    all_ids(fr.read_parquet(file).limit(9).shuffle(window="all"))
    assert len(entries(cache_home)) == 1 and not unused.exists()


def test_the_statistics_have_the_work_of_staging(file):
    ds = fr.read_parquet(file).shuffle(window="all")
    all_ids(ds)
    operators = ds.stats().to_dict()["operators"]
    assert [(each["name"], each["rows"]["total"]) for each in operators] == [
        ("read_parquet", ROWS),
        ("shuffle", ROWS),
    ]


def test_staging_shows_its_progress(file, staged, capfd):
    all_ids(staged(fr.read_parquet(file)).with_options(progress=True))
    assert "ing: 100%" in capfd.readouterr().err.replace("loading: 100%", "")


STALLS = """
    import pathlib, sys, time
    import numpy as np
    import feedrail as fr

    folder = pathlib.Path(sys.argv[1])

    def rows(shard):
        for n in range(8):
            with (folder / "calls").open("ab") as log:
                log.write(b".")
            while n == 4 and (folder / "stall").exists():
                time.sleep(0.01)
            yield {"id": np.arange(100_000) + n * 100_000}

    ds = fr.from_generator(rows, 1)
    ds = ds.cache(folder / "cache", key=1) if sys.argv[2] == "cache" else ds
    try:
        print("started", flush=True)
        print(ds.shuffle(window="all").shard(int(sys.argv[3]), 2).take_batch(10**6)["id"].sum())
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.fixture
def start(tmp_path):
    """Starts a rank. One that stages stalls half way, for as long as the file `stall` is there."""
    (tmp_path / "stall").touch()
    (calls := tmp_path / "calls").touch()
    started = []

    def run(kind="cache", rank=0):
        command = script(STALLS, tmp_path, kind, rank)
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        assert started[-1].stdout.readline() == "started\n"
        assert eventually(lambda: calls.stat().st_size >= 5)
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


def test_ranks_that_share_the_folder_stage_once(tmp_path, start):
    ranks = [start(rank=rank) for rank in range(2)]
    (tmp_path / "stall").unlink()
    assert sum(int(rank.communicate()[0]) for rank in ranks) == sum(range(800_000))
    assert (tmp_path / "calls").stat().st_size == 8


def test_a_rank_takes_over_from_one_that_is_killed(tmp_path, start):
    killed, waiting = start(), start(rank=1)
    killed.kill()
    killed.wait()
    assert not entries(tmp_path)
    (tmp_path / "stall").unlink()
    own = int(waiting.communicate()[0])
    other = int(run_script(STALLS, tmp_path, "cache", 0).split()[1])
    assert own + other == sum(range(800_000))
    assert sorted(path.suffix for path in (tmp_path / "cache").iterdir()) == [".lock", ".rows"]


@pytest.mark.parametrize("kind", ["shuffle", "cache"])
def test_staging_and_waiting_for_it_can_be_interrupted(tmp_path, start, cache_home, kind):
    processes = [start(kind) for _ in range(2 if kind == "cache" else 1)]
    for process in reversed(processes):
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "interrupted\n"
    assert not [*tmp_path.rglob("*.partial"), *entries(tmp_path), *cache_home.rglob("*.partial")]


def test_a_cache_runs_its_plan_once_for_whatever_follows(file, tmp_path, backend):
    counted = Counted(tmp_path)

    def cached(key="v1"):
        return fr.read_parquet(file).map_batches(counted).cache(tmp_path / "cache", key=key)

    ds = cached()
    assert "not yet made" in ds.explain() and counted.rows() == 0
    assert len(ds.iter_batches(batch_size=100)) == 20
    assert all_ids(cached().map_batches(lambda batch: batch)) == list(range(ROWS))
    assert all_ids(cached().shuffle(1, window="all")) == all_ids(
        fr.range(ROWS).shuffle(1, window="all")
    )
    assert cached().with_options(seed=5).filter(expr=pc.field("id") < 10).shard(1, 3).count() == 3
    assert [row["id"] for row in pickle.loads(pickle.dumps(ds)).take_rows([7, 2])] == [7, 2]
    assert counted.rows() == ROWS and len(entries(tmp_path)) == 1
    assert cached("v2").count() == cached().count() == ROWS and counted.rows() == 2 * ROWS


def test_a_cache_moves_no_row_to_the_other_side_of_a_split(tmp_path, backend):
    (folder := tmp_path / "rows").mkdir()
    save(folder / "b.parquet")
    counted = Counted(tmp_path)

    def sides(cache):
        twice = fr.read_parquet(folder).map_batches(counted).flat_map(lambda row: [row, row])
        rows = cache(twice).with_options(seed=4).select_columns("id").shuffle()
        return [set(all_ids(side)) for side in rows.train_test_split(0.2)]

    train, test = sides(lambda rows: rows.cache(tmp_path / "c", key=1))
    assert counted.rows() == ROWS and not train & test
    assert [train, test] == sides(lambda rows: rows)
    save(folder / "a.parquet", first=ROWS, rows=100)
    later_train, later_test = sides(lambda rows: rows.cache(tmp_path / "c", key=1))
    assert train < later_train and test < later_test


def test_a_split_that_cannot_go_before_a_cache_is_refused(tmp_path):
    cached = fr.range(100).cache(tmp_path, key=1)
    for rows in (cached.limit(50), cached.union(fr.range(9))):
        with pytest.raises(fr.UsageError, match="Split first"):
            rows.train_test_split(0.2)


def test_a_second_split_by_key_sees_the_first_behind_a_cache(tmp_path):
    train, _ = fr.range(1000).train_test_split(0.2, by="id")
    direct, cached = (
        all_ids(rows.train_test_split(0.1, by="id")[1])
        for rows in (train, train.cache(tmp_path, key=1))
    )
    assert direct == cached != []


def test_an_entry_is_named_by_the_arguments_that_made_it(tmp_path):
    def look_up(row, table):
        return {"id": table[row["id"]][0]}

    def cached(table):
        return fr.range(3).map(look_up, fn_args=(table,)).cache(tmp_path, key=1)

    table = {n: [n] for n in range(20_000)}
    changed_later = cached(table)
    table[1] = [7]
    assert all_ids(changed_later) == [0, 7, 2]
    assert all_ids(cached(table | {1: [1]})) == [0, 1, 2]


def test_a_pickled_dataset_names_its_entry_by_all_of_an_argument(tmp_path):
    def cached(table):
        rows = fr.range(3).map(lambda row, table: {"id": table[row["id"]][0]}, fn_args=(table,))
        return all_ids(pickle.loads(cloudpickle.dumps(rows)).cache(tmp_path, key=1))

    table = {n: [n] for n in range(20_000)}
    assert (cached(table), cached(table | {1: [7]})) == ([0, 1, 2], [0, 7, 2])


def test_a_cache_after_shard_holds_the_rows_of_all_ranks(file, tmp_path):
    counted = Counted(tmp_path)
    ranks = [
        fr.read_parquet(file).shard(rank, 4).map_batches(counted).cache(tmp_path / "c", key=1)
        for rank in range(4)
    ]
    assert flat(map(all_ids, ranks)) == list(range(ROWS)) and counted.rows() == ROWS


def test_other_rows_in_memory_or_other_arguments_are_another_entry(tmp_path):
    def total(values, added):
        ds = fr.from_numpy({"id": values}).cache(tmp_path, key=1)
        ds = ds.map_batches(lambda batch, n: {"id": batch["id"] + n}, fn_args=(added,))
        return sum(all_ids(ds.cache(tmp_path, key=1)))

    values = np.zeros(1000, int)
    assert total(values, 0) == 0
    values[333] = 5
    assert (total(values, 0), total(values, 1)) == (5, 1005)


def test_other_paths_for_a_generator_are_another_entry(tmp_path):
    for name in ("a", "bb"):
        ds = fr.from_generator(lambda path: [{"id": [len(path.name)]}], [tmp_path / name])
        assert all_ids(ds.cache(tmp_path, key=1)) == [len(name)]


def test_a_cache_freezes_what_was_drawn_and_resumes(tmp_path):
    ds = fr.range(100).shuffle().map(lambda row: row | {"draw": fr.rng().random()})
    loader = ds.cache(tmp_path, key=1).iter_batches(batch_size=10)
    draws = ids(loader, "draw")
    assert draws == ids(loader, "draw")
    next(iter(loader))
    resumed = ds.cache(tmp_path, key=1).iter_batches(batch_size=10)
    resumed.load_state_dict(state := loader.state_dict())
    assert ids(resumed, "draw") == draws[1:]
    with pytest.raises(fr.UsageError):
        ds.cache(tmp_path, key=2).iter_batches(batch_size=10).load_state_dict(state)


def test_a_function_that_fails_leaves_no_entry(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fr.range(9).map(lambda row: {"id": 1 // (row["id"] - 5)}).cache(tmp_path, key=1).count()
    assert [path.suffix for path in tmp_path.iterdir()] == [".lock"]


def test_what_cannot_be_cached_is_refused(tmp_path):
    ds = fr.range(9)
    for bad, path, problem in [
        (ds.repeat(), tmp_path, "for ever"),
        (ds.shard(0, 2).limit(2), tmp_path, "all ranks"),
        (ds.shard(0, 2, rows_per_rank=3), tmp_path, "all ranks"),
        (ds, "s3://bucket/cache", "local or mounted"),
    ]:
        with pytest.raises(fr.UsageError, match=problem):
            bad.cache(path, key=1)
    with pytest.raises(TypeError, match="key"):
        ds.cache(tmp_path, key=None)
