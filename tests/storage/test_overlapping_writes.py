"""Writer processes that overlap and are killed lose no row, and readers see no part of a write."""

import itertools
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import feedrail as fr
from storage.writers import NEVER, DiskFolder, Fate, S3Folder, Write, Writers
from system.faults.injectors import preloaded_process

TRIALS = 50
SIDE_BY_SIDE = 8


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("writers")
    with preloaded_process(scratch) as parent:
        yield Writers(parent, scratch / "data")


@pytest.fixture(params=["disk", "s3"])
def new_folder(request, tmp_path):
    if request.param == "disk":
        return lambda: DiskFolder(tmp_path)
    server, bucket = map(request.getfixturevalue, ("server", "bucket"))
    return lambda: S3Folder(server, bucket.name)


def possible_states(initial, endings, read_began, read_ended):
    """What a read may find: whole writes, in any order that respects when they ran.

    One that was acknowledged before the read is among them, one that failed is not, and one that
    was killed may be.
    """
    open_to_it = [w for w, e in endings.items() if e.error is None and e.began < read_ended]
    acknowledged = {w: math.inf if endings[w].is_killed else endings[w].ended for w in open_to_it}
    due = {write for write in open_to_it if acknowledged[write] < read_began}
    for count in range(len(open_to_it) + 1):
        for order in itertools.permutations(open_to_it, count):
            pairs = itertools.combinations(order, 2)
            if not due <= set(order) or any(acknowledged[b] < endings[a].began for a, b in pairs):
                continue
            state = initial
            for write in order:
                if write.mode == "error" and state:
                    break
                state = (state if write.mode == "append" else set()) | {write.number}
            else:
                yield state


def read_until(is_over, folder, pause):
    """Each read's start, end and result. The last one begins after `is_over` is set."""
    reads = []
    while True:
        is_last, began = is_over.wait(pause), time.monotonic()
        try:
            found = folder.read()
        except FileNotFoundError as error:
            is_replaced = "/part-" in str(error)  # between the listing and the reading
            assert not is_last if is_replaced else "no such file or folder" in str(error), error
            found = None if is_replaced else set()
        except fr.StorageError as error:
            assert "/part-" in str(error) and not is_last, error
            found = None
        if found is not None:
            reads.append((began, time.monotonic(), found))
        if is_last:
            return reads


def run_trial(writers, folder, seed):
    """Returns how the writes ended."""
    draw = random.Random(seed)
    is_on_disk = isinstance(folder, DiskFolder)
    steps, delay = (200, 0.002) if is_on_disk else (20, 0.02)
    initial = {0} if draw.random() < 0.8 else set()
    if initial:
        folder.write(0, "error", draw.random() < 0.5)
    has_machines = draw.random() < 0.7
    modes = ["overwrite", "overwrite", "append", "append" if initial else "error"]
    plans = {
        Write(number, draw.choice(modes), draw.random() < 0.5): Fate(
            killed_at=draw.randrange(steps) if draw.random() < 0.4 else NEVER,
            is_request_sent=draw.random() < 0.5,
            is_elsewhere=has_machines,
            longest_delay=delay * draw.choice([0.1, 1, 3]),
            seed=draw.randrange(2**31),
        )
        for number in range(1, draw.choice([3, 4, 4]))
    }
    is_over = threading.Event()
    with ThreadPoolExecutor(1 + len(plans)) as pool:
        reading = pool.submit(read_until, is_over, folder, 5 * delay)
        try:
            running = {}
            for write, fate in plans.items():
                running[write] = pool.submit(writers.run, folder, write, fate)
                time.sleep(draw.uniform(0, steps * delay / 8))
            endings = {write: ending.result() for write, ending in running.items()}
        finally:
            is_over.set()
    for ending in endings.values():
        is_refused = isinstance(ending.error, FileExistsError)
        assert ending.error is None or is_refused or "began later" in str(ending.error)
    for began, ended, found in reading.result():
        summary = {write: ending[:4] for write, ending in endings.items()}
        assert found in list(possible_states(initial, endings, began, ended)), (began, summary)
    # Only its claim would hide an upload that a writer on another machine has yet to make.
    folder.check_overwriting(may_keep_records=has_machines and not is_on_disk)
    return list(endings.values())


def each_side_by_side(function, cases):
    def run(case):
        try:
            return function(case)
        except Exception as error:
            error.add_note(f"In case {case}.")
            raise

    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        return list(pool.map(run, cases))


def test_overlapping_writers_that_are_killed_at_random_lose_nothing(writers, new_folder):
    trials = each_side_by_side(lambda seed: run_trial(writers, new_folder(), seed), range(TRIALS))
    endings = [ending for trial in trials for ending in trial]
    pairs = [pair for trial in trials for pair in itertools.combinations(trial, 2)]
    assert sum(a.began < b.ended and b.began < a.ended for a, b in pairs) > TRIALS / 2
    assert sum(ending.is_killed for ending in endings) > TRIALS / 3
    assert sum(not ending.is_killed and not ending.error for ending in endings) > TRIALS / 3


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_kill_at_any_step_leaves_the_old_rows_or_the_new(writers, new_folder, mode):
    after = {0, 1} if mode == "append" else {1}

    def kill_at(step):
        """Whether the write was published, or None if it has fewer steps."""
        folder = new_folder()
        folder.write(0, "error", True)
        ending = writers.run(folder, Write(1, mode, True), Fate(killed_at=step))
        found = folder.read()
        assert ending.error is None and found in ({0}, after)
        if step % 2:
            folder.write(2, "append")
            assert folder.read() == found | {2}
        folder.check_overwriting()
        return found == after if ending.is_killed else None

    published = []
    while None not in published:
        published += each_side_by_side(kill_at, range(len(published), len(published) + 16))
    published = published[: published.index(None)]
    assert not published[0] and published[-1] and published == sorted(published)


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_new_files_are_synced_before_old_ones_are_deleted(writers, tmp_path, is_partitioned):
    folder = DiskFolder(tmp_path)
    folder.write(0, "error", is_partitioned)
    old = {f"{folder.path}/{name}" for name in folder.names()}
    calls = writers.run(folder, Write(1, "overwrite", is_partitioned), Fate()).calls

    def steps(call, is_wanted):
        return [i for i, (name, path) in enumerate(calls) if name == call and is_wanted(path)]

    def is_synced(path, after, before):
        return any(after < step < before for step in steps("fsync", path.__eq__))

    deletions = steps("unlink", old.__contains__)
    moves = steps("rename", lambda path: path.endswith(".tmp"))
    (publishing,) = steps("link", lambda path: "outcome" in Path(path).name)
    new = [Path(folder.path, name) for name in folder.names()]
    assert len(deletions) == len(moves) == len(new) == 3
    for path in {*new, *(file.parent for file in new), folder.local}:
        assert is_synced(str(path), max(moves), publishing)
    outcome = calls[publishing][1].partition(".draft")[0]
    for path in (outcome, folder.path):
        assert is_synced(path, publishing, min(deletions))
