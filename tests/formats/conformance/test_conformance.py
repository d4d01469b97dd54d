"""What every file format must do. See formats.py."""

import itertools
import json
import pickle
import shutil

import pytest

import feedrail as fr
from formats.conformance.formats import Zarr
from formats.conformance.rows import SMALL, Stored, load
from support import flat, run_script


def advanced(stored, loader, steps):
    """Some batches, and the state after them as it would come back from a file."""
    with loader:
        batches = stored.batches(itertools.islice(loader, steps))
        return batches, json.loads(json.dumps(loader.state_dict()))


def resumed(stored, loader, state):
    loader.load_state_dict(state)
    return stored.batches(loader)


def test_rows_come_in_order_with_their_schema_and_count(large):
    ds = large.read()
    table = ds.to_arrow()
    table.validate(full=True)
    assert large.form.numbers(table) == large.all
    assert table.schema == ds.schema() and ds.count() == len(large.all)
    assert large.numbers(ds.limit(140)) == large.all[:140]


def test_blocks_follow_from_the_data_and_not_the_machine(large):
    def blocks(**options):
        return large.batches(load(large.read().with_options(**options), None))

    assert len(blocks()) > 1
    assert blocks(threads=1, memory_limit="1MiB") == blocks(threads=4)


@pytest.mark.parametrize("splits", [1, 9, 10_000])
def test_any_number_of_splits_gives_the_same_rows(small, splits):
    ds = small.read(override_num_blocks=splits)
    assert small.numbers(ds) == small.all and ds.count() == len(small.all)


def test_files_are_cut_into_the_splits_that_are_asked_for(large):
    explained = large.read(override_num_blocks=8).explain()
    splits = int(explained.partition(" splits")[0].rpartition(" ")[2])
    assert 6 <= splits <= 12 if large.form.cuts_files else splits == 3


def test_selected_columns_reach_the_reader(large):
    ds = large.read(include_paths=True)
    whole = ds.to_arrow()
    for columns in (["path", large.form.text], [large.form.number or "path"]):
        assert ds.select_columns(columns).to_arrow().equals(whole.select(columns))
    assert ds.select_columns([]).count() == len(large.all)
    if ds._plan.schema() is not None:
        narrow = ds.select_columns(large.form.number or "path")
        narrow.to_arrow()
        assert narrow.stats().to_dict()["operators"][0]["bytes"]["total"] < whole.nbytes / 20


def test_paths_name_each_rows_file(small):
    paths = small.read(include_paths=True).to_arrow()["path"].to_pylist()
    assert all(path.startswith(str(small.folder)) for path in paths)
    if not isinstance(small.form, Zarr):
        assert all(f"part {n // SMALL.counts[0]}" in path for n, path in enumerate(paths))


@pytest.mark.parametrize("window", [None, 32, "chunk"])
def test_a_shuffle_is_a_permutation_that_seed_and_epoch_fix(large, window):
    ds = large.read().shuffle(7, window=window)
    order = large.numbers(ds)
    assert sorted(order) == large.all != order
    assert large.numbers(ds.with_options(threads=1)) == order != large.numbers(ds, epoch=1)


@pytest.mark.parametrize("shuffled", [False, True])
def test_ranks_share_the_rows(large, shuffled):
    ds = large.read().shuffle(window=32) if shuffled else large.read()
    kept = [large.numbers(ds.shard(rank, 7, remainder="keep")) for rank in range(7)]
    assert sorted(flat(kept)) == large.all
    equal = [large.numbers(ds.shard(rank, 3)) for rank in range(3)]
    assert [len(rows) for rows in equal] == [66] * 3 and len(set(flat(equal))) == 198


def test_a_split_has_the_same_sides_whatever_follows_it(large):
    train, test = large.read().train_test_split(0.3, seed=1)
    rows = large.numbers(test)
    assert sorted(large.numbers(train) + rows) == large.all and 30 < len(rows) < 90
    assert sorted(large.numbers(test.shuffle(window=16))) == sorted(rows) == rows
    assert test.count() == len(rows)


@pytest.mark.parametrize("shuffled", [False, True])
def test_resuming_gives_the_batches_of_an_uninterrupted_run(large, shuffled):
    def loader():
        return load(large.read().shuffle(window=48) if shuffled else large.read(), 15)

    whole = large.batches(loader())
    for steps in (1, 9, 13):
        before, state = advanced(large, loader(), steps)
        assert before + resumed(large, loader(), state) == whole


def test_resuming_on_other_ranks_gives_each_remaining_row_once(large):
    ds = large.read().shuffle(window=32)
    stopped = [advanced(large, load(ds.shard(rank, 2), 10), 4) for rank in range(2)]
    seen = flat(flat(batches) for batches, _ in stopped)
    for rank in range(3):
        seen += flat(resumed(large, load(ds.shard(rank, 3), 10), stopped[0][1]))
    assert sorted(seen) == large.all


def test_a_state_follows_moved_files_but_not_other_ones(small, large, tmp_path):
    _, state = advanced(small, load(small.read(), 5), 2)
    moved = small.form.read(shutil.copytree(small.folder, tmp_path / "elsewhere"))
    assert flat(resumed(small, load(moved, 5), state)) == small.all[10:]
    with pytest.raises(fr.UsageError, match="files"):
        resumed(large, load(large.read(), 5), state)


def test_a_pickled_dataset_reads_the_same_rows(small):
    ds = small.read().shuffle(3, window=8)
    assert small.numbers(pickle.loads(pickle.dumps(ds))) == small.numbers(ds)


def test_writing_to_a_batch_changes_no_other(small):
    loader = small.read().iter_batches(batch_size=5)
    expected = [repr(batch) for batch in loader]
    for batch, before in zip(loader, expected, strict=True):
        assert repr(batch) == before
        for column in batch.values():
            column[...] = 0
    assert small.numbers(small.read()) == small.all


def test_a_missing_path_is_not_found(form, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        form.read(tmp_path / "absent").count()


def test_damage_is_an_error_that_names_the_file_or_a_counted_skip(small, tmp_path):
    form = small.form
    folder = shutil.copytree(small.folder, tmp_path / "damaged")
    damaged, stored = form.file_with(folder, 1), Stored(form, folder, small.all)
    if form.damage is None:
        assert stored.numbers(stored.read(on_error="skip")) == small.all
        return
    form.damage(damaged)
    with pytest.raises(fr.DataError) as raised:
        stored.numbers(stored.read())
    assert str(damaged.relative_to(folder)) in str(raised.value)
    with pytest.raises(fr.DataError, match="max_errors"):
        stored.numbers(stored.read(on_error="skip", max_errors=0))

    ds = stored.read(on_error="skip")
    with pytest.warns(UserWarning, match="skipped"):
        rows = stored.numbers(ds)
    assert rows == sorted(set(rows)) and rows[:12] + rows[-12:] == small.all[:12] + small.all[24:]
    assert sum(step["skipped"] for step in ds.stats().to_dict()["operators"]) == 1
    with pytest.warns(UserWarning, match="skipped"):
        shards = [stored.numbers(ds.shard(rank, 2, remainder="keep")) for rank in range(2)]
        before, state = advanced(stored, load(ds, 5), 4)
        after = resumed(stored, load(ds, 5), state)
    assert flat(shards) == rows == flat(before + after)


SCAN = """
import pickle, sys, time
import feedrail as fr

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024

warm, ds = pickle.loads(open(sys.argv[1], "rb").read())
warm.take(1)
before, rows = peak(), 0
for batch in ds.with_options(memory_limit="16MiB", threads=2).iter_batches(batch_size=16):
    time.sleep(0.1 if rows == 0 else 0)  # Reading runs as far ahead as it may.
    rows += len(next(iter(batch.values())))
print(rows, peak() - before)
"""


def test_memory_stays_near_the_limit_in_a_file_much_larger(small, tmp_path):
    folder = small.form.write(tmp_path / "huge", [1536], 64 << 10)  # 96 MiB
    (tmp_path / "plans").write_bytes(pickle.dumps((small.read(), small.form.read(folder))))
    rows, grown_mib = map(int, run_script(SCAN, tmp_path / "plans").split())
    shutil.rmtree(folder)
    assert rows == 1536 and grown_mib < 16 + 40


def test_s3_gives_the_batches_of_the_disk_despite_faults(small, bucket):
    url = bucket.upload(small.folder)
    remote = small.form.read(url, storage_options=bucket.options)
    assert remote.count() == len(small.all)

    def plan(ds):
        return ds.shuffle(5, window=8).shard(1, 2)

    faults = iter([503, "cut"])
    bucket.proxy.fault = lambda request: next(faults, None) if request.method == "GET" else None
    ds = plan(remote)
    assert small.batches(load(ds, 4)) == small.batches(load(plan(small.read()), 4))
    assert next(faults, None) is None and ds.stats().to_dict()["io"]["bytes"] > 0


def test_ray_gives_the_batches_of_this_process_and_resumes_its_state(large, ray_cluster):
    ds = large.read().shuffle(5, window=48).shard(1, 2)
    local, on_ray = (ds.with_options(backend=name) for name in ("local", "ray"))
    before, state = advanced(large, load(local, 15), 2)
    assert before + resumed(large, load(on_ray, 15), state) == large.batches(load(local, 15))
