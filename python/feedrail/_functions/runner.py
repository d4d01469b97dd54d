"""Runs a user's function on a batch, in the calling thread."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import reprlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from .. import _core
from .._conversion.arrays import copy_rows, take
from .._conversion.formats import Row
from .._conversion.results import CopiedRow, Results
from .._conversion.snapshots import bytes_of_other
from .._errors import CallStopped
from .._printable import printable
from . import instances
from .random import RandomScope
from .spool import Spool

T = TypeVar("T")

# Row functions hand over their output in parts of this many rows at most.
_MOST_ROWS = 16384

_BRIEF = reprlib.Repr()
_BRIEF.maxdict, _BRIEF.maxstring, _BRIEF.maxlevel = 40, 120, 2


class Call(Protocol):
    """The engine's side of one call."""

    @property
    def key(self) -> int: ...
    @property
    def cancelled(self) -> bool: ...
    @property
    def part_bytes(self) -> int: ...
    def emit(self, batch: pa.RecordBatch, reclaim: bool) -> None: ...
    def flush(self) -> None: ...
    def tolerate(self, exception: BaseException, what: str) -> None: ...


def body_of(fn: Callable[..., Any]) -> Callable[..., Any]:
    """What runs for each batch or row."""
    return fn.__call__ if isinstance(fn, type) else fn


@dataclasses.dataclass(frozen=True)
class Function:
    """A user's function or class, and how to call it."""

    kind: str
    fn: Callable[..., Any]
    batch_format: str = "numpy"
    schema: pa.Schema | None = None
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    constructor_args: tuple[Any, ...] = ()
    constructor_kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    skip: bool = False
    max_retries: int = 0

    @property
    def is_class(self) -> bool:
        return isinstance(self.fn, type)

    @property
    def expands(self) -> bool:
        """Whether one call may give any amount of output, piece by piece."""
        return self.kind == "flat_map" or inspect.isgeneratorfunction(body_of(self.fn))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickle_function, (cloudpickle.dumps(vars(self)),)


def _unpickle_function(pickled: bytes) -> Function:
    import cloudpickle

    return Function(**cloudpickle.loads(pickled))


class _Turns:
    """Lends the function, or instances of the class, to at most `concurrency` calls at once."""

    def __init__(self, function: Function, concurrency: int | None) -> None:
        self.pid = os.getpid()
        self._function = function
        self._idle: list[Callable[..., Any]] = []
        self._places = threading.Semaphore(concurrency) if concurrency else None
        self._first_buffers: list[tuple[Any, str | None]] = []
        if not function.is_class:
            self._note(function.fn)

    def take_place(self) -> None:
        if self._places is not None:
            self._places.acquire()

    def leave_place(self) -> None:
        if self._places is not None:
            self._places.release()

    def borrow(self) -> Callable[..., Any]:
        function = self._function
        if not function.is_class:
            return function.fn
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        instance: Callable[..., Any] = function.fn(
            *function.constructor_args, **function.constructor_kwargs
        )
        self._note(instance)
        return instance

    def give_back(self, fn: Callable[..., Any] | None) -> None:
        if fn is not None and self._function.is_class:
            self._idle.append(fn)

    def _note(self, fn: Callable[..., Any]) -> None:
        self._first_buffers.append((fn, instances.digest_of_buffers(fn)))

    def has_changed_buffers(self) -> bool:
        return any(instances.digest_of_buffers(fn) != first for fn, first in self._first_buffers)


class Runner:
    """What the engine calls for each batch. Instances of a class last as long as the runner."""

    def __init__(self, function: Function, concurrency: int | None) -> None:
        self._function = function
        self._concurrency = concurrency or (1 if function.is_class else None)
        self._turns = _Turns(function, self._concurrency)
        self._has_state_dict = instances.has_method(function.fn, "state_dict")

    def has_changed_buffers(self) -> bool:
        """Whether it is a torch module that has shown to carry something from call to call."""
        return self._turns.has_changed_buffers()

    def __call__(self, batch: pa.RecordBatch, call: Call) -> None:
        if self._turns.pid != os.getpid():
            self._turns = _Turns(self._function, self._concurrency)
        turns = self._turns
        last: pa.RecordBatch | None
        with RandomScope(call.key) as scope:
            work = _Work(self._function, turns, call, scope)
            turns.take_place()
            try:
                work.fn = turns.borrow()
                if self._has_state_dict and instances.is_request(batch):
                    last = instances.answer(batch, work.fn)
                elif self._function.kind == "map_batches":
                    last = work.on_batch(batch)
                else:
                    last = work.on_rows(batch)
            finally:
                turns.give_back(work.fn)
                turns.leave_place()
        if last is not None:
            call.emit(last, True)


class _NotTheFunctions(Exception):
    """Carries what is no failure of the user's function, and so is neither retried nor skipped."""


@dataclasses.dataclass
class _Work:
    """One call. Its methods return the last part of the output, having emitted any others."""

    function: Function
    turns: _Turns
    call: Call
    scope: RandomScope
    fn: Any = None

    def on_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        function = self.function
        careful = function.skip or function.max_retries > 0

        def attempt() -> tuple[Results, Any]:
            # A failed attempt may have changed its input.
            results = Results(_copy(batch) if function.max_retries else batch, function.schema)
            output = self.fn(
                results.present(function.batch_format), *function.args, **function.kwargs
            )
            if not careful or not isinstance(output, Iterator):
                return results, output
            spool.close()
            for part in output:
                copied = _copy(results.from_batch(part))
                with _no_failure_of_the_function():
                    spool.add(copied)
                del part, copied  # Else the last would stay while the spool is emptied.
            return results, iter(spool)

        with Spool() as spool:
            outcome = self._guarded(attempt, 0, batch) if careful else attempt()
            if outcome is None:
                return None
            results, output = outcome
            if not isinstance(output, Iterator):
                return results.from_batch(output)
            try:
                self._emit_all(map(results.from_batch, output))
            finally:
                getattr(output, "close", lambda: None)()
        return None

    def on_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        function, scope, call = self.function, self.scope, self.call
        kind, args, kwargs = function.kind, function.args, function.kwargs
        careful = function.skip or function.max_retries > 0
        results = Results(batch, function.schema)
        outputs: list[CopiedRow] = []
        origins: list[int] = []
        copy_row, bytes_of = results.copy_row, _core.snapshot_bytes
        room = part_bytes = call.part_bytes

        def take_part() -> Iterator[pa.RecordBatch]:
            nonlocal room
            room = part_bytes
            if outputs:
                part = [results.from_rows(outputs, origins)]
                del outputs[:], origins[:]
                yield part.pop()

        for number, row in enumerate(results.present_rows(for_filter=kind == "filter")):
            if call.cancelled:
                raise CallStopped
            if careful:
                attempt = functools.partial(self._settled, row, number, results)
                outcome = self._guarded(attempt, number, batch)
                if outcome is None:
                    continue
                output, outcome = outcome[0], None
            else:
                scope.row, scope.generator = number, None  # As `restart`, without the call.
                try:
                    output = self.fn(row, *args, **kwargs)
                except Exception as error:
                    error.add_note(f"The function was given {_row_in_brief(batch, number)}")
                    raise
            if kind == "filter":
                if output:
                    origins.append(number)
                continue
            if kind == "map":
                outputs.append(copy_row(output))
                origins.append(number)
                output = None
                if type(outputs[-1][0]) is not dict:
                    raise _not_a_row(outputs[-1][0], kind)
                room -= bytes_of(outputs[-1][0], bytes_of_other)
                if room <= 0 or len(outputs) == _MOST_ROWS:
                    self._emit_all(take_part())
                continue
            is_settled = type(output) is _Yielded
            if is_settled and output.earlier is not None:
                with output.earlier as spool:
                    self._emit_all(itertools.chain(take_part(), spool))
            for copied in output.rows if is_settled else map(copy_row, _rows_of(output)):
                if type(copied[0]) is not dict:
                    raise _not_a_row(copied[0], kind)
                outputs.append(copied)
                origins.append(number)
                room -= bytes_of(copied[0], bytes_of_other)
                if room <= 0 or len(outputs) == _MOST_ROWS:
                    self._emit_all(take_part())
        if kind != "filter":
            return results.from_rows(outputs, origins)
        return batch.slice(0, len(origins)) if batch.num_columns == 0 else take(batch, origins)

    def _emit_all(self, parts: Iterable[pa.RecordBatch]) -> None:
        """While one run waits here for its consumer, another run of the function may go on."""
        turns, call = self.turns, self.call
        is_between_calls = self.function.kind == "map"
        for part in parts:
            if is_between_calls:
                turns.give_back(self.fn)
                self.fn = None
            turns.leave_place()
            try:
                call.emit(part, False)
                del part  # The engine has a copy, and now the call may have to wait.
                call.flush()
            finally:
                turns.take_place()
            if is_between_calls:
                self.fn = turns.borrow()

    def _settled(self, row: Row, number: int, results: Results) -> tuple[Any]:
        """The output for one row, with any generator run to its end."""
        function = self.function
        if function.max_retries:
            row = results.spare_row(row)
        output = self.fn(row, *function.args, **function.kwargs)
        if function.kind != "flat_map" or not isinstance(output, Iterator):
            return (output,)
        yielded = _Yielded([])
        room = part_bytes = self.call.part_bytes
        with contextlib.ExitStack() as on_failure:
            for copied in map(results.copy_row, output):
                yielded.rows.append(copied)
                room -= _core.snapshot_bytes(copied[0], bytes_of_other)
                if room > 0:
                    continue
                if self.call.cancelled:
                    raise CallStopped
                if yielded.earlier is None:
                    yielded.earlier = on_failure.enter_context(Spool())
                with _no_failure_of_the_function():
                    for each, _ in yielded.rows:
                        if type(each) is not dict:
                            raise _not_a_row(each, "flat_map")
                    origins = [number] * len(yielded.rows)
                    yielded.earlier.add(results.from_rows(yielded.rows, origins))
                yielded.rows, room = [], part_bytes
            on_failure.pop_all()
        return (yielded,)

    def _guarded(self, attempt: Callable[[], T], row: int, batch: pa.RecordBatch) -> T | None:
        """Retries, then skips or raises. None if skipped."""
        for retries_left in range(self.function.max_retries, -1, -1):
            self.scope.restart(row)
            try:
                return attempt()
            except _NotTheFunctions as carrier:
                raise carrier.args[0] from carrier.args[0].__cause__
            except Exception as error:
                if self.call.cancelled:
                    raise
                if retries_left == 0:
                    is_batch = self.function.kind == "map_batches"
                    what = (
                        f"a batch of {len(batch)} rows" if is_batch else _row_in_brief(batch, row)
                    )
                    if not self.function.skip:
                        error.add_note(f"The function was given {what}")
                    self.call.tolerate(error, f"{what} raised {type(error).__name__}: {error}")
        return None


@dataclasses.dataclass(slots=True)
class _Yielded:
    """What a generator has yielded for one row."""

    rows: list[CopiedRow]
    earlier: Spool | None = None  # The parts before them, if there was that much.


@contextlib.contextmanager
def _no_failure_of_the_function() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _NotTheFunctions(error) from None


def _row_in_brief(batch: pa.RecordBatch, number: int) -> str:
    """After a shuffle, its values are all that tells which row it is."""
    (row,) = Results(batch.slice(number, 1), None).present_rows(for_filter=True)
    return f"the row {printable(_BRIEF.repr(row))}"


def _copy(batch: pa.RecordBatch) -> pa.RecordBatch:
    return copy_rows(batch, np.arange(batch.num_rows)) if batch.num_columns else batch


def _rows_of(output: Any) -> Iterable[Any]:
    if type(output) is list:
        return output
    if isinstance(output, Mapping | str | bytes) or not isinstance(output, Iterable):
        raise TypeError(
            f"a flat_map function must return or yield dicts, not one {type(output).__name__}."
        )
    return output


def _not_a_row(output: Any, kind: str) -> TypeError:
    advice = " For several rows, use flat_map." if isinstance(output, list | Iterator) else ""
    return TypeError(
        f"a {kind} function must give a dict for each row, not {type(output).__name__}.{advice}"
    )
