"""Numbered writes, the folders that they go to, and processes that make them and get killed."""

import contextlib
import importlib
import multiprocessing
import os
import random
import signal
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

import feedrail as fr
from storage.servers import KEY, SECRET, Proxy
from system.faults.injectors import Disk, Fault

ROWS = 6
NEVER = 2**30  # As the point of a kill.
PATIENCE_SECONDS = 60


class Write(NamedTuple):
    """Makes three files, of rows that tell its number."""

    number: int
    mode: str = "overwrite"
    is_partitioned: bool = False

    def to(self, path, through=lambda dataset: dataset, **options):
        ids = range(self.number * ROWS, (self.number + 1) * ROWS)
        # Two writes share only some of their partitions.
        table = pa.table({"id": ids, "part": [self.number + i % 3 for i in ids]})
        layout = {"partition_cols": "part"} if self.is_partitioned else {"max_rows_per_file": 2}
        dataset = through(fr.from_arrow(table).with_options(threads=1))
        dataset.write_parquet(path, mode=self.mode, **layout, **options)


def writes_read(path, **options):
    """The numbers of the writes whose rows a reader finds. Each must be there whole, and once."""
    table = fr.read_parquet(path, **options)
    ids = sorted(row["id"] for row in table.with_options(threads=1).to_arrow().to_pylist())
    numbers = sorted({i // ROWS for i in ids})
    assert ids == [n * ROWS + i for n in numbers for i in range(ROWS)], "a part of a write shows"
    return set(numbers)


class Folder:
    """A fresh place for a dataset, which a test can also look into and change directly."""

    def __init__(self, path, **options):
        self.path, self.options = path, options

    def write(self, *arguments, **options):
        Write(*arguments).to(self.path, **options, **self.options)

    def read(self):
        return writes_read(self.path, **self.options)

    def records(self):
        return [name for name in self.names() if name.startswith("_feedrail")]

    def data_files(self):
        return [name for name in self.names() if not name.startswith("_feedrail")]

    def disown_claims(self):
        """The writes that are running seem to be on another machine from now on."""
        for name in self.records():
            if name.startswith(("_feedrail-writing-", "_feedrail-appending-")):
                self.put(name, self.get(name).replace(b"machine ", b"machine another"))

    def check_overwriting(self, may_keep_records=False):
        self.write(99)
        assert self.read() == {99}
        assert len(self.data_files()) == 3, self.names()
        assert may_keep_records or not self.records()


class DiskFolder(Folder):
    def __init__(self, parent, **options):
        self.local = Path(parent, uuid.uuid4().hex[:8])
        super().__init__(str(self.local), **options)

    def names(self):
        found = (p for p in self.local.rglob("*") if p.is_file() or p.name.startswith("_feedrail"))
        return sorted(str(path.relative_to(self.local)) for path in found)

    def get(self, name):
        return (self.local / name).read_bytes()

    def put(self, name, content):
        (self.local / name).parent.mkdir(parents=True, exist_ok=True)
        (self.local / name).write_bytes(content)

    def delete(self, name):
        (self.local / name).unlink()


def s3_options(port):
    endpoint = f"http://127.0.0.1:{port}"
    return {"storage_options": {"key": KEY, "secret": SECRET, "endpoint_url": endpoint}}


class S3Folder(Folder):
    def __init__(self, server, bucket):
        self.port, self._client = server
        self._bucket, self._prefix = bucket, uuid.uuid4().hex[:8] + "/"
        super().__init__(f"s3://{bucket}/{self._prefix[:-1]}", **s3_options(self.port))

    def names(self):
        listed = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix)
        return [entry["Key"].removeprefix(self._prefix) for entry in listed.get("Contents", [])]

    def get(self, name):
        return self._client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read()

    def put(self, name, content):
        self._client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    def delete(self, name):
        self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)


class Fate(NamedTuple):
    """What befalls a writer's process."""

    killed_at: int = NEVER  # Counts its system calls on disk, and its requests on S3.
    is_request_sent: bool = False  # The one at which it is killed.
    is_elsewhere: bool = False
    longest_delay: float = 0  # Of each call or request, in seconds.
    seed: int = 0


class Ending(NamedTuple):
    began: float
    ended: float
    is_killed: bool
    error: Exception | None
    calls: list[tuple[str, str]]  # On disk, if it was not killed.


class Writers:
    """Forks writers from one `preloaded_process`, which spares them the imports."""

    def __init__(self, parent, scratch):
        self._parent = parent
        parent.submit(_warm_up, scratch).result()

    def run(self, folder, write, fate):
        """Makes a write in a process of its own, and waits for that to end. Thread-safe."""
        ours, theirs = multiprocessing.Pipe()
        with ours, contextlib.ExitStack() as stack:
            with theirs:
                pid = self._parent.submit(_fork, theirs).result()
            options = {}
            if isinstance(folder, S3Folder):
                proxy = stack.enter_context(Proxy(folder.port))
                proxy.fault = _killing(proxy, pid, fate)
                options = s3_options(proxy.port)
            began, report = time.monotonic(), None
            try:
                ours.send((folder.path, options, write, fate))
                assert ours.poll(PATIENCE_SECONDS), f"{write} hangs"
                with contextlib.suppress(EOFError):
                    report = ours.recv()
                ended = time.monotonic()
            finally:
                os.kill(pid, signal.SIGKILL)
                _, status = self._parent.submit(os.waitpid, pid, 0).result()
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL, f"{write} crashed"
        return Ending(began, ended, report is None, *(report or (None, [])))


def _killing(proxy, pid, fate):
    delays = random.Random(fate.seed)

    def fault(_):
        time.sleep(delays.uniform(0, fate.longest_delay))
        number = len(proxy.requests) - 1
        if number == fate.killed_at:
            os.kill(pid, signal.SIGKILL)
        return None if number < fate.killed_at + fate.is_request_sent else "stall"

    return fault


def _warm_up(scratch):
    importlib.import_module("feedrail._storage.s3")
    Write(0).to(scratch)


def _fork(connection):
    with connection:
        if pid := os.fork():
            return pid
        try:
            path, options, write, fate = connection.recv()
            connection.send(_write(path, options, write, fate))
            connection.recv()  # Waits to be killed, so that any other end is a crash.
        finally:
            os._exit(1)


def _write(path, options, write, fate):
    disk = Disk(path)
    if fate.is_elsewhere:
        disk.hide_machine()
    disk.delay_calls(fate.longest_delay, fate.seed)
    disk.arm(Fault.KILL, fate.killed_at)
    error = None
    try:
        write.to(path, **options)
    except Exception as raised:
        error = raised
    disk.disarm()
    return error, disk.calls_made()
