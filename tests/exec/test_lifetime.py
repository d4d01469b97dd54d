"""Threads, descriptors and memory, from a run's start to the interpreter's end."""

import contextlib
import gc
import os
import signal
import subprocess
import threading
import weakref

import psutil
import pytest

import feedrail as fr
from support import eventually, run_script, script


def threads_with_our_names():
    names = {}
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as comm:
            names[task] = comm.read().strip()
    return {task: name for task, name in names.items() if name.startswith("feedrail")}


@pytest.fixture(autouse=True)
def engine_threads():
    """Lists those that the test has started, once earlier runs have ended.

    A library's pool stays for good, under the name of the thread whose call started it.
    """
    callers = {"feedrail-user", "feedrail-batch", "feedrail-final", "feedrail-work"}
    gc.collect()
    assert eventually(lambda: set(threads_with_our_names().values()) <= callers)
    earlier = threads_with_our_names().keys()
    return lambda: [name for task, name in threads_with_our_names().items() if task not in earlier]


def test_two_hundred_epochs_use_no_more_than_the_first(tmp_path, engine_threads):
    fr.range(200, override_num_blocks=4).write_tfrecords(tmp_path)
    loader = (
        fr.read_tfrecords(tmp_path)
        .map_batches(lambda b: b)
        .shuffle()
        .iter_batches(batch_size=64, collate_fn=dict)
    )
    process = psutil.Process()

    def usage():
        return (
            len(engine_threads()),
            threading.active_count(),
            process.num_fds(),
            len(process.children()),
        )

    assert len(list(loader)) == 4
    assert eventually(lambda: not engine_threads())
    first = usage()
    for _ in range(200):
        assert len(list(loader)) == 4
    assert eventually(lambda: usage() == first)


def test_an_exception_in_a_function_does_not_keep_the_dataset_alive():
    def train(dataset):
        for _ in dataset.iter_batches():
            pass

    dataset = fr.range(10).map_batches(lambda b: b["absent"])
    with pytest.raises(KeyError):
        train(dataset)
    alive = weakref.ref(dataset)
    del dataset
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("ending", ["break", "exception", "close", "with", "cycle"])
def test_ending_early_stops_the_work_and_frees_the_batches(ending, engine_threads):
    class Batch:
        pass

    alive = weakref.WeakSet()

    def collate(batch):
        alive.add(made := Batch())
        return made

    loader = (
        fr.range(10**6)
        .repeat()
        .map_batches(lambda b: b)
        .shuffle(window=10**4)
        .iter_batches(collate_fn=collate)
    )
    if ending == "break":
        for _ in loader:
            break
        del _
    elif ending == "exception":
        with pytest.raises(ZeroDivisionError):
            any(1 / 0 for _ in loader)
    else:
        batches = iter(loader)
        next(batches)
        assert engine_threads()
        if ending == "close":
            loader.close()
        elif ending == "with":
            with loader:
                pass
        else:
            collate.cycle = batches
            del batches, loader, collate
        if ending != "cycle":
            assert next(batches, None) is None
    gc.collect()
    assert eventually(lambda: not engine_threads() and not alive)


@pytest.mark.parametrize("action", ["list(ds.iter_batches())", "ds.count()"])
def test_ctrl_c_ends_a_wait_for_a_stuck_function(action):
    waits = f"""
        import time, feedrail as fr
        ds = fr.range(9).map_batches(lambda batch: print("stuck", flush=True) or time.sleep(600))
        try:
            {action}
        except KeyboardInterrupt:
            print(fr.range(3).count())
    """
    with subprocess.Popen(script(waits), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "stuck\n"
            child.send_signal(signal.SIGINT)
            assert (child.wait(60), child.stdout.read()) == (0, "3\n")
        finally:
            child.kill()


def test_ctrl_c_is_not_lost_in_the_finaliser_of_what_the_engine_drops():
    # The signal, an object to release and a batch all come within one wait of the loop.
    interrupted = """
        import os, signal, time, feedrail as fr
        class Collated(dict):
            def __del__(self):
                pass
        def interrupt(batch):
            time.sleep(0.02)
            os.kill(os.getpid(), signal.SIGINT)
        for attempt in range(10):
            loader = fr.range(1).iter_batches(collate_fn=Collated, finalize_fn=interrupt)
            try:
                list(loader)
            except KeyboardInterrupt:
                print(end="!")
    """
    assert run_script(interrupted) == "!" * 10


def test_a_script_that_ends_in_mid_epoch_exits_cleanly_every_time(tmp_path):
    # Each child goes through the interpreter's whole shutdown, and forking spares it the imports.
    ends = """
        import os, sys, time, feedrail as fr
        def busy(batch):
            sum(range(20_000))
            time.sleep(0.001)
            return batch
        for attempt in range(100):
            if (child := os.fork()) == 0:
                ds = fr.read_tfrecords(sys.argv[1]).repeat().map_batches(busy).shuffle(window=64)
                batches = iter(ds.iter_batches(batch_size=16, collate_fn=busy, finalize_fn=busy))
                for _ in range(1 + attempt % 5):
                    next(batches)
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print("done")
    """
    fr.range(1000, override_num_blocks=10).write_tfrecords(tmp_path)
    assert run_script(ends, tmp_path) == "done"


def test_a_script_exits_cleanly_while_a_function_spins_and_a_daemon_thread_iterates():
    ends = """
        import threading, feedrail as fr
        running = threading.Semaphore(0)
        def spin(batch):
            running.release()
            while True:
                pass
        def iterate(ds):
            for _ in ds.iter_batches():
                running.release()
        for ds in (fr.range(9).map_batches(spin), fr.range(9).repeat()):
            threading.Thread(target=iterate, args=(ds,), daemon=True).start()
            running.acquire()
    """
    assert run_script(ends) == ""


def test_a_forked_child_runs_pipelines_and_refuses_its_parents_pass():
    forks = """
        import os, sys, feedrail as fr
        ds = fr.range(1000, override_num_blocks=10).map_batches(lambda batch: batch, concurrency=1)
        loader = ds.iter_batches(batch_size=10)
        batches = iter(loader)
        next(batches)
        if (child := os.fork()) == 0:
            try:
                next(batches)
            except ValueError as error:
                print("forked" in str(error), ds.count(), sum(1 for _ in loader))
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print(sum(1 for _ in batches))
    """
    assert run_script(forks).split() == ["True", "1000", "100", "99"]


@pytest.mark.parametrize(
    "steps",
    ["", ".map_batches(lambda b: b)", ".shuffle(window=1000)", ".map_batches(widen, batch_size=1)"],
)
def test_a_stalled_loop_holds_no_more_than_the_limit_and_the_overhead(steps):
    stalls = f"""
        import time, numpy as np, psutil, feedrail as fr
        def widen(batch):
            while True:
                yield dict(data=np.zeros((100, 1000)))
        fr.range(1).map_batches(lambda b: b).take_all()
        before = psutil.Process().memory_info().rss
        ds = fr.range_tensor(10**7, shape=(1000,)){steps}
        ds = ds.with_options(memory_limit="48MiB", threads=8)
        batches = iter(ds.iter_batches(prefetch_batches=1000))
        for _ in range(200):
            next(batches)
        def work():
            return [op["blocks"] for op in ds.stats().to_dict()["operators"]]
        while work() != (time.sleep(0.2), work())[1]:
            pass
        print(psutil.Process().memory_info().rss - before)
        print(ds.stats().to_dict()["memory"]["peak_bytes"])
    """
    grown, peak = (int(figure) / 2**20 for figure in run_script(stalls).split())
    assert grown <= 48 + 64
    assert 16 <= peak <= 48 + 16


def test_a_row_larger_than_the_limit_runs_alone():
    dataset = (
        fr.range_tensor(5, shape=(2**20,))
        .map_batches(lambda b: b)
        .with_options(memory_limit="1MiB")
    )
    assert [batch["data"][0, 0] for batch in dataset.iter_batches(batch_size=1)] == [0, 1, 2, 3, 4]


def test_keeping_every_batch_does_not_stall_the_run():
    dataset = fr.range_tensor(8000, shape=(1000,)).with_options(memory_limit="12MiB")
    assert sum(len(batch["data"]) for batch in list(dataset.iter_batches())) == 8000


def test_default_threads_follow_the_cpu_affinity():
    pinned = """
        import os, feedrail as fr
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        ds = fr.range(10)
        ds.take_all()
        print(ds.stats().to_dict()["operators"][0]["concurrency"])
    """
    assert run_script(pinned) == "1"
