"""How functions and hooks share threads."""

import threading

import numpy as np
import pytest

import feedrail as fr
from support import all_ids, eventually, flat, ids

PATIENCE = 30


def test_a_function_is_called_concurrently():
    meeting = threading.Barrier(2, timeout=PATIENCE)

    def meet(batch):
        meeting.wait()
        return batch

    assert all_ids(
        fr.range(2, override_num_blocks=2).map_batches(meet).with_options(threads=1)
    ) == [0, 1]


def test_a_function_keeps_its_thread_local_state_between_calls():
    local = threading.local()

    def count(batch):
        local.calls = getattr(local, "calls", 0) + 1
        return {"calls": [local.calls]}

    assert all_ids(
        fr.range(5, override_num_blocks=5).map_batches(count, concurrency=1), "calls"
    ) == [1, 2, 3, 4, 5]


def test_two_runs_share_a_generator_class_without_deadlock():
    class Wide:
        def __call__(self, batch):
            for _ in range(8):
                yield {"x": np.zeros((1, 2**20))}

    dataset = fr.range(2, override_num_blocks=2).map_batches(Wide)
    pairs = zip(dataset.iter_batches(batch_size=1), dataset.iter_batches(batch_size=1), strict=True)
    assert sum(1 for _ in pairs) == 16


def test_rng_outside_a_function_says_where_it_works():
    with pytest.raises(RuntimeError, match="only inside a function"):
        fr.rng()


def test_collating_is_parallel_and_finalizing_is_in_order_on_one_thread():
    second_done = threading.Event()
    finalized = []

    def collate(batch):
        if batch["id"][0] == 0:
            assert second_done.wait(PATIENCE)
        second_done.set()
        return int(batch["id"][0])

    def finalize(number):
        finalized.append((number, threading.get_ident()))
        return -number

    loader = fr.range(30).iter_batches(
        batch_size=1, prefetch_batches=4, collate_fn=collate, finalize_fn=finalize
    )
    assert list(loader) == [-n for n in range(30)]
    assert [number for number, _ in finalized] == list(range(30))
    assert len({thread for _, thread in finalized}) == 1


@pytest.mark.parametrize("prefetch", [0, 1, 5])
def test_prefetch_prepares_just_that_many_batches_during_a_step(prefetch):
    collated = []
    loader = fr.range(100).iter_batches(
        batch_size=1, prefetch_batches=prefetch, collate_fn=collated.append
    )
    for step, _ in zip(range(1, 10), loader, strict=False):
        assert eventually(lambda: len(collated) >= step + prefetch)  # noqa: B023
        assert len(collated) == step + prefetch


def test_few_finalized_batches_wait_however_deep_the_prefetch():
    collated, finalized = [], []
    loader = fr.range(100).iter_batches(
        batch_size=1, prefetch_batches=20, collate_fn=collated.append, finalize_fn=finalized.append
    )
    batches = iter(loader)
    next(batches)
    assert eventually(lambda: len(collated) == 21 and len(finalized) >= 3)
    assert len(finalized) == 3


@pytest.mark.parametrize("slow", ["generator", "function", "collate"])
def test_without_order_ready_batches_overtake_a_slow_one(slow):
    overtaken = threading.Event()

    def hold(batch, stage):
        if stage == slow and batch["id"][0] == 0:
            assert overtaken.wait(PATIENCE)
        return batch

    dataset = fr.from_generator(lambda shard: [hold({"id": [shard]}, "generator")], 6)
    loader = dataset.map_batches(hold, fn_args=("function",)).iter_batches(
        batch_size=1,
        preserve_order=False,
        prefetch_batches=3,
        collate_fn=lambda batch: hold(batch, "collate"),
    )
    seen = []
    for batch in loader:
        seen += batch["id"].tolist()
        overtaken.set()
    assert seen[0] != 0 and sorted(seen) == list(range(6))


@pytest.mark.parametrize("hook", ["collate_fn", "finalize_fn"])
@pytest.mark.parametrize("prefetch", [None, 0])
def test_an_exception_in_a_hook_arrives_in_its_turn(hook, prefetch):
    seen = []
    loader = fr.range(9).iter_batches(
        batch_size=1, prefetch_batches=prefetch, **{hook: lambda b: 6 // (3 - int(b["id"][0]))}
    )
    with pytest.raises(ZeroDivisionError) as caught:
        seen.extend(loader)
    assert seen == [2, 3, 6]
    assert hook in caught.value.__notes__[0]


def test_on_prefetch_hears_of_each_batch_and_of_the_end():
    told = []
    loader = fr.range(100).iter_batches(batch_size=25, on_prefetch=told.append)
    assert flat(ids(loader)) == list(range(100))
    assert told == [600, 400, 200, 0, 0]


def test_the_window_ahead_covers_the_prefetched_batches_and_is_bounded():
    told = []
    dataset = fr.range(10_000, override_num_blocks=100)
    batches = iter(
        dataset.iter_batches(batch_size=250, prefetch_batches=4, on_prefetch=told.append)
    )
    for step in range(1, 6):
        next(batches)
        fetched = 250 * (step + 4) // 100
        assert eventually(lambda: dataset.stats().to_dict()["iterator"]["blocks_local"] >= fetched)  # noqa: B023
    assert 2 * 250 * 8 <= told[-1] <= 5 * 250 * 8
    batches.close()
    assert told[-1] == 0
