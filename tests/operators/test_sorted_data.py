"""From how many places a shuffle's windows draw, which decides whether sorted data trains."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids, flat, ids
from support.numbered import files, take

ROWS = 3200


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """50 MiB in one file, which is cut into 50 splits without a shuffle and 100 with one."""
    path = tmp_path_factory.mktemp("sorted")
    fr.from_arrow(pa.table({"id": range(ROWS), "payload": [bytes(2**14)] * ROWS})).write_tfrecords(
        path
    )
    return lambda **options: fr.read_tfrecords(path, **options)


def test_a_tfrecord_file_is_cut_finer_for_a_shuffle(read):
    for dataset in (read(), read(include_paths=True).select_columns(["path", "id"])):
        order = all_ids(dataset.shuffle(window=ROWS // 2))
        assert sorted(order) == list(range(ROWS))
        assert len({row // (ROWS // 50) for row in order[: ROWS // 2]}) >= 45


def test_the_finer_splits_are_counted_sharded_and_resumed(read):
    def loader(rank, world):
        dataset = read().filter(expr=pc.field("id") >= 8).shuffle(window=400)
        return dataset.select_columns("id").shard(rank, world).iter_batches(batch_size=50)

    before = [take(loader(rank, 3), 10) for rank in range(3)]
    seen = flat(flat(batches) for batches, _ in before)
    for rank in range(2):
        resumed = loader(rank, 2)
        resumed.load_state_dict(before[0][1])
        seen += flat(ids(resumed))
    assert sorted(seen) == list(range(8, ROWS))


def test_a_split_keeps_its_sides_under_a_shuffle(read):
    test = read().train_test_split(0.5)[1]
    assert sorted(all_ids(test.shuffle(window=400))) == all_ids(test)


@pytest.mark.parametrize("splits", [17, 25, 33, 50])
def test_an_epoch_does_not_end_on_one_or_two_splits(tmp_path, splits):
    order = all_ids(files(tmp_path, [40] * splits)().shuffle(window=128))
    assert len({row // 40 for row in order[-32:]}) >= 4


def test_default_windows_share_the_rows_evenly_and_draw_from_hundreds_of_places():
    rows = 2**20 + 5000
    order = np.concatenate(
        [b["id"] for b in fr.range(rows).shuffle().iter_batches(batch_size=None)]
    )
    for end in (order[:5000], order[-5000:]):
        assert np.bincount(end * 100 // rows, minlength=100).min() >= 15


def shares_by_window(dataset, window):
    """Of the rows with label 1, in each whole window."""
    labels = np.array(all_ids(dataset.shuffle(window=window), "label"))
    return labels[: len(labels) // window * window].reshape(-1, window).mean(axis=1)


def test_compressed_files_of_unequal_size_run_out_together(tmp_path):
    random = np.random.default_rng(0)
    for number in range(12):
        label = number % 2
        values = random.integers(10**9, size=1000 if label else 5000)
        with pa.output_stream(str(tmp_path / f"{number}.csv.gz")) as file:
            file.write(("label,x\n" + "".join(f"{label},{x}\n" for x in values)).encode())
    shares = shares_by_window(fr.read_csv(tmp_path), 3000)
    assert np.abs(shares - 1 / 6).max() < 0.08


@pytest.mark.parametrize("world", [1, 2])
def test_a_union_keeps_its_proportions_whatever_its_filters_leave(world):
    label = (np.random.default_rng(0).random(400_000) < 0.05).astype("i1")
    rows = fr.from_numpy({"label": label})
    ones = rows.filter(expr=pc.field("label") == 1)
    zeros = rows.filter(expr=pc.field("label") == 0).train_test_split(0.25)[1]
    shares = shares_by_window(ones.union(zeros).shard(0, world), 10_000)
    assert np.abs(shares - 0.05 / (0.05 + 0.95 / 4)).max() < 0.04


def test_every_window_of_a_union_of_many_has_each_of_them():
    parts = [fr.from_numpy({"id": np.arange(400) + 400 * n}) for n in range(150)]
    order = np.array(all_ids(parts[0].union(*parts[1:]).shuffle(window=6000)))
    assert sorted(order) == list(range(60_000))
    for window in order.reshape(10, 6000):
        assert len(set(window // 400)) == 150


@pytest.mark.parametrize(("form", "least"), [("memory", 85), ("parquet", 30), ("csv", 20)])
def test_a_rank_gets_rows_from_all_over_a_small_list_of_files(tmp_path, form, least):
    numbers = np.arange(200_000)
    paths = [f"/data/train/images/{number:020}.jpg" for number in numbers]
    rows = fr.from_arrow(pa.table({"label": numbers // 2000, "path": paths}))
    if form != "memory":
        getattr(rows, f"write_{form}")(tmp_path)
        rows = getattr(fr, f"read_{form}")(tmp_path)
    loader = rows.shuffle().shard(3, 8).iter_batches()
    first, second = (set(next(iter(loader))["label"]) for _ in range(2))
    assert len(first) >= least and first != second


def test_each_piece_is_equally_likely_to_come_first():
    loader = fr.range(100, override_num_blocks=100).shuffle(window=1).iter_batches(batch_size=None)
    firsts = [flat(ids(itertools.islice(loader, 1)))[0] for _ in range(400)]
    assert np.bincount(np.array(firsts) // 25).min() > 70
