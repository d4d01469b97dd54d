"""What a write does about others that are running, about foreign files, and about Ctrl-C."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedrail as fr
from storage.writers import PATIENCE_SECONDS, DiskFolder, S3Folder
from support import script


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return DiskFolder(tmp_path)
    return S3Folder(request.getfixturevalue("server"), request.getfixturevalue("bucket").name)


@contextlib.contextmanager
def running(folder, *write):
    """A write that has claimed the folder and goes on after the block. Yields its future."""
    has_begun, may_go_on = threading.Event(), threading.Event()

    def wait(batch):
        has_begun.set()
        may_go_on.wait()
        return batch

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(folder.write, *write, through=lambda rows: rows.map_batches(wait))
        try:
            assert has_begun.wait(PATIENCE_SECONDS)
            yield future
        finally:
            may_go_on.set()


MODE_PAIRS = [("overwrite", "overwrite"), ("overwrite", "append"), ("append", "overwrite")]


@pytest.mark.parametrize(("first", "second"), [*MODE_PAIRS, ("error", "error")])
def test_a_second_writer_on_the_same_machine_is_refused(folder, first, second):
    with running(folder, 1, first) as write:
        with pytest.raises(FileExistsError, match="another write to this folder is running"):
            folder.write(2, second)
        assert folder.read() == set()
    write.result()
    assert folder.read() == {1} and not folder.records()


def test_appends_run_together(folder):
    with running(folder, 1, "append") as write:
        folder.write(2, "append")
        assert folder.read() == {2}
    write.result()
    assert folder.read() == {1, 2} and not folder.records()


@pytest.mark.parametrize("first", ["overwrite", "append", "error"])
@pytest.mark.parametrize("second", ["overwrite", "error"])
def test_a_writer_on_another_machine_is_overtaken(folder, first, second):
    with running(folder, 1, first) as write:
        folder.disown_claims()
        folder.write(2, second)
        assert folder.read() == {2}
    reasons = "began later.*None of this one's rows" + "|already holds data" * (first == "error")
    with pytest.raises((fr.StorageError, FileExistsError), match=reasons):
        write.result()
    assert folder.read() == {2} and len(folder.names()) == 3


def test_an_append_leaves_a_writer_on_another_machine_alone(folder):
    with running(folder, 1, "overwrite") as write:
        folder.disown_claims()
        folder.write(2, "append")
    write.result()
    assert folder.read() == {1} and len(folder.names()) == 3


def test_a_dead_writer_whose_clock_was_ahead_blocks_nothing(folder):
    folder.put(f"_feedrail-writing-{'7' * 20}", b"machine another\n")
    folder.put(f"part-{'7' * 20}-00000.parquet", b"cut short")
    folder.check_overwriting(may_keep_records=isinstance(folder, S3Folder))


def test_the_forked_child_of_a_killed_writer_blocks_nothing(tmp_path):
    source = """
        import os, signal, sys, feedrail as fr

        def fork_and_die(batch):
            if os.fork() == 0:
                print("forked", flush=True)
                os.read(0, 1)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)

        fr.range(3).map_batches(fork_and_die).write_parquet(sys.argv[1])
    """
    folder = DiskFolder(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(source, folder.path), **pipes) as writer:
        assert writer.stdout.readline() == b"forked\n" and writer.wait() == -signal.SIGKILL
        folder.check_overwriting()


@pytest.mark.parametrize("remainder", ["drop", "pad", "keep"])
def test_ranks_that_append_at_once_write_each_row_once(folder, remainder):
    def write(rank):
        shard = fr.range(103).shard(rank, 4, remainder=remainder)
        shard.write_parquet(folder.path, mode="append", max_rows_per_file=10, **folder.options)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    ids = fr.read_parquet(folder.path, **folder.options).to_arrow()["id"].to_pylist()
    assert sorted(ids) == list(range(103)) and not folder.records()


@pytest.mark.parametrize("name", ["notes.txt", "model.pt", "labels.csv", "part=0/README"])
def test_an_overwrite_refuses_a_folder_with_a_foreign_file(folder, name):
    folder.write(0)
    folder.put(name, b"precious")
    before = folder.names()
    with pytest.raises(FileExistsError, match=name):
        folder.write(1)
    assert folder.names() == before


def test_an_overwrite_refuses_a_foreign_file_that_arrives_while_it_runs(folder):
    folder.write(0)
    before = folder.names()
    with running(folder, 1) as write:
        folder.put("notes.txt", b"precious")
    with pytest.raises(FileExistsError, match="notes.txt"):
        write.result()
    assert folder.names() == ["notes.txt", *before]


def test_an_overwrite_replaces_the_data_files_of_other_programs_and_keeps_hidden_ones(folder):
    for name in ("train.parquet", "year=2020/0001.snappy.PARQUET", "part-00000.csv"):
        folder.put(name, b"theirs")
    hidden = [".gitignore", "_SUCCESS"]
    for name in hidden:
        folder.put(name, b"")
    folder.write(1)
    assert folder.read() == {1}
    assert folder.names()[:2] == hidden and len(folder.names()) == 5


INTERRUPTED = """
    import sys, threading, time, feedrail as fr
    from system.faults.injectors import ObjectStore, Remote
    from storage.writers import Write, s3_options, writes_read

    action, path, storage, stalled_call = sys.argv[1:]
    is_stalling = True

    def stalling(base):
        class Stalling(base):
            def call(self, name, work, *arguments):
                is_data = "/part-" in str(arguments[:1]) or ".tmp" in str(arguments[:1])
                if is_stalling and name == stalled_call and (is_data or name != "close"):
                    print("stalled", flush=True)
                    threading.Event().wait()
                return super().call(name, work, *arguments)

        return Stalling(path).options

    kinds = {"remote": Remote, "object store": ObjectStore}
    options = stalling(kinds[storage]) if storage in kinds else s3_options(storage)
    try:
        Write(1).to(path, **options) if action == "write" else writes_read(path, **options)
    except KeyboardInterrupt:
        print("interrupted", time.monotonic(), flush=True)
    is_stalling = False
    input()
    assert writes_read(path, **options) == {0}
    Write(2).to(path, **options)
"""


@contextlib.contextmanager
def interrupted(folder, action, storage, stalled_call=""):
    """Yields a process that will stall, and a function to press Ctrl-C. Then it writes again."""
    folder.write(0)
    tests = os.path.dirname(os.path.dirname(__file__))
    paths = os.pathsep.join([tests, os.environ.get("PYTHONPATH", "")])
    command = script(INTERRUPTED, action, folder.path, storage, stalled_call)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **pipes) as process:

        def interrupt():
            pressed = time.monotonic()
            process.send_signal(signal.SIGINT)
            line = next(line for line in process.stdout if "interrupted" in line)
            assert float(line.split()[-1]) - pressed < 2

        watchdog = threading.Timer(PATIENCE_SECONDS / 2, process.kill)
        watchdog.start()
        try:
            yield process, interrupt
            process.communicate("\n")
        finally:
            watchdog.cancel()
            process.kill()
    assert process.returncode == 0
    assert folder.read() == {2} and len(folder.data_files()) == 3


@pytest.mark.parametrize(
    ("action", "method", "name"),
    [
        ("write", "PUT", "_feedrail-writing-"),
        ("write", "PUT", "/part-"),
        ("write", "PUT", "_feedrail-outcome-"),
        ("read", "GET", "/part-"),
    ],
)
def test_ctrl_c_ends_a_stall_on_s3(server, bucket, action, method, name):
    has_stalled = threading.Event()

    def stall_from_there_on(request):
        if request.method == method and name in request.path:
            has_stalled.set()
        return "stall" if has_stalled.is_set() else None

    bucket.proxy.fault = stall_from_there_on
    with interrupted(S3Folder(server, bucket.name), action, bucket.proxy.port) as (_, interrupt):
        assert has_stalled.wait(PATIENCE_SECONDS)
        interrupt()
        bucket.proxy.fault = lambda request: None


@pytest.mark.parametrize(
    ("action", "storage", "call"),
    [
        ("write", "remote", "close"),
        ("write", "remote", "rename"),
        ("write", "remote", "list"),
        ("write", "object store", "close"),
        ("read", "remote", "get"),
    ],
)
def test_ctrl_c_ends_a_stall_in_a_filesystem(tmp_path, action, storage, call):
    with interrupted(DiskFolder(tmp_path), action, storage, call) as (process, interrupt):
        assert "stalled" in process.stdout.readline()
        interrupt()


def test_ctrl_c_leaves_no_file_in_a_slow_bucket(bucket):
    writes = """
        import json, sys, feedrail as fr
        fr.range(9).write_parquet(sys.argv[1], storage_options=json.loads(sys.argv[2]))
    """
    is_publishing = threading.Event()

    def stall_once(request):
        if request.method == "PUT" and "-outcome-" in request.path and not is_publishing.is_set():
            bucket.proxy.latency = 0.4
            is_publishing.set()
            return "stall"

    bucket.proxy.fault = stall_once
    with subprocess.Popen(script(writes, bucket.url, json.dumps(bucket.options))) as writer:
        try:
            assert is_publishing.wait(PATIENCE_SECONDS)
            assert any("part-" in key for key in bucket.objects())
            writer.send_signal(signal.SIGINT)
            writer.wait(PATIENCE_SECONDS)
        finally:
            writer.kill()
    assert not any("part-" in key for key in bucket.objects())
