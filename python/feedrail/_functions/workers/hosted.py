"""The worker's half of a function: runs the same runner that a thread would, on shared memory."""

import contextlib
import pickle
import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from ... import _core
from ..._conversion.results import Results
from ..._errors import CallStopped
from ..runner import Function, Runner
from . import arena
from .arena import Arena
from .channel import Channel, Hangup
from .failure import Failure
from .generators import reseed_generators

# A generator's parts are handed over when this much has gathered, which bounds the arena.
_MOST_BYTES = 4 << 20
_MOST_PARTS = 256

Span = tuple[int, int, bool]  # where a part starts and ends, and whether it is the call's last


class Outcome(NamedTuple):
    parts: list[Span]  # of the result, beyond those handed over already
    cpu_ns: int
    failure: Failure | None
    kept_input: bool  # the function still refers to the input's arena, which is its own from now on


class _Call:
    """Stands in for the engine's call."""

    def __init__(self, key: int, part_bytes: int, channel: Channel, outbox: Arena) -> None:
        self.key = key
        self.part_bytes = part_bytes
        self.parts: list[Span] = []
        self._channel = channel
        self._outbox = outbox

    @property
    def cancelled(self) -> bool:
        return self._outbox.flag

    def emit(self, batch: pa.RecordBatch, reclaim: bool) -> None:
        if self.cancelled:
            raise CallStopped
        start = self.parts[-1][1] if self.parts else arena.START
        self.parts.append((start, self._outbox.write(batch, start), reclaim))

    def flush(self) -> None:
        if self.parts and (self.parts[-1][1] >= _MOST_BYTES or len(self.parts) >= _MOST_PARTS):
            parts, self.parts = self.parts, []
            self._ask("parts", parts)

    def tolerate(self, exception: BaseException, what: str) -> None:
        self._ask("tolerate", (Failure.of(exception), what))

    def _ask(self, kind: str, value: object) -> None:
        self._channel.send((kind, value))
        go_on, _ = self._channel.receive()
        if not go_on:
            raise CallStopped


def load_function(pickled: bytes) -> Function:
    """In a worker, local or on Ray."""
    function = Function(**pickle.loads(pickled))
    reseed_generators()
    return function


class HostedFunction:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._runner: Runner
        self._arenas: list[Arena] = []
        self._keeps_inputs = False

    def load(self, function: bytes) -> None:
        self._runner = Runner(load_function(function), None)

    def apply(
        self, new_arenas: Sequence[int], key: int, part_bytes: int, end: int, nullable: list[int]
    ) -> Outcome:
        if new_arenas:
            self._arenas = [Arena(descriptor) for descriptor in new_arenas]
        inbox, outbox = self._arenas
        call = _Call(key, part_bytes, self._channel, outbox)
        data = inbox.view(arena.START, end)
        in_use = weakref.ref(data)
        if self._keeps_inputs:  # cheaper than giving up an arena for every batch
            data = data.copy()
        batch = arena.read(data)
        if nullable:
            _core.make_nullable(batch, nullable)
        failure = None
        began = time.process_time_ns()
        try:
            self._runner(batch, call)
        except CallStopped:
            pass
        except Hangup:
            raise
        except BaseException as error:
            failure = Failure.of(error)
        del data, batch
        kept_input = in_use() is not None
        self._keeps_inputs |= kept_input
        return Outcome(call.parts, time.process_time_ns() - began, failure, kept_input)


def warm_up() -> None:
    """Has Arrow set up its allocator and tables in the server, and not in every worker."""
    with contextlib.closing(Arena()) as shared:
        end = shared.write(Results().from_batch({"id": [0]}), arena.START)
        _core.to_numpy(arena.read(shared.view(arena.START, end)))
