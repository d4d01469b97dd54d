"""A set of worker processes that lasts, and lends them out one by one."""

import atexit
import collections
import contextlib
import os
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

from ..._errors import WorkerError
from . import launcher
from .arena import Arena
from .channel import Hangup
from .context import Context
from .handles import CHECK_INTERVAL_S, Check, Lost, Worker, owned
from .pickling import pack
from .resources import Needs, assign_gpus, thread_share

T = TypeVar("T")

_MOST_LAUNCHES = 3
_STALLED_S = 0.5

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_registry = threading.RLock()
_exiting = False


class Slot:
    """A place in a pool. It keeps its devices when its worker is replaced."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.devices = devices
        self.worker: Worker | None = None
        self.loaded = False  # the worker has the pool's function
        self.arenas: tuple[Arena, Arena] | None = None  # towards the worker, and back
        self.parked_at: float | None = None  # since when its borrower has waited for a consumer

    def make_arenas(self) -> tuple[Arena, Arena]:
        self.arenas = owned(Arena()), owned(Arena())
        return self.arenas

    def drop_arenas(self) -> None:
        arenas, self.arenas = self.arenas, None
        for arena in arenas or ():
            arena.close()


def _vacate(slots: Sequence[Slot]) -> None:
    workers = [slot.worker for slot in slots if slot.worker is not None]
    for slot in slots:
        slot.worker, slot.loaded = None, False
        slot.drop_arenas()
    Worker.stop_all(workers)


class Pool:
    """`size` workers, which all start when the first is needed. Thread-safe.

    Call `close` when done. It belongs to the process that made it.
    """

    def __init__(self, size: int, needs: Needs, modules: Sequence[str] = ()) -> None:
        """The workers divide the cores among them, unless `needs` says how many each has."""
        self.pid = os.getpid()
        self._needs = needs
        self._modules = tuple(modules)
        self._threads = thread_share(needs, size)
        self._changed = threading.Condition()
        self._closed = False
        with _registry:
            in_use = (claim for pool in _pools for claim in pool._gpus_in_use())
            self._slots = [Slot(devices) for devices in assign_gpus(needs, size, in_use)]
            self._idle = collections.deque(self._slots)
            _pools.add(self)
        self._size = size

    def _gpus_in_use(self) -> list[tuple[str, float]]:
        slots = [] if self._closed else self._slots
        return [(gpu, min(self._needs.num_gpus, 1)) for slot in slots for gpu in slot.devices]

    def run(self, task: Callable[[], T], name: str) -> T:
        """Calls `task` in an idle worker and returns its result, or raises what it raised.

        If the worker dies, or the pool is closed meanwhile, raises a `WorkerError` that begins with
        `name`; the task is not run again. Ctrl-C kills the worker.
        """
        pickled = pack(task, name)
        slot, worker = self.borrow(lambda: None, pickled.modules)
        try:
            worker.send(("run", pickled.data))
            outcome, value = worker.receive(lambda: None)
        except BaseException as error:
            self.discard(slot)
            if isinstance(error, Lost):
                raise WorkerError(f"{name}: {error}") from None
            raise
        self.give_back(slot)
        if outcome == "failed":
            raise value.rebuild()
        return cast(T, pickle.loads(value))

    def borrow(self, check: Check, modules: Sequence[str] = ()) -> tuple[Slot, Worker]:
        """Waits for the worker that has been idle longest. Then `give_back` or `discard` it."""
        with self._changed:
            while True:
                self.require_open()
                if self._idle:
                    slot = self._idle.popleft()
                    break
                if self._is_stalled():
                    slot = Slot(self._slots[len(self._slots) % self._size].devices)
                    self._slots.append(slot)
                    break
                self._changed.wait(CHECK_INTERVAL_S)
                check()
            vacant = [] if slot.worker else [each for each in self._idle if each.worker is None]
            for each in vacant:
                self._idle.remove(each)
        try:
            if slot.worker is not None and not slot.worker.alive:
                _vacate([slot])
            if slot.worker is None:
                self._launch([slot, *vacant], (*self._modules, *modules), check)
            self.require_open()
        except BaseException:
            self.give_back(slot)
            raise
        finally:
            for each in vacant:
                self.give_back(each)
        return slot, cast(Worker, slot.worker)

    def require_open(self) -> None:
        if self._closed or _exiting:
            raise WorkerError("the worker processes have been shut down")

    def _is_stalled(self) -> bool:
        """Whether loaders that nobody is reading hold every worker. Waiting could be for ever."""
        before = time.monotonic() - _STALLED_S
        return all((slot.parked_at or before) < before for slot in self._slots)

    def _launch(self, slots: Sequence[Slot], modules: Sequence[str], check: Check) -> None:
        def check_both() -> None:
            self.require_open()
            check()

        runtime = self._needs.runtime
        for _ in range(_MOST_LAUNCHES):
            plans: dict[str | None, tuple[launcher.Origin, Context]] = {}
            with contextlib.suppress(Hangup):
                for slot in (each for each in slots if each.worker is None):
                    devices = ",".join(slot.devices) or None
                    if devices not in plans:
                        plans[devices] = (
                            launcher.find_origin(runtime, devices, modules, check_both),
                            Context.of_worker(runtime, self._threads, devices),
                        )
                    origin, context = plans[devices]
                    slot.worker = Worker(origin.server, context, origin.may_fork, check_both)
                return
        raise WorkerError("the workers' server keeps dying; its output may say why")

    def give_back(self, slot: Slot) -> None:
        with self._changed:
            if not self._closed:
                self._idle.append(slot)
                self._changed.notify()
                return
        _vacate([slot])

    def discard(self, slot: Slot) -> None:
        """Kills a borrowed worker. Another takes its place when one is needed."""
        if slot.worker is not None:
            slot.worker.kill()
        _vacate([slot])
        self.give_back(slot)

    def stop_workers(self) -> None:
        """Ends idle workers and kills busy ones. The pool starts new ones if it is used again."""
        with self._changed:
            idle = list(self._idle)
            self._idle.clear()
            busy = [slot.worker for slot in self._slots if slot not in idle]
        for worker in filter(None, busy):
            worker.kill()
        _vacate(idle)
        for slot in idle:
            self.give_back(slot)

    def close(self) -> None:
        if self.pid == os.getpid():
            self._closed = True
            self.stop_workers()


def shutdown() -> None:
    with _registry:
        pools = list(_pools)
    for pool in pools:
        pool.stop_workers()
    launcher.stop_servers()


@atexit.register
def _shut_down_for_good() -> None:
    global _exiting
    _exiting = True
    shutdown()


def _forget_pools() -> None:
    global _registry
    _registry = threading.RLock()
    _pools.clear()


os.register_at_fork(after_in_child=_forget_pools)
