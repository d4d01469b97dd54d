"""A server and a worker, as the process that owns them sees them."""

import contextlib
import io
import os
import select
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from . import server
from .channel import Channel, Hangup
from .context import Context

Check = Callable[[], None]
"""Called every `CHECK_INTERVAL_S` during a wait, which it ends by raising."""

CHECK_INTERVAL_S = 0.02
_EXIT_GRACE_S = 2.0  # for a worker's destructors and exit handlers
_REPORT_WAIT_S = 30.0  # a server reaps only between imports


class _Closable(Protocol):
    def close(self) -> None: ...


_C = TypeVar("_C", bound=_Closable)

# A fork of this process must not keep our children alive, or talk to them. Descriptors are opened
# and registered under the lock, so that no fork falls in between.
_owned: weakref.WeakSet[_Closable] = weakref.WeakSet()
_opening = threading.RLock()


def owned(resource: _C) -> _C:
    """Has `resource` closed in any fork of this process."""
    with _opening:
        _owned.add(resource)
    return resource


def _disown() -> None:
    global _opening
    _opening = threading.RLock()
    for resource in list(_owned):
        resource.close()


os.register_at_fork(
    before=lambda: _opening.acquire(),
    after_in_parent=lambda: _opening.release(),
    after_in_child=_disown,
)


def _pipe() -> tuple[io.FileIO, io.FileIO]:
    with _opening:
        reading, writing = os.pipe()
        return owned(io.FileIO(reading, "r")), owned(io.FileIO(writing, "w"))


def _channel() -> tuple[Channel, socket.socket]:
    with _opening:
        ours, theirs = socket.socketpair()
        return owned(Channel(ours)), owned(theirs)


def _readable(descriptors: Iterable[int], seconds: float) -> list[int]:
    events = select.poll()
    for descriptor in descriptors:
        events.register(descriptor, select.POLLIN)
    return [ready for ready, _ in events.poll(max(seconds, 0) * 1000)]


@contextlib.contextmanager
def holding(lock: threading.Lock, check: Check) -> Iterator[None]:
    while not lock.acquire(timeout=CHECK_INTERVAL_S):
        check()
    try:
        yield
    finally:
        lock.release()


class Server:
    """Lives until `stop`, or until neither the launcher nor a worker refers to it. Thread-safe.

    Its methods raise `Hangup` once the process is gone.
    """

    def __init__(self, context: Context) -> None:
        self._lock = threading.Lock()
        self._unanswered = 0
        self._channel, their_channel = _channel()
        their_life, life = _pipe()
        with their_channel, their_life:
            theirs = (their_channel.fileno(), their_life.fileno())
            # In a session of its own, Ctrl-C reaches the user's process alone, which then decides.
            process = subprocess.Popen(
                server.command("server", *theirs),
                stdin=subprocess.DEVNULL,
                env=context.environment,
                cwd=context.folder,
                pass_fds=theirs,
                start_new_session=True,
            )
        self._process = process
        self.stop = weakref.finalize(self, _end_server, process, life, os.getpid())
        self.stop.atexit = False
        weakref.finalize(self, self._channel.close).atexit = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def begin_imports(self, context: Context, names: Sequence[str]) -> None:
        with self._lock:
            self._request(context, names)

    def prepare(self, context: Context, names: Sequence[str], check: Check) -> server.Condition:
        """Returns when the modules are imported."""
        with holding(self._lock, check):
            self._request(context, names)
            while self._unanswered:
                while not _readable([self._channel.fileno()], CHECK_INTERVAL_S):
                    check()
                    if not self.alive:
                        raise Hangup
                condition: server.Condition = self._channel.receive()[0]
                self._unanswered -= 1
            return condition

    def _request(self, context: Context, names: Sequence[str]) -> None:
        self._channel.send(("import", context, names))
        self._unanswered += 1

    def start(self, may_fork: bool, descriptors: Sequence[int], check: Check) -> None:
        with holding(self._lock, check):
            self._channel.send(("start", may_fork), descriptors)


def _end_server(process: "subprocess.Popen[bytes]", life: io.FileIO, owner: int) -> None:
    life.close()
    if os.getpid() == owner:
        process.kill()  # it may be too young to have taken up its lifeline
        process.wait()
    else:
        process.returncode = 0  # not ours to wait for


class Lost(Exception):
    """A worker has ended. The message says how."""


class Worker:
    """One thread at a time may use it, but any may `kill` it. Raises `Lost` once it has ended."""

    def __init__(self, origin: Server, context: Context, may_fork: bool, check: Check) -> None:
        """Returns at once: requests wait in the channel until the process is there."""
        self._origin = origin
        self._ending: str | None = None
        self._channel, their_channel = _channel()
        their_life, self._life = _pipe()
        self._report, their_report = _pipe()
        try:
            with their_channel, their_life, their_report, open(os.devnull, "wb") as nowhere:
                theirs = [their_report.fileno(), their_channel.fileno(), their_life.fileno()]
                streams = [each if _is_stream(each) else nowhere.fileno() for each in (1, 2)]
                origin.start(may_fork, theirs + streams, check)
            self._channel.send(context)
        except BaseException:
            self._close()
            raise

    @property
    def alive(self) -> bool:
        """Ask only between requests."""
        return not _readable([self._channel.fileno()], 0)

    def send(self, request: object, descriptors: Sequence[int] = ()) -> None:
        try:
            self._channel.send(request, descriptors)
        except Hangup:
            raise self._lost() from None

    def receive(self, check: Check) -> Any:
        channel = self._channel.fileno()
        # The report matters too: a child of the worker may be keeping the channel open.
        while not self._ending:
            watched = [channel, self._report.fileno()] if self._ending is None else [channel]
            ready = _readable(watched, CHECK_INTERVAL_S)
            if channel in ready:
                try:
                    return self._channel.receive()[0]
                except Hangup:
                    break
            if ready:
                self._await_end(0)
            check()
        raise self._lost()

    def _await_end(self, seconds: float) -> None:
        """Leaves `_ending` None if the worker lives on, and empty if its server has gone."""
        if self._ending is None and _readable([self._report.fileno()], seconds):
            self._ending = self._report.read(4096).decode()

    def _lost(self) -> Lost:
        self._await_end(_EXIT_GRACE_S)
        self.kill()
        self._await_end(_REPORT_WAIT_S)
        return Lost(self._ending or "a worker process and its server were killed")

    def kill(self) -> None:
        self._life.close()

    def _close(self) -> None:
        for end in (self._channel, self._life, self._report):
            end.close()

    @staticmethod
    def stop_all(workers: Sequence["Worker"]) -> None:
        """Lets idle workers exit, kills those that take too long, and returns when all are gone."""
        for worker in workers:
            worker._channel.close()
        deadline = time.monotonic() + _EXIT_GRACE_S
        for worker in workers:
            worker._await_end(deadline - time.monotonic())
            worker.kill()
        deadline = time.monotonic() + _EXIT_GRACE_S
        for worker in workers:
            worker._await_end(deadline - time.monotonic())
            worker._close()


def _is_stream(descriptor: int) -> bool:
    """False if it is closed, or if the number has since gone to some other file."""
    try:
        return os.get_inheritable(descriptor)
    except OSError:
        return False
