"""When workers start and end, and that they leave nothing behind."""

import gc
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest

import feedrail as fr
from functions.workers.support import column, is_running, on_workers, pid_of_worker, wait_until
from support import eventually


def test_workers_and_their_instances_last_across_epochs():
    class Counter:
        calls = 0

        def __call__(self, _):
            self.calls += 1
            return {"pid": [os.getpid()], "calls": [self.calls]}

    loader = on_workers(Counter, 4, concurrency=2).iter_batches(batch_size=None)
    calls = {int(b["pid"][0]): int(b["calls"][0]) for _ in range(5) for b in loader}
    assert len(calls) == 2
    assert os.getpid() not in calls
    assert sum(calls.values()) == 20


def test_descriptors_and_processes_do_not_grow_with_epochs_or_datasets():
    def counts():
        gc.collect()
        us = psutil.Process()
        return us.num_fds(), len(us.children(recursive=True))

    loader = on_workers(pid_of_worker, 4, concurrency=2).iter_batches()
    list(loader)
    first = counts()
    for _ in range(200):
        list(loader)
    for _ in range(5):
        on_workers(pid_of_worker).take_all()
    wait_until(lambda: all(now <= then for now, then in zip(counts(), first, strict=True)))


def test_leaving_an_epoch_early_stops_an_endless_generator_and_keeps_its_worker():
    def endless(_):
        while True:
            yield {"pid": np.full(100_000, os.getpid())}

    loader = on_workers(endless, 1).iter_batches()
    pids = set()
    for _ in range(3):
        with_one_batch = iter(loader)
        pids.add(int(next(with_one_batch)["pid"][0]))
        del with_one_batch
    assert len(pids) == 1


def test_closing_a_loader_does_not_wait_for_a_function_that_is_stuck(tmp_path):
    def stuck(batch):
        if batch["id"][0] == 1:
            (tmp_path / str(os.getpid())).touch()
            signal.pause()
        return batch

    with on_workers(stuck).iter_batches(batch_size=1) as loader:
        batches = iter(loader)
        next(batches)
        wait_until(lambda: any(tmp_path.iterdir()))
    del loader, batches
    gc.collect()
    wait_until(lambda: not is_running(int(next(tmp_path.iterdir()).name)))


def test_a_loader_that_nobody_reads_does_not_hold_up_another_on_the_same_workers():
    def many(_):
        for _ in range(80):
            yield {"x": np.zeros(1 << 17)}

    dataset = on_workers(many, 1)
    paused = iter(dataset.iter_batches())
    next(paused)
    assert sum(len(batch["x"]) for batch in dataset.iter_batches(batch_size=None)) == 80 << 17


def test_workers_end_with_their_dataset_and_finalise_their_instances(tmp_path):
    class Tidy:
        def __call__(self, batch):
            return pid_of_worker(batch)

        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    pids = column(on_workers(Tidy), "pid")
    gc.collect()
    wait_until(lambda: not any(map(is_running, pids)))
    assert {int(path.name) for path in tmp_path.iterdir()} == set(pids)


def test_shutdown_ends_every_process_and_leaves_datasets_usable():
    dataset = on_workers(pid_of_worker)
    pids = column(dataset, "pid")
    server = psutil.Process(pids[0]).ppid()
    fr.shutdown()
    assert not any(map(psutil.pid_exists, [server, *pids]))
    assert column(dataset, "id") == [0, 1]


@pytest.mark.parametrize("crashes", [False, True])
def test_the_processes_that_a_worker_started_end_with_it(crashes):
    def start_child(_):
        return {"pid": [os.getpid()], "child": [subprocess.Popen(["sleep", "70"]).pid]}

    dataset = on_workers(start_child, 1)
    (row,) = dataset.take_all()
    assert is_running(row["child"])
    if crashes:
        os.kill(row["pid"], signal.SIGKILL)
    del dataset
    gc.collect()
    assert eventually(lambda: not is_running(row["child"]), 10)


def test_nothing_remains_after_the_parent_is_killed(start_script, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    script = start_script("""
        import ctypes, subprocess

        def hold_the_gil(batch):
            subprocess.Popen(["sleep", "600"])
            os.write(1, b"busy\\n")
            ctypes.PyDLL(None).sleep(600)

        spilled = fr.range(3_000_000).with_options(memory_limit="8MiB").materialize()
        spilled.with_options(memory_limit="1GiB").map_batches(
            hold_the_gil, compute="processes", concurrency=2
        ).take_all()
    """)
    assert [script.stdout.readline() for _ in range(2)] == ["busy\n"] * 2
    family = psutil.Process(script.pid).children(recursive=True)
    assert len(family) == 5
    mapped = {area.path for process in family for area in process.memory_maps()}
    assert any("memfd:feedrail" in path for path in mapped)  # which goes when its holders do
    assert not any(path.startswith("/dev/shm") for path in mapped)
    script.kill()
    wait_until(lambda: not any(is_running(process.pid) for process in family))
    assert not list(scratch.iterdir())


def test_a_server_in_the_middle_of_an_import_ends_with_its_parent(start_script, write_module):
    name = write_module("import os, time; print(os.getpid(), flush=True); time.sleep(600)")
    script = start_script(f"fr.preload({name!r}); time.sleep(600)")
    server = int(script.stdout.readline())
    script.kill()
    wait_until(lambda: not is_running(server))


def test_a_fork_of_the_parent_gets_its_own_workers_and_keeps_no_others_alive(start_script):
    script = start_script("""
        dataset = fr.range(1).map(lambda row: {"pid": os.getpid()}, compute="processes")
        print(dataset.take_all()[0]["pid"], flush=True)
        if os.fork() == 0:
            print(dataset.take_all()[0]["pid"], flush=True)
        sys.stdin.read()
    """, stdin=subprocess.PIPE)  # fmt: skip
    parents, forks = (int(script.stdout.readline()) for _ in range(2))
    script.kill()
    wait_until(lambda: not is_running(parents))
    assert is_running(forks)
    script.stdin.close()
    wait_until(lambda: not is_running(forks))


def test_ctrl_c_interrupts_the_loop_alone(start_script):
    script = start_script("""
        def stuck(batch):
            print(os.getpid(), flush=True)
            time.sleep(600)

        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            fr.range(1).map_batches(stuck, compute="processes").take_all()
        except KeyboardInterrupt:
            print("interrupted")
    """, start_new_session=True, stderr=subprocess.STDOUT)  # fmt: skip
    worker = int(script.stdout.readline())
    os.killpg(script.pid, signal.SIGINT)
    assert (script.stdout.read(), script.wait()) == ("interrupted\n", 0)
    wait_until(lambda: not is_running(worker))


def test_a_script_that_ends_in_mid_epoch_exits_quietly(start_script, tmp_path):
    script = start_script("""
        def stuck_after_one(batch):
            if batch["id"][0] == 1:
                open("busy", "x").close()
                time.sleep(600)
            return batch

        rows = fr.range(9, override_num_blocks=9)
        dataset = rows.map_batches(stuck_after_one, compute="processes", concurrency=2)
        batches = iter(dataset.iter_batches(batch_size=1))
        next(batches)
        while not os.path.exists("busy"):
            time.sleep(0.01)
    """, cwd=tmp_path, stderr=subprocess.STDOUT)  # fmt: skip
    assert (script.stdout.read(), script.wait()) == ("", 0)


@pytest.mark.parametrize("size", ["64m", "4k"])
def test_blocks_larger_than_dev_shm_pass(start_script, size):
    mount = f'mount -t tmpfs -o size={size} none /dev/shm && exec "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run(["env", *confined, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    script = start_script("""
        import numpy as np

        def inflate(batch):
            return {"x": np.ones((1, 80 << 20), np.uint8)}

        dataset = fr.range(2, override_num_blocks=2).map_batches(inflate, compute="processes")
        sums = dataset.map_batches(lambda batch: {"n": [batch["x"].sum()]}, compute="processes")
        print(sum(row["n"] for row in sums.take_all()))
    """, prefix=confined)  # fmt: skip
    assert (script.stdout.read(), script.wait()) == (f"{160 << 20}\n", 0)
