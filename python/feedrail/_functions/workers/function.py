"""Runs a user's function in worker processes, a batch for each of the engine's threads."""

import logging
import os
import threading
import time
import weakref
from typing import Any

import pyarrow as pa

from ... import _core
from ..._errors import CallStopped
from ..runner import Function
from . import arena
from .arena import Arena
from .failure import LEAST_RETRIES
from .handles import Check, Lost
from .hosted import Outcome, Span
from .pickling import pack_function
from .pool import Pool
from .resources import Needs, count_workers

_MOST_KEPT_BYTES = 64 << 20  # arenas that have grown past this are not kept for the next batch
# A call that is no longer wanted gets a moment to end while its run waits, then some more
# without holding anyone up, since its worker may have taken long to load a model.
_SHORT_GRACE_S = 0.05
_LONG_GRACE_S = 10.0

_log = logging.getLogger("feedrail")


class ProcessRunner:
    """What the engine calls for each batch. Its workers start then, and last as long as it does."""

    def __init__(self, function: Function, name: str, needs: Needs, workers: int | None) -> None:
        """With `workers` None, there is one for each of the first run's threads."""
        self._function = function
        self._name = name
        self._needs = needs
        self._workers = workers
        # By process, so that a fork of this one starts its own.
        self._locks: dict[int, threading.Lock] = {}
        self._pools: dict[int, tuple[Pool, bytes]] = {}

    def __call__(self, batch: pa.RecordBatch, call: _core.Call) -> None:
        def check() -> None:
            if call.cancelled:
                raise CallStopped

        handover = _Handover(call)
        attempts = 1 + max(LEAST_RETRIES, self._function.max_retries)
        for attempts_left in reversed(range(attempts)):
            call.spend_on(_core.Activity.queued)
            pool, function = self._pool(call.threads)
            try:
                return _Exchange(pool, check).run(function, batch, call, handover)
            except Lost as loss:
                check()
                pool.require_open()  # at exit, it was we who killed it
                if attempts_left == 0:
                    call.lose_worker(_give_up(loss, batch.num_rows, attempts))
                _log.warning("%s: %s. Its batch runs again.", self._name, loss)
                handover.start_over()

    def _pool(self, threads: int) -> tuple[Pool, bytes]:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._pools:
                self._pools[pid] = self._start_pool(self._workers or threads)
            return self._pools[pid]

    def _start_pool(self, wanted: int) -> tuple[Pool, bytes]:
        function = self._function
        pickled = pack_function(function, self._name)
        modules = [*pickled.modules, *(["pandas"] if function.batch_format == "pandas" else [])]
        # Again, since the visible GPUs may have changed since the dataset was made.
        size = count_workers(self._name, self._needs, wanted, exact=function.is_class)
        pool = Pool(size, self._needs, modules)
        weakref.finalize(self, pool.close).atexit = False
        return pool, pickled.data


def _give_up(loss: Lost, rows: int, attempts: int) -> str:
    advice = (
        "Run the function with compute='threads' under a debugger, or with PYTHONFAULTHANDLER=1"
    )
    if "SIGKILL" in str(loss):
        advice = "If memory ran out, lower concurrency or batch_size"
    return f"{loss}. A batch of {rows} rows has now lost {attempts} workers. {advice}."


class _Handover:
    """Gives the engine a batch's rows and skips, each once however often the batch is run."""

    def __init__(self, call: _core.Call) -> None:
        self._call = call
        self._rows_given = self._skips_given = 0
        self.start_over()

    def start_over(self) -> None:
        self._rows_seen = self._skips_seen = 0

    def rows(self, part: pa.RecordBatch) -> None:
        repeated = self._rows_given - self._rows_seen
        self._rows_seen += part.num_rows
        self._rows_given = max(self._rows_given, self._rows_seen)
        self._call.emit_copy(part.slice(min(repeated, part.num_rows)) if repeated else part)

    def flush(self) -> None:
        self._call.flush()

    def skip(self, error: BaseException, what: str) -> None:
        self._skips_seen += 1
        if self._skips_seen > self._skips_given:
            self._skips_given += 1
            self._call.tolerate(error, what)


class _Exchange:
    """One attempt at one batch. It borrows a worker, and sees it back into the pool."""

    def __init__(self, pool: Pool, check: Check) -> None:
        self._pool = pool
        self._check = check
        self._slot, self._worker = pool.borrow(check)
        self._working = False  # on a request of ours
        self._asking = False  # it waits to hear whether to go on
        self._keep_arenas = True

    def run(
        self, function: bytes, batch: pa.RecordBatch, call: _core.Call, handover: _Handover
    ) -> None:
        try:
            if not self._slot.loaded:
                self._request(("load", function))
                self._slot.loaded = True
                kind, failure = self._receive(self._check)
                if kind == "failed":
                    raise failure.rebuild()
            call.spend_on(_core.Activity.transfer)
            self._send_batch(batch, call)
            self._take_results(call, handover)
        except Lost:
            self._pool.discard(self._slot)
            raise
        except BaseException:
            self._abandon()
            raise
        self._give_back()

    def _send_batch(self, batch: pa.RecordBatch, call: _core.Call) -> None:
        fresh = self._slot.arenas is None
        inbox, self._outbox = self._slot.arenas or self._slot.make_arenas()
        self._outbox.flag = False
        nullable = _core.nullable_arrays(batch)
        self._keep_arenas = not fresh  # unless the worker gets to know of them
        end = inbox.write(batch, arena.START)
        descriptors = [inbox.fileno(), self._outbox.fileno()] if fresh else []
        self._request(("apply", call.key, call.part_bytes, end, nullable), descriptors)
        self._keep_arenas = True

    def _take_results(self, call: _core.Call, handover: _Handover) -> None:
        while self._working:
            call.spend_on(_core.Activity.work)
            kind, value = self._receive(self._check)
            call.spend_on(_core.Activity.transfer)
            if kind == "tolerate":
                failure, what = value
                handover.skip(failure.rebuild(), what)
            elif kind == "parts":
                self._pass_on(value, handover)
            elif kind == "failed":
                raise value.rebuild()
            else:
                call.add_cpu(value.cpu_ns)
                self._pass_on(value.parts, handover)
                if value.failure is not None:
                    raise value.failure.rebuild()
            if self._asking:
                self._answer(go_on=True)

    def _pass_on(self, parts: list[Span], handover: _Handover) -> None:
        self._slot.parked_at = time.monotonic()
        try:
            for start, end, is_last in parts:
                handover.rows(arena.read(self._outbox.view(start, end)))
                if not is_last:
                    handover.flush()
        finally:
            self._slot.parked_at = None

    def _request(self, request: object, descriptors: list[int] | None = None) -> None:
        self._worker.send(request, descriptors or ())
        self._working = True

    def _receive(self, check: Check) -> tuple[str, Any]:
        kind, value = self._worker.receive(check)
        self._working = self._asking = kind in ("parts", "tolerate")
        if kind == "failed":
            self._slot.loaded = self._keep_arenas = False
        elif isinstance(value, Outcome) and value.kept_input:
            self._keep_arenas = False
        return kind, value

    def _answer(self, go_on: bool) -> None:
        self._asking = False
        self._worker.send(go_on)

    def _give_back(self) -> None:
        arenas: tuple[Arena, ...] = self._slot.arenas or ()
        if not self._keep_arenas or sum(each.size for each in arenas) > _MOST_KEPT_BYTES:
            self._slot.drop_arenas()
        self._pool.give_back(self._slot)

    def _abandon(self) -> None:
        if self._slot.arenas is not None:
            self._slot.arenas[1].flag = True
        if self._drain(_SHORT_GRACE_S):
            return

        def drain_or_kill() -> None:
            if not self._drain(_LONG_GRACE_S):
                self._pool.discard(self._slot)

        try:
            threading.Thread(target=drain_or_kill, name="feedrail-drain", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting
            self._pool.discard(self._slot)

    def _drain(self, seconds: float) -> bool:
        """Waits for the worker to drop its request. Returns whether the pool has its slot back."""
        deadline = time.monotonic() + seconds

        def check() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        try:
            while self._working:
                if self._asking:
                    self._answer(go_on=False)
                self._receive(check)
                if self._working:
                    check()
        except TimeoutError:
            return False
        except Lost:
            self._pool.discard(self._slot)
        else:
            self._give_back()
        return True
