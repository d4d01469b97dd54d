"""What the report says of real functions. Its predictions are tested on made-up runs, in C++.

Work is a fixed amount of processor time, so a busy machine only adds waiting for a core, which the
report has to tell from the rest.
"""

import hashlib
import threading
import time

import numpy as np
import pytest

import feedrail as fr
from stats.stalls import stalled
from support import eventually

_BYTES = bytes(16 << 20)


def spin(batch):
    """Holds the GIL for 25 ms of processor time, whatever the machine's load."""
    until = time.thread_time() + 0.025
    while time.thread_time() < until:
        for _ in range(1000):
            pass
    return batch


def digest(batch):
    hashlib.sha512(_BYTES)  # lets go of the GIL
    return batch


def nap(batch):
    time.sleep(0.04)
    return batch


def blocks(count):
    return fr.range(count * 16, override_num_blocks=count)


def run(dataset, **options):
    for _ in dataset.iter_batches(batch_size=16, **options):
        pass
    return dataset.stats().to_dict()


def generated(work):
    def produce(shard):
        for _ in range(8):
            yield work({"id": np.arange(16)})

    return fr.from_generator(produce, 2)


PLACES = {
    "function": lambda work: run(blocks(16).map_batches(work, concurrency=2))["operators"][1],
    "serial function": lambda work: run(blocks(16).map_batches(work, concurrency=1))["operators"][
        1
    ],
    "generator": lambda work: run(generated(work))["operators"][0],
}
WORK = [(spin, "holds_gil"), (digest, "computes"), (nap, "sleeps")]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("work", "behaviour"), WORK)
def test_an_operator_that_computes_is_told_from_one_that_sleeps_or_holds_the_gil(
    place, work, behaviour
):
    assert PLACES[place](work)["usage"]["behaviour"] == behaviour


@pytest.mark.parametrize("stage", ["collate", "finalize"])
@pytest.mark.parametrize(("work", "behaviour"), WORK)
def test_so_is_a_hook(stage, work, behaviour):
    figures = run(blocks(16), prefetch_batches=2, **{f"{stage}_fn": work})
    assert figures["iterator"]["usage"][stage]["behaviour"] == behaviour


def test_the_report_opens_with_the_function_that_holds_the_gil():
    dataset = blocks(24).map_batches(spin)
    figures = run(dataset, collate_fn=lambda batch: batch)
    opening = str(dataset.stats()).splitlines()[0]
    assert "for map_batches(spin), which holds the GIL" in opening
    if figures["machine"]["cores"] > 1:
        assert "compute='processes'" in opening


def test_a_loop_that_is_stuck_is_not_said_to_be_kept_fed():
    released = threading.Event()

    def rows(_):
        yield {"id": np.arange(4)}
        released.wait()

    loader = fr.from_generator(rows, [0]).iter_batches(batch_size=4)
    batches = iter(loader)
    next(batches)
    loop = threading.Thread(target=list, args=(batches,))
    loop.start()
    try:
        assert eventually(lambda: "for a batch that has not come" in str(loader.stats()))
    finally:
        released.set()
        loop.join()
    assert "has not come" not in str(loader.stats())


def test_the_gil_is_watched_during_a_write_too(tmp_path):
    dataset = blocks(24).map_batches(spin)
    dataset.write_parquet(tmp_path / "rows")
    advice = dataset.stats().to_dict()["bottleneck"]["advice"]
    assert advice.startswith("The write spent")
    assert "map_batches(spin), which holds the GIL" in advice


def test_a_function_is_not_blamed_for_another_thread_that_holds_the_gil():
    def yields_often(batch):
        for _ in range(8):
            time.sleep(0)
        return batch

    done = threading.Event()

    def hog():
        while not done.is_set():
            spin(None)

    thread = threading.Thread(target=hog)
    thread.start()
    try:
        figures = run(blocks(12).map_batches(yields_often, concurrency=1))
    finally:
        done.set()
        thread.join()
    assert figures["operators"][1]["usage"]["behaviour"] == "waits_for_gil"


def test_a_sleeping_class_is_told_to_raise_its_concurrency():
    def load(stall):
        class Client:
            def __call__(self, batch):
                return stall(batch)

        return blocks(8).map_batches(Client).iter_batches(batch_size=16)

    bottleneck = stalled(load).stats.to_dict()["bottleneck"]
    assert "Use concurrency=" in bottleneck["remedy"]
    assert bottleneck["predicted_speedup"] > 2


class Crowd:
    """A sleeping function that counts how many of its calls overlap."""

    def __init__(self):
        self.lock = threading.Lock()
        self.now = 0
        self.seen = []

    def __call__(self, batch):
        with self.lock:
            self.now += 1
            self.seen.append(self.now)
        time.sleep(0.1)
        with self.lock:
            self.now -= 1
        return batch


@pytest.mark.parametrize("place", ["function", "collate"])
def test_the_engine_gives_a_waiting_function_more_threads(place):
    """How soon it does is tested on made-up calls, in C++."""
    crowd = Crowd()
    dataset = blocks(1000).map_batches(crowd) if place == "function" else blocks(1000)
    collate = crowd if place == "collate" else None
    with dataset.iter_batches(batch_size=16, collate_fn=collate) as loader:
        assert any(max(crowd.seen) >= 16 for _ in loader)
