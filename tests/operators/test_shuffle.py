"""Shuffling, mixing and splitting."""

import collections
import itertools
import threading

import numpy as np
import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids, flat, ids
from support.numbered import files

pytestmark = pytest.mark.usefixtures("backend")


def epochs(dataset, count=1, **options):
    loader = dataset.iter_batches(epoch=0, **options)
    return [flat(ids(loader)) for _ in range(count)]


@pytest.mark.parametrize("window", [None, 1, 50, "chunk"])
def test_each_epoch_is_another_permutation_that_the_seed_fixes(tmp_path, window):
    read = files(tmp_path, [100, 3, 0, 197, 200])
    first, second = epochs(read().shuffle(7, window=window), 2)
    assert sorted(first) == sorted(second) == list(range(500))
    assert len({tuple(first), tuple(second), tuple(range(500))}) == 3
    assert epochs(read().shuffle(7, window=window), 2) == [first, second]
    assert epochs(read().with_options(seed=7).shuffle(window=window)) == [first]
    assert epochs(read().shuffle(8, window=window))[0] not in (first, second)


def test_the_order_is_the_same_at_any_threads_prefetch_and_memory(tmp_path):
    read = files(tmp_path, [700, 10, 1300], "tfrecords")

    def noisy(batch):
        return {"id": batch["id"] * 1000 + fr.rng().integers(1000, size=len(batch["id"]))}

    def run(prefetch, **options):
        dataset = read().map_batches(noisy).shuffle(window=300).map_batches(noisy, batch_size=32)
        return ids(
            dataset.with_options(**options).iter_batches(batch_size=50, prefetch_batches=prefetch)
        )

    expected = run(None)
    assert (
        run(0, threads=1)
        == run(16, threads=7)
        == run(2, threads=3, memory_limit="16KiB")
        == expected
    )


def test_a_chunk_window_keeps_each_chunk_together():
    order = np.array(
        all_ids(fr.range(200, override_num_blocks=10).shuffle(window="chunk"))
    ).reshape(10, 20)
    assert (order // 20 == order[:, :1] // 20).all()
    assert list(order[:, 0] // 20) != list(range(10))
    assert not (np.diff(order) == 1).all(axis=1).any()


def test_a_local_shuffle_mixes_rows_within_windows_only():
    dataset = fr.range(200, override_num_blocks=10)
    (order,) = epochs(dataset, local_shuffle_buffer_size=50, local_shuffle_seed=1)
    assert [sorted(window) for window in np.reshape(order, (4, 50)).tolist()] == np.arange(
        200
    ).reshape(4, 50).tolist()
    assert order != sorted(order)
    assert epochs(dataset, local_shuffle_buffer_size=50, local_shuffle_seed=2) != [order]


@pytest.mark.parametrize("source", ["memory", "files", "union", "limit"])
def test_every_window_of_sorted_data_holds_all_labels(tmp_path, source):
    dataset = {
        "memory": lambda: fr.range(20_000),
        "files": lambda: files(tmp_path, [2000] * 10)(),
        "limit": lambda: files(tmp_path, [3000] * 10)().limit(20_000),
        "union": lambda: fr.range(10_000).union(fr.from_numpy({"id": np.arange(10_000, 20_000)})),
    }[source]()
    labels = np.reshape(all_ids(dataset.shuffle(window=2000)), (10, 2000)) // 5000
    for window in labels:
        assert np.bincount(window, minlength=4).min() >= 200


def test_a_row_is_about_equally_likely_at_each_place():
    orders = np.array(epochs(fr.range(6, override_num_blocks=2).shuffle(), 600))
    counts = [np.bincount(orders[:, place], minlength=6) for place in range(6)]
    assert np.abs(np.array(counts) - 100).max() < 40


def test_a_window_beyond_the_memory_limit_names_the_limit_that_it_needs():
    dataset = fr.range_tensor(6000, shape=(1000,)).shuffle(window=4000)
    with pytest.raises(ValueError, match=r"memory_limit='(\d+MiB)'") as caught:
        dataset.with_options(memory_limit="8MiB").take(1)
    needed = str(caught.value).split("'")[1]
    assert (
        sum(
            len(batch["data"]) for batch in dataset.with_options(memory_limit=needed).iter_batches()
        )
        == 6000
    )


def test_each_repetition_is_shuffled_anew():
    first, second = np.reshape(all_ids(fr.range(100).shuffle().repeat(2)), (2, 100)).tolist()
    assert first != second and sorted(first) == sorted(second) == list(range(100))


def test_draws_differ_between_repetitions_wherever_the_function_stands():
    def draw(row):
        return {"id": fr.rng().random()}

    for dataset in (fr.range(100).repeat(5).map(draw), fr.range(100).map(draw).repeat(5)):
        assert len(set(all_ids(dataset))) == 500


@pytest.mark.local_only
def test_an_endless_repeat_goes_on_after_passes_without_rows():
    rare = fr.range(3).filter(lambda row: fr.rng().random() < 0.02)
    assert len(all_ids(rare.repeat().limit(30))) == 30
    assert all_ids(fr.range(3).filter(expr=pc.field("id") < 0).repeat()) == []


@pytest.mark.local_only
@pytest.mark.filterwarnings("ignore:no row is left")
def test_steps_that_try_an_empty_input_again_do_not_multiply_their_tries():
    calls = []
    nothing = fr.range(200).filter(lambda row: bool(calls.append(row))).repeat()
    assert nothing.take(1) == []
    once = len(calls)
    assert nothing.repeat().take(1) == []
    assert len(calls) == 2 * once
    calls.clear()
    with pytest.raises(ValueError, match="the dataset has no rows"):
        nothing.shard(0, 2, rows_per_rank=5).take(1)
    assert len(calls) < 3 * once


@pytest.mark.local_only
def test_a_repeat_tries_again_what_an_inner_one_does_not_cover():
    def rarely(row):
        return fr.rng().random() < 0.02

    limited = fr.range(3).repeat().limit(3).filter(rarely)
    beside = fr.range(3).filter(expr=pc.field("id") < 0).repeat().union(fr.range(3).filter(rarely))
    for rare in (limited, beside):
        assert len(rare.repeat().take(30)) == 30


@pytest.mark.local_only
@pytest.mark.parametrize("seed", range(8))
def test_an_endless_repeat_goes_on_when_a_later_shuffle_deals_its_rows_to_another_rank(seed):
    one = fr.range(8).filter(expr=pc.field("id") == 5).repeat().shuffle(seed=seed, window=2)
    assert one.shard(0, 2, remainder="keep").take(50) == [{"id": 5}] * 50


@pytest.mark.local_only
def test_a_pass_after_an_empty_one_reads_ahead_however_few_rows_are_wanted():
    calls, both = itertools.count(), threading.Barrier(2)

    def from_the_second_pass(row):
        return next(calls) >= 2 and both.wait(60) >= 0

    rows = fr.range(2).filter(from_the_second_pass, concurrency=2)
    assert rows.repeat().take(1) == [{"id": 0}]


@pytest.mark.local_only
def test_an_endless_repeat_whose_input_dries_up_raises():
    once = iter([{"id": [1, 2]}])
    with pytest.raises(ValueError, match="had rows, but gave none"):
        all_ids(fr.from_generator(lambda shard: once, 1).limit(5000).repeat())


def test_a_shuffle_after_a_limit_keeps_the_first_rows():
    dataset = fr.range(100, override_num_blocks=10).limit(25).shuffle(window=10)
    assert sorted(all_ids(dataset)) == list(range(25))
    assert sorted(flat(all_ids(dataset.shard(rank, 5)) for rank in range(5))) == list(range(25))


def test_epochs_count_from_the_given_one_and_can_be_set():
    dataset = fr.range(50).shuffle()
    expected = epochs(dataset, 4)
    loader = dataset.iter_batches(epoch=2)
    next(iter(loader))
    assert flat(ids(loader)) == expected[3]
    loader.sampler.set_epoch(1)
    assert [flat(ids(loader)) for _ in range(2)] == expected[1:3]


def test_a_second_loader_with_no_epoch_warns_that_it_repeats_the_order():
    dataset = fr.range(50).shuffle()
    first = ids(dataset.iter_batches())
    with pytest.warns(UserWarning, match="repeats the first one's order") as caught:
        assert ids(dataset.iter_batches()) == first
    assert caught[0].filename == __file__


def test_a_mix_follows_its_weights_and_each_input_keeps_its_order():
    negative = fr.from_numpy({"id": -1 - np.arange(7)})
    rows = np.array(
        all_ids(fr.mix([fr.range(10**6), negative.repeat(), fr.range(5)], [3, 1, 0]).limit(8000))
    )
    assert 0.22 < (rows < 0).mean() < 0.28
    assert rows[rows >= 0].tolist() == list(range((rows >= 0).sum()))
    assert rows[rows < 0].tolist() == [-1 - n % 7 for n in range((rows < 0).sum())]


def test_a_mix_goes_on_until_every_input_has_run_out():
    dataset = fr.mix([fr.range(3000), fr.range(10)], [1, 1], seed=3)
    assert collections.Counter(all_ids(dataset)) == collections.Counter([*range(3000), *range(10)])
    assert dataset.count() == 3010


@pytest.mark.parametrize(
    "before",
    [
        lambda ds: ds,
        lambda ds: ds.shuffle(window=64),
        lambda ds: ds.filter(expr=pc.field("id") >= 0).map_batches(lambda batch: batch),
        lambda ds: ds.limit(900),
    ],
)
def test_a_split_is_the_same_in_every_epoch_and_on_any_ranks(tmp_path, before):
    dataset = before(files(tmp_path, [300, 700])())
    train, test = dataset.train_test_split(0.2)
    held_out = set(all_ids(test))
    assert 140 < len(held_out) < 260
    for epoch in epochs(train.shuffle(window=100).with_options(seed=9), 2):
        assert sorted([*epoch, *held_out]) == sorted(all_ids(dataset))
    shards = [all_ids(test.shard(rank, 3)) for rank in range(3)]
    assert {len(shard) for shard in shards} == {len(held_out) // 3}
    assert set(flat(shards)) <= held_out
    assert set(all_ids(dataset.train_test_split(0.2, seed=1)[1])) != held_out


def test_a_split_of_a_split_draws_afresh():
    rest, test = fr.range(4000).train_test_split(0.25)
    train, validation = rest.train_test_split(0.25)
    parts = [all_ids(part) for part in (train, validation, test)]
    assert sorted(flat(parts)) == list(range(4000))
    assert 650 < len(parts[1]) < 850


def test_a_split_after_a_filter_and_a_limit_divides_just_those_rows():
    dataset = fr.range(1000).filter(lambda row: row["id"] % 2).limit(100)
    assert sorted(flat(map(all_ids, dataset.train_test_split(0.5)))) == list(range(1, 200, 2))
    with pytest.raises(ValueError, match="Split first"):
        fr.range(1000).shuffle().limit(100).train_test_split(0.5)[0].take()


def test_a_row_that_is_read_twice_falls_on_one_side():
    rows = fr.range(200)
    train, test = rows.union(rows.map(lambda row: row)).train_test_split(0.5)
    assert not set(all_ids(train)) & set(all_ids(test))
    assert len(all_ids(train)) + len(all_ids(test)) == 400


@pytest.mark.parametrize(
    "limited", [fr.range(100).repeat().limit(300), fr.range(1000).shard(0, 2).limit(100)]
)
def test_a_split_that_no_source_position_decides_is_refused(limited):
    with pytest.raises(ValueError, match="Split first"):
        limited.train_test_split(0.5)[0].count()
