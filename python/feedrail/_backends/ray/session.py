"""What lasts as long as a connection to a cluster, and the choice of where a task goes."""

import contextlib
import itertools
import math
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from ... import _core
from ..._errors import CallStopped, WorkerError
from ..._functions.workers.fitting import ROUNDING
from ..._printable import printable
from .cluster import connect, free_resources, live_nodes, refuse_fork
from .entry import make_entries

_FRESH_S = 1.0

_lock = threading.Lock()
_current: "Session | None" = None


class Needs(NamedTuple):
    """What one task or actor asks of Ray."""

    num_cpus: float = 0
    num_gpus: float = 0
    runtime_env: Mapping[str, Any] | None = None


class Member:
    def __init__(self, actor: Any, needs: Needs) -> None:
        self.actor = actor
        self.needs = needs
        self.started = actor.ready.remote().future()
        self.load = 0

    @property
    def node(self) -> str | None:
        has_started = self.started.done() and self.started.exception() is None
        return self.started.result() if has_started else None


class Actors(Protocol):
    """A pool, as far as it holds the cluster's resources."""

    def members(self) -> list[Member]: ...
    def reserved(self, option: str) -> float: ...
    def release_if_idle(self) -> None: ...


class Session:
    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._identity = _identity(ray)
        self.node = self._identity[1]
        task, actor = make_entries()
        # Ray would otherwise start a new process for each task that has a GPU.
        self._task = ray.remote(max_retries=0, max_calls=0)(task)
        self._actor = ray.remote(actor)
        self._pools: weakref.WeakSet[Actors] = weakref.WeakSet()
        self.keepers: Actors | None = None
        self.running: set[object] = set()  # tasks that are known to hold a CPU
        self.last_progress = 0.0
        self._unobtainable = math.inf  # the fewest CPUs that a task has waited for in vain
        self._unreserved = 0
        self._room = threading.Condition()
        self._turns = itertools.count()
        self._nodes: list[dict[str, Any]] = []
        self._looked = 0.0

    @classmethod
    def current(cls) -> "Session":
        global _current
        ray = connect()
        with _lock:
            if _current is None or not _current.is_connected:
                _current = cls(ray)
            return _current

    @property
    def is_connected(self) -> bool:
        return bool(self.ray.is_initialized()) and _identity(self.ray) == self._identity

    def require_connection(self) -> None:
        """Any call into Ray would otherwise start a cluster of its own."""
        refuse_fork(self.ray)
        if not self.is_connected:
            raise WorkerError("Ray was shut down. Connect again, and make a new loader.")

    def nodes(self, *, fresh: bool = False) -> list[dict[str, Any]]:
        if fresh or time.monotonic() - self._looked > _FRESH_S:
            self._nodes, self._looked = live_nodes(), time.monotonic()
            if self._unobtainable < math.inf and _most_free_cpus() >= self._unobtainable:
                self._unobtainable = math.inf
        return self._nodes

    def is_lost(self, node: str) -> bool:
        # One that has only just joined is missing from an older list too.
        return all(
            each["NodeID"] != node for fresh in (False, True) for each in self.nodes(fresh=fresh)
        )

    def total(self, resource: str) -> float:
        return float(sum(node["Resources"].get(resource, 0) for node in self.nodes()))

    def register(self, pool: Actors) -> None:
        with _lock:
            self._pools.add(pool)

    def pools(self) -> list[Actors]:
        with _lock:
            return list(self._pools)

    def reserved(self, option: str) -> float:
        """By this process's actors."""
        return sum(pool.reserved(option) for pool in self.pools())

    def fits_beside(self, needs: Needs, pools: Iterable[Actors]) -> bool:
        """Whether the running actors of these pools leave room on any one node."""
        left = {
            node["NodeID"]: [node["Resources"].get(kind, 0) for kind in ("CPU", "GPU")]
            for node in self.nodes()
        }
        for member in (member for pool in pools for member in pool.members()):
            if member.node in left:
                left[member.node][0] -= member.needs.num_cpus
                left[member.node][1] -= member.needs.num_gpus
        return any(
            min(cpus - needs.num_cpus, gpus - needs.num_gpus) > -ROUNDING
            for cpus, gpus in left.values()
        )

    def notice_starving(self, needs: Needs) -> bool:
        """Whether others leave it room on no node, given that a task has long been waiting."""
        if not self.running and self.total("CPU") and _most_free_cpus() < needs.num_cpus:
            self._unobtainable = min(self._unobtainable, needs.num_cpus)
        return needs.num_cpus >= self._unobtainable

    def task(self, name: str, needs: Needs) -> tuple[Any, bool]:
        """The task to call, and whether it reserves CPUs.

        It does not if it would wait for ever, behind actors or trainers that in turn wait for it.
        """
        cpus = self.total("CPU")
        is_crowded_out = cpus - self.reserved("num_cpus") < needs.num_cpus <= cpus
        if is_crowded_out or needs.num_cpus >= self._unobtainable:
            needs = needs._replace(num_cpus=0)
        return self._task.options(name=name, **self._options(needs)), needs.num_cpus > 0

    @contextlib.contextmanager
    def without_reserving(self, waiter: _core.Waiter) -> Iterator[None]:
        """Holds such tasks to one for each CPU. Ray would start a process for every one of them."""
        most = max(1, self.total("CPU"))
        with self._room:
            while not self._room.wait_for(lambda: self._unreserved < most, 0.1):
                if not waiter.wait(0):
                    raise CallStopped
            self._unreserved += 1
        try:
            yield
        finally:
            with self._room:
                self._unreserved -= 1
                self._room.notify()

    def start_actor(self, needs: Needs, threads: int) -> Any:
        return self._actor.options(max_concurrency=threads, **self._options(needs)).remote()

    def _options(self, needs: Needs) -> dict[str, Any]:
        options: dict[str, Any] = {"num_cpus": needs.num_cpus, "num_gpus": needs.num_gpus}
        # Said outright, or it would join the caller's placement group, which the caller may fill.
        options["scheduling_strategy"] = "DEFAULT"
        if needs.runtime_env:
            options["runtime_env"] = dict(needs.runtime_env)
        if not needs.num_cpus and not needs.num_gpus and (node := self._next_node()):
            from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node, soft=True)
        return options

    def _next_node(self) -> str | None:
        """Ray would pile up what reserves nothing, on a head without CPUs too."""
        places = sorted(
            ((core + 0.5) / cores, node["NodeID"])
            for node in self.nodes()
            for cores in [int(node["Resources"].get("CPU", 0))]
            for core in range(cores)
        )
        return str(places[next(self._turns) % len(places)][1]) if places else None


def _most_free_cpus() -> float:
    return max(node.get("CPU", 0) for node in free_resources())


def _identity(ray: Any) -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_job_id(), context.get_node_id()


def uploaded(runtime_env: Mapping[str, Any]) -> dict[str, Any]:
    """Ray takes a local `working_dir` only for a whole job, and wants a URI for anything less."""
    options = dict(runtime_env)
    folder = options.get("working_dir")
    if folder is None or "://" in str(folder):
        return options
    if not os.path.exists(folder):
        raise FileNotFoundError(
            f"runtime_env['working_dir']: {printable(str(folder))} does not exist"
        )
    from ray._private.runtime_env.working_dir import upload_working_dir_if_needed

    options["working_dir"] = os.fspath(folder)
    with tempfile.TemporaryDirectory() as scratch:
        return dict(upload_working_dir_if_needed(options, True, scratch))
