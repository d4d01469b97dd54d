"""Keeps this process's fork servers, and finds the right one for a worker."""

import importlib.util
import os
import threading
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from ..._errors import UsageError, WorkerError, warn
from .channel import Hangup
from .context import DEVICES, Context, RuntimeEnv
from .handles import Check, Server
from .server import is_importing

_MOST_SERVERS = 8  # kept for later; one that has workers lives as long as they do
_MOST_DEATHS = 2


class Origin(NamedTuple):
    server: Server
    may_fork: bool


class _Launcher:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.preloads: dict[str, None] = {}
        self.started: weakref.WeakSet[Server] = weakref.WeakSet()
        # By runtime environment and whether it may fork, the least recently used first.
        self.servers: dict[tuple[RuntimeEnv, bool], Server] = {}
        # Why not to fork in an environment, by the module to blame, or by None for any.
        self.hazards: dict[tuple[RuntimeEnv, str | None], str] = {}

    def server(self, runtime: RuntimeEnv, may_fork: bool) -> Server:
        with self.lock:
            server = self.servers.pop((runtime, may_fork), None)
            if server is None or not server.alive:
                try:
                    server = Server(Context.of_server(runtime))
                except OSError as error:
                    raise WorkerError(f"the workers' server could not start: {error}") from error
                self.started.add(server)
            self.servers[runtime, may_fork] = server
            if len(self.servers) > _MOST_SERVERS:
                del self.servers[next(iter(self.servers))]
            return server

    def retire(self, server: Server) -> None:
        with self.lock:
            self.servers = {key: each for key, each in self.servers.items() if each is not server}

    def hazard(self, runtime: RuntimeEnv, names: Sequence[str]) -> str | None:
        return next(filter(None, (self.hazards.get((runtime, n)) for n in (None, *names))), None)


_launcher = _Launcher()


def _forget_servers() -> None:
    global _launcher
    preloads, _launcher = _launcher.preloads, _Launcher()
    _launcher.preloads = preloads


os.register_at_fork(after_in_child=_forget_servers)


def preload(modules: Sequence[str]) -> None:
    for name in modules:
        if not isinstance(name, str):
            raise TypeError(f"preload takes names of modules, such as 'torch', not {name!r}")
        if not all(part.isidentifier() for part in name.split(".")):
            raise UsageError(f"preload: {name!r} is not the name of a module")
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            raise ModuleNotFoundError(f"preload: no module named {name!r}", name=name)
    if is_importing():  # this is the server, which needs none of its own
        return
    with _launcher.lock:
        _launcher.preloads.update(dict.fromkeys(modules))
        names = list(_launcher.preloads)
    server = _launcher.server(RuntimeEnv(), may_fork=True)
    try:
        server.begin_imports(Context.of_server(RuntimeEnv()), names)
    except Hangup:
        _launcher.retire(server)  # the first worker starts another


def stop_servers() -> None:
    with _launcher.lock:
        servers = list(_launcher.started)
        _launcher.servers = {}
        _launcher.preloads.clear()
        _launcher.hazards.clear()
    for server in servers:
        server.stop()


def find_origin(
    runtime: RuntimeEnv, devices: str | None, modules: Sequence[str], check: Check
) -> Origin:
    """A server that has imported `modules` under `runtime`, or else one that will spawn."""
    names = [*_launcher.preloads, *modules]
    deaths = 0
    while not (hazard := _launcher.hazard(runtime, names)):
        check()
        server = _launcher.server(runtime, may_fork=True)
        try:
            condition = server.prepare(Context.of_server(runtime), names, check)
        except Hangup:
            _launcher.retire(server)
            deaths += 1
            if deaths == _MOST_DEATHS:
                hazard = "the server died while importing their modules"
                break
            continue
        if condition.stale or condition.hazard:
            _launcher.retire(server)
            if condition.hazard:
                reason = f"importing {condition.culprit or 'feedrail'} {condition.hazard}"
                _launcher.hazards[runtime, condition.culprit] = reason
        elif condition.read_devices and devices not in (None, dict(runtime.env_vars).get(DEVICES)):
            # CUDA itself reads the variable on first use, so one server usually does for all.
            variables = dict(runtime.env_vars) | {DEVICES: str(devices)}
            runtime = runtime._replace(env_vars=tuple(sorted(variables.items())))
        else:
            return Origin(server, may_fork=True)
    warn(
        f"Feedrail cannot safely fork its workers, because {hazard}. It spawns them instead, which "
        "takes longer and shares no memory. Move such work from the top level of the module into "
        "the function, or into the __init__ of a class."
    )
    return Origin(_launcher.server(runtime, may_fork=False), may_fork=False)
