"""The fork server: imports modules, forks workers, and reports how each one ended.

It runs none of the user's code but imports, on one thread, so that its forks are sound.
"""

import contextlib
import gc
import importlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from . import hosted, lifeline, worker
from .channel import Channel, Hangup
from .context import DEVICES, Context
from .generators import note_generators
from .modules import locate, own_file, same_file


class Condition(NamedTuple):
    """The answer to a request for imports."""

    stale: bool = False  # a module that it holds is no longer the one that an import would find
    hazard: str | None = None  # why it must not fork
    culprit: str | None = None  # the import that brought the hazard, if one did
    read_devices: bool = False  # an import has looked at CUDA_VISIBLE_DEVICES


def command(module: str, *descriptors: int) -> list[str]:
    """Starts an interpreter like this one in `main` of a module of this package."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # The collector would only walk what is being imported, again and again.
    program = (
        "import gc, sys; gc.disable(); sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
        f"from feedrail._functions.workers.{module} import main; main(*{descriptors})"
    )
    return [sys.executable, *flags, "-c", program, *map(os.path.abspath, sys.path)]


def main(channel: int, life: int) -> NoReturn:
    lifeline.attach(life)
    hosted.warm_up()
    with contextlib.suppress(Hangup):
        _Server(Channel.adopt(channel), life).serve()
    os._exit(0)


def is_importing() -> bool:
    """Whether the caller is a module that a server is importing."""
    return isinstance(os.environ, _WatchedEnvironment)


class _WatchedEnvironment(os._Environ):  # type: ignore[type-arg]
    read_devices = False

    def __getitem__(self, name: str) -> object:
        if name == DEVICES:
            _WatchedEnvironment.read_devices = True
        return super().__getitem__(name)


class _Server:
    def __init__(self, channel: Channel, life: int) -> None:
        self._channel = channel
        self._life = life
        self._context = Context.inherited()
        self._reports: dict[int, int] = {}  # by worker: the pipe on which to say how it ended
        self._own_modules: dict[str, tuple[str, int | None]] = {}  # file and modification time
        self._on_path: set[str] = set()  # those of them that the search path led to
        self._attempted: set[str] = set()
        self._condition = Condition(hazard=_hazard())
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._listen_for_children()

    def _listen_for_children(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)

    def serve(self) -> NoReturn:
        events = select.poll()
        events.register(self._channel, select.POLLIN)
        events.register(self._woken, select.POLLIN)
        while True:
            for ready, _ in events.poll():
                if ready == self._woken:
                    os.read(self._woken, 4096)
                    self._reap()
                    continue
                match self._channel.receive():
                    case ("import", context, names), _:
                        self._channel.send(self._import(context, names))
                    case ("start", may_fork), descriptors:
                        self._start(may_fork, *descriptors)

    def _import(self, context: Context, names: Sequence[str]) -> Condition:
        context.replace(self._context)
        self._context = context
        if self._is_stale():
            return Condition(stale=True)
        wanted = [name for name in names if name not in sys.modules and name not in self._attempted]
        if not wanted or self._condition.hazard:
            return self._condition
        importlib.invalidate_caches()
        plain, os.environ.__class__ = os.environ.__class__, _WatchedEnvironment
        for name in wanted:
            self._attempted.add(name)
            # If the worker does need it, it meets the same error and reports it in its place.
            with contextlib.suppress(BaseException):
                importlib.import_module(name)
            if hazard := _hazard():
                self._condition = Condition(hazard=hazard, culprit=name)
                break
        os.environ.__class__ = plain
        self._condition = self._condition._replace(read_devices=_WatchedEnvironment.read_devices)
        for name, module in list(sys.modules.items()):
            if name not in self._own_modules and (file := own_file(module)):
                self._own_modules[name] = file, _modified(file)
                if "." not in name and (spec := locate(name)) and same_file(spec, file):
                    self._on_path.add(name)
        self._listen_for_children()  # an import may have taken the signal over
        self._reap()
        worker.flush_output()  # or every worker would print it again
        return self._condition

    def _is_stale(self) -> bool:
        for name, (file, modified) in self._own_modules.items():
            if _modified(file) not in (modified, None):
                return True
            if name in self._on_path and (spec := locate(name)) and not same_file(spec, file):
                return True
        return False

    def _start(self, may_fork: bool, report: int, *theirs: int) -> None:
        try:
            pid = self._fork(report, *theirs) if may_fork and not _hazard() else _spawn(*theirs)
            self._reports[pid] = report
        except OSError as error:
            _tell(report, f"a worker process could not be started ({error})")
        for descriptor in theirs:
            os.close(descriptor)

    def _fork(self, report: int, channel: int, life: int, output: int, errors: int) -> int:
        note_generators()
        gc.freeze()  # a worker's collector would write to these objects, and so copy their pages
        if pid := os.fork():
            return pid
        try:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(output, 1)
            os.dup2(errors, 2)
            self._channel.close()
            ours = (self._life, self._woken, self._wake, report, *self._reports.values())
            for descriptor in (*ours, output, errors):
                os.close(descriptor)
            worker.main(channel, life, self._context)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        for pid in list(self._reports):
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                continue
            # Until it is reaped its id is not reused, so a group of that id can only be its own.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            _, status = os.waitpid(pid, 0)
            _tell(self._reports.pop(pid), f"worker process {pid} {_describe_end(status)}")


def _spawn(channel: int, life: int, output: int, errors: int) -> int:
    os.set_inheritable(channel, True)
    os.set_inheritable(life, True)
    streams = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, errors, 2)]
    arguments = command("worker", channel, life)
    return os.posix_spawn(sys.executable, arguments, os.environ, file_actions=streams, setpgroup=0)


def _hazard() -> str | None:
    cuda = sys.modules.get("torch.cuda")
    if cuda is not None and cuda.is_initialized():
        return "initialised CUDA"
    for pause in (0.001, 0.01, 0.05):  # a thread that was joined takes a moment to go
        if len(os.listdir("/proc/self/task")) == 1:
            return None
        time.sleep(pause)
    return "started a thread"


def _modified(file: str) -> int | None:
    try:
        return os.stat(file).st_mtime_ns
    except OSError:
        return None


def _tell(report: int, text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(report, text.encode())
    os.close(report)


def _describe_end(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    name = next((each.name for each in signal.Signals if each == number), "a real-time signal")
    return f"was killed by {name} (signal {number})"
