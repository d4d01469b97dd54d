"""Runs a user's function on a batch, in the calling thread."""

import contextlib
import dataclasses
import inspect
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from .._conversion.arrays import copy_rows, take
from .._conversion.formats import Row
from .._conversion.results import CopiedRow, Results
from .._errors import CallStopped
from .random import RandomScope

T = TypeVar("T")

# Row functions hand over their output in parts of this many rows at most.
_MOST_ROWS = 16384


class Call(Protocol):
    """The engine's side of one call."""

    @property
    def key(self) -> int: ...
    @property
    def cancelled(self) -> bool: ...
    def emit(self, batch: pa.RecordBatch, reclaim: bool) -> None: ...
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

    @contextlib.contextmanager
    def take(self) -> Iterator[Callable[..., Any]]:
        function = self._function
        with self._places or contextlib.nullcontext():
            if not function.is_class:
                yield function.fn
                return
            try:
                instance = self._idle.pop()
            except IndexError:
                instance = None
            if instance is None:
                instance = function.fn(*function.constructor_args, **function.constructor_kwargs)
            try:
                yield instance
            finally:
                self._idle.append(instance)

    @contextlib.contextmanager
    def give_way(self) -> Iterator[None]:
        """While one run waits for its consumer, another run of the same function may go on."""
        if self._places is not None:
            self._places.release()
        try:
            yield
        finally:
            if self._places is not None:
                self._places.acquire()


class Runner:
    """What the engine calls for each batch. Instances of a class last as long as the runner."""

    def __init__(self, function: Function, concurrency: int | None) -> None:
        self._function = function
        self._concurrency = concurrency or (1 if function.is_class else None)
        self._turns = _Turns(function, self._concurrency)

    def __call__(self, batch: pa.RecordBatch, call: Call) -> None:
        if self._turns.pid != os.getpid():
            self._turns = _Turns(self._function, self._concurrency)
        turns = self._turns

        def emit_early(output: pa.RecordBatch) -> None:
            with turns.give_way():
                call.emit(output, False)

        with turns.take() as fn, RandomScope(call.key) as scope:
            work = _Work(self._function, fn, call, scope, emit_early)
            last = (
                work.on_batch(batch)
                if self._function.kind == "map_batches"
                else work.on_rows(batch)
            )
        if last is not None:
            call.emit(last, True)


@dataclasses.dataclass
class _Work:
    """One call. Its methods return the last part of the output, having emitted any others."""

    function: Function
    fn: Callable[..., Any]
    call: Call
    scope: RandomScope
    emit_early: Callable[[pa.RecordBatch], None]

    def on_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        function = self.function
        careful = function.skip or function.max_retries > 0

        def attempt() -> tuple[Results, Any]:
            # A failed attempt may have changed its input.
            results = Results(_copy(batch) if function.max_retries else batch, function.schema)
            output = self.fn(
                results.present(function.batch_format), *function.args, **function.kwargs
            )
            if careful and isinstance(output, Iterator):
                output = iter([_copy(results.from_batch(part)) for part in output])
            return results, output

        outcome = (
            self._guarded(attempt, 0, f"a batch of {batch.num_rows} rows") if careful else attempt()
        )
        if outcome is None:
            return None
        results, output = outcome
        if not isinstance(output, Iterator):
            return results.from_batch(output)
        try:
            for part in output:
                self.emit_early(results.from_batch(part))
        finally:
            getattr(output, "close", lambda: None)()
        return None

    def on_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        function, fn, scope, call = self.function, self.fn, self.scope, self.call
        kind, args, kwargs = function.kind, function.args, function.kwargs
        careful = function.skip or function.max_retries > 0
        results = Results(batch, function.schema)
        outputs: list[CopiedRow] = []
        origins: list[int] = []
        copy_row = results.copy_row
        for number, row in enumerate(results.present_rows(for_filter=kind == "filter")):
            if call.cancelled:
                raise CallStopped
            if careful:
                outcome = self._guarded(lambda: [self._settled(row, results)], number, "a row")  # noqa: B023
                if outcome is None:
                    continue
                output = outcome[0]
            else:
                scope.restart(number)
                output = fn(row, *args, **kwargs)
            if kind == "filter":
                if output:
                    origins.append(number)
                continue
            parts = (output,) if kind == "map" else _rows_of(output)
            for copied in parts if type(output) is _CopiedRows else map(copy_row, parts):
                if type(copied[0]) is not dict:
                    raise _not_a_row(copied[0], kind)
                outputs.append(copied)
                origins.append(number)
                if len(outputs) == _MOST_ROWS:
                    self.emit_early(results.from_rows(outputs, origins))
                    outputs, origins = [], []
        if kind != "filter":
            return results.from_rows(outputs, origins)
        return batch.slice(0, len(origins)) if batch.num_columns == 0 else take(batch, origins)

    def _settled(self, row: Row, results: Results) -> Any:
        """The output for one row, with any generator run to its end."""
        function = self.function
        if function.max_retries:
            row = results.spare_row(row)
        output = self.fn(row, *function.args, **function.kwargs)
        if function.kind == "flat_map" and isinstance(output, Iterator):
            return _CopiedRows(map(results.copy_row, output))
        return output

    def _guarded(self, attempt: Callable[[], T], row: int, unit: str) -> T | None:
        """Retries, then skips or raises. None if skipped."""
        for retries_left in range(self.function.max_retries, -1, -1):
            self.scope.restart(row)
            try:
                return attempt()
            except Exception as error:
                if self.call.cancelled:
                    raise
                if retries_left == 0:
                    self.call.tolerate(error, f"{unit} raised {type(error).__name__}: {error}")
        return None


class _CopiedRows(list[CopiedRow]):
    """What a generator has yielded."""


def _copy(batch: pa.RecordBatch) -> pa.RecordBatch:
    return copy_rows(batch, np.arange(batch.num_rows)) if batch.num_columns else batch


def _rows_of(output: Any) -> Iterable[Any]:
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
