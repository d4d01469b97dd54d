"""The engine's `Backend` on Ray: a function runs as tasks, and a class as actors."""

import functools
import math
import threading
from typing import Any

import pyarrow as pa

from ... import _core
from ..._errors import UsageError
from ..._functions.placement import Placed
from ..._functions.workers.failure import LEAST_RETRIES
from ..._functions.workers.fitting import ROUNDING
from ..._functions.workers.pickling import pack
from ..._plan.planned import Planned
from . import calls
from .cluster import check_resources, room
from .pools import Lease, Pool
from .session import Needs, Session, uploaded
from .shipping import Shipment

_KEEPER_THREADS = 16
_RESOURCES = {"num_cpus": "CPU", "num_gpus": "GPU"}

_lock = threading.Lock()


class Backend:
    """For one loader or one job. The engine holds it, so it refers to the dataset only weakly."""

    def __init__(self, dataset: Planned, destination: tuple[Any, ...] | None) -> None:
        self._session = Session.current()
        shipment = dataset._shipment
        if not isinstance(shipment, Shipment) or shipment.session is not self._session:
            shipment = dataset._shipment = Shipment(dataset, self._session)
        self._shipment = shipment
        self._destination = destination and pack(destination, "the filesystem").data
        self._to_disk = False
        if destination is not None:
            _, (path,), _, filesystem = destination
            self._to_disk = filesystem is None and "://" not in path
        self._needs: dict[str, Needs] | None = None  # by the functions' identities
        self._widths: dict[str, int] = {}  # likewise, as the engine was last told
        self._shares_gpus = False  # several of the plan's functions ask for some
        self._retries = LEAST_RETRIES

    def prepare(self) -> tuple[int, int]:
        """The cluster's cores, and the bytes that its object stores hold."""
        session = self._session
        session.require_connection()
        with _lock:
            if self._needs is None:
                self._place(self._shipment.functions())
        return self._cores(), int(session.total("object_store_memory"))

    def width_for(self, function: Placed | None) -> int:
        """How many tasks to have under way, on the cluster as it is now. 0 for any number."""
        if function is None:
            return 0
        width = self._widths[function.identity] = self._width(function)
        return width

    def run(
        self,
        task: tuple[str, bytes, Placed | None, bool, bool],
        inputs: list[Any],
        paused: Lease | None,
        fetches: bool,
        waiter: _core.Waiter,
    ) -> calls.Outcome:
        name, request, function, writes, may_pause = task
        message = {
            "request": request,
            "plan": None if writes else self._shipment.get(),
            "destination": self._destination if writes else None,
        }
        place = self._where(function, may_pause)
        make_room = functools.partial(self._make_room, place)
        spec = calls.Spec(
            self._session, name, message, place, self._retries, self._to_disk, make_room
        )
        outcome = calls.run(spec, inputs, paused, fetches, waiter)
        # A worker knows only the images that it decoded itself.
        for decoder, kind in zip(self._shipment.decoders, outcome.image_kinds, strict=False):
            if kind is not None:
                decoder.admit(kind)
        return outcome

    def fetch(self, piece: calls.Piece, waiter: _core.Waiter) -> pa.Buffer:
        return calls.fetch(piece, waiter)

    def _place(self, functions: list[Placed]) -> None:
        session = self._session
        session.nodes(fresh=True)
        if not session.total("CPU"):
            check_resources("the dataset", 1, 1)
        needs = {each.identity: self._measure(each) for each in functions}
        self._shares_gpus = sum(bool(each.demand.num_gpus) for each in functions) > 1
        self._retries = max([LEAST_RETRIES, *(each.function.max_retries for each in functions)])
        classes = [each for each in functions if each.function.is_class]
        _check_together(functions)
        for each in functions:
            if each.actors is not None and self._is_confined(each):
                each.actors.resize(_actors(each))  # another plan may have let it take every GPU
        pools = [self._pool(each, needs[each.identity], _actors(each)) for each in classes]
        for option, resource in _RESOURCES.items():
            more = sum(getattr(p.needs, option) * p.size - p.reserved(option) for p in pools)
            if not pools:
                more += max([0, *(getattr(each, option) for each in needs.values())])
            if more and session.reserved(option) + more > session.total(resource):
                for other in session.pools():
                    if other not in pools and other.reserved(option):
                        other.release_if_idle()
        for pool in pools:
            pool.fill()
        self._needs = needs

    def _make_room(self, place: Needs | Pool) -> None:
        """Actors of this process, which nothing else would end, may be what it waits for."""
        session = self._session
        needs = place.needs if isinstance(place, Pool) else place
        if session.fits_beside(needs, session.pools()):
            return
        own = [each.actors for each in self._shipment.functions() if each.actors is not None]
        for other in session.pools():
            if other not in own and other.reserved("num_gpus" if needs.num_gpus else "num_cpus"):
                other.release_if_idle()
        if isinstance(place, Pool) and needs.num_cpus and not session.fits_beside(needs, own):
            amounts = needs.num_cpus, needs.num_gpus
            if 0 < room(*amounts) == room(*amounts, growing=True):
                place.forgo_cpus()

    def _measure(self, function: Placed) -> Needs:
        """What each of its tasks or actors needs."""
        demand, is_class = function.demand, function.function.is_class
        needs = Needs(demand.num_cpus, demand.num_gpus, uploaded(demand.runtime_env))
        if needs.num_cpus or needs.num_gpus:
            workers = _actors(function) if is_class else 1
            check_resources(function.name, workers, needs.num_cpus, needs.num_gpus)
            return needs
        if is_class:
            return needs
        # More calls than cores are asked for where the function waits.
        share = min(1, math.floor(1000 * self._cores() / (demand.concurrency or 1)) / 1000)
        return needs._replace(num_cpus=share)

    def _width(self, function: Placed) -> int:
        demand = function.demand
        if function.function.is_class:
            # With one task at a time, a single instance sees the blocks in order.
            return 1 if _actors(function) == 1 else 2 * _actors(function)
        if demand.concurrency:
            return demand.concurrency
        if self._is_confined(function):
            return 2 * _actors(function)
        if demand.num_cpus or demand.num_gpus:
            return 2 * max(1, room(demand.num_cpus, demand.num_gpus))
        return 2 * self._cores() if demand.runtime_env else 0

    def _is_confined(self, function: Placed) -> bool:
        """Whether its actors must leave GPUs for another function, which would wait for ever."""
        return self._shares_gpus and _pauses_on_gpus(function)

    def _cores(self) -> int:
        return max(1, int(self._session.total("CPU")))

    def _pool(self, function: Placed, needs: Needs, size: int) -> Pool:
        pool: Pool | None = function.actors
        if pool is None or pool.session is not self._session:
            pool = function.actors = Pool(self._session, function.name, needs, size, threads=1)
        pool.resize(size)
        return pool

    def _where(self, function: Placed | None, may_pause: bool) -> Needs | Pool:
        assert self._needs is not None
        session = self._session
        needs = self._needs[function.identity] if function else Needs(1)
        if not may_pause and not (function and function.function.is_class):
            return needs
        with _lock:
            if function is not None and function.function.is_class:
                return self._pool(function, needs, _actors(function))
            if function is not None and (needs.num_gpus or needs.runtime_env):
                size = function.demand.concurrency or self._widths[function.identity] // 2
                return self._pool(function, needs._replace(num_cpus=0), size)
            if not isinstance(session.keepers, Pool):
                session.keepers = Pool(session, "reading", Needs(), 1, _KEEPER_THREADS)
            session.keepers.size = self._cores()
            return session.keepers


def _actors(function: Placed) -> int:
    return function.demand.concurrency or 1


def _pauses_on_gpus(function: Placed) -> bool:
    """Such a function runs on actors, as a class does."""
    called = function.function
    return called.expands and not called.is_class and function.demand.num_gpus > 0


def _check_together(functions: list[Placed]) -> None:
    """Actors keep what they reserve, so they must all fit at once, beside a task with a GPU."""
    for option, resource in _RESOURCES.items():
        asked = {
            each: getattr(each.demand, option) * _actors(each)
            for each in functions
            if each.function.is_class or (resource == "GPU" and _pauses_on_gpus(each))
        }
        tasks = [each for each in functions if each not in asked]
        if resource == "GPU" and tasks:
            greediest = max(tasks, key=lambda each: each.demand.num_gpus)
            asked[greediest] = greediest.demand.num_gpus
        names = [each.name for each, amount in asked.items() if amount]
        if len(names) < 2:
            continue
        most = room(*((1, 0) if resource == "CPU" else (0, 1)), growing=True)
        if sum(asked.values()) > most + ROUNDING:
            raise UsageError(
                f"{' and '.join(names)} together ask for {option}={sum(asked.values()):g}, but the "
                f"Ray cluster has {most}, so that can never be granted. Add nodes, or ask for less."
            )
