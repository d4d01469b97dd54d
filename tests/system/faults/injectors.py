"""Storage whose n-th call fails: the local disk, a remote filesystem and an object store."""

import ctypes
import enum
import errno
import io
import itertools
import multiprocessing
import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import fsspec


class Fault(enum.IntEnum):
    ONCE = 0  # that call fails
    LASTING = 1  # and so do all that follow
    FULL_DISK = 2  # from then on, the calls that take space fail
    SHORT = 3  # from then on, reads and writes do half of what they are asked, as POSIX allows
    END_OF_FILE = 4  # from then on, reads end early, as if the file had been cut
    TIME_OUT = 5  # that call fails in a way that is worth a retry
    LOST_REPLY = 6  # that call has its effect, and fails nonetheless
    KILL = 7  # the process is killed before that call


def preloaded_process(folder):
    """An executor of one process that has failing_calls.c preloaded, which is built in `folder`."""
    library = folder / "failing_calls.so"
    source = Path(__file__).with_name("failing_calls.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
        process.submit(int).result()
    return process


class Disk:
    """Needs a preloaded_process."""

    def __init__(self, folder):
        self.options = {}  # for the readers and writers
        self._folder = os.fsencode(folder)
        self._library = ctypes.CDLL(None)
        self._library.disarm.restype = self._library.calls_made.restype = ctypes.c_char_p

    def arm(self, fault, point):
        self._library.arm(self._folder, fault, point)

    def disarm(self):
        """The name of the call that was hit first, if any was."""
        return (self._library.disarm() or b"").decode()

    def calls_made(self):
        """The name and path of each call since `arm`."""
        lines = self._library.calls_made().decode().splitlines()
        return [tuple(line.split(" ", 1)) for line in lines]

    def delay_calls(self, longest_seconds, seed):
        self._library.srand(seed)
        self._library.delay_calls(int(longest_seconds * 1e6))

    def hide_machine(self):
        """This process and all others seem to be on different machines from now on."""
        self._library.hide_machine()


class _Upload(io.BytesIO):
    def __init__(self, filesystem, path):
        super().__init__()
        self._filesystem, self._path = filesystem, path

    def write(self, data):
        return self._filesystem.call("write", super().write, data)

    def close(self):
        self._filesystem.call("close", self._filesystem.put_whole, self._path, self.getvalue())

    def __del__(self):
        pass


class Remote(fsspec.AbstractFileSystem):
    """Keeps its files in local ones of the same paths. The other methods are fsspec's own."""

    protocol = "remote"
    root_marker = "/"
    cachable = False

    def __init__(self, folder):
        super().__init__()
        self.options = {"filesystem": self}
        self._fault = None

    def arm(self, fault, point):
        self._fault, self._point, self._calls, self._hit = fault, point, itertools.count(), ""

    def disarm(self):
        self._fault = None
        return self._hit

    def call(self, name, work, *arguments):
        fault = self._fault
        only = {
            Fault.FULL_DISK: ("create", "write", "close", "makedirs"),
            Fault.END_OF_FILE: ["get"],
        }
        if fault is None or name not in only.get(fault, [name]):
            return work(*arguments)
        number = next(self._calls)
        if number == self._point:
            self._hit = name
        elif number < self._point or fault not in (Fault.LASTING, *only):
            return work(*arguments)
        if fault == Fault.END_OF_FILE:
            return work(*arguments)[:-9]
        if fault == Fault.LOST_REPLY:
            work(*arguments)
        codes = {Fault.FULL_DISK: errno.ENOSPC, Fault.TIME_OUT: errno.ETIMEDOUT}
        code = codes.get(fault, errno.EIO)
        raise OSError(code, os.strerror(code))

    def _describe(self, path):
        found = os.stat(path)
        kind = "directory" if os.path.isdir(path) else "file"
        return {"name": str(path), "type": kind, "size": found.st_size, "mtime": found.st_mtime}

    def _list(self, path):
        return [self._describe(child) for child in sorted(Path(path).iterdir())]

    def put_whole(self, path, content):
        Path(path).write_bytes(content)

    def info(self, path, **_):
        return self.call("info", self._describe, path)

    def ls(self, path, detail=True, **_):
        return self.call("list", self._list, path)

    def cat_file(self, path, start=None, end=None, **_):
        return self.call("get", lambda: Path(path).read_bytes()[start:end])

    def _open(self, path, mode, **_):
        self.call("create", Path(path).touch)
        return _Upload(self, path)

    def makedirs(self, path, exist_ok):
        self.call("makedirs", os.makedirs, path, 0o777, exist_ok)

    def rm(self, path, recursive):
        self.call("delete folder", shutil.rmtree, path)

    def rm_file(self, path):
        self.call("delete", os.unlink, path)

    def mv(self, source, target):
        self.call("rename", os.rename, source, target)


class ObjectStore(Remote):
    """An object appears when it is closed, and folders are mere prefixes."""

    protocol = "s3"  # by which the engine knows that

    def _open(self, path, mode, **_):
        self.call("create", int)
        return _Upload(self, path)

    def put_whole(self, path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        super().put_whole(path, content)
