"""Runs a task to its end, whatever is lost on the way.

Ray's own retries are off. They would leave a task waiting on an actor that has nowhere to restart,
and could pair one attempt's description of the outputs with another attempt's rows.
"""

import contextlib
import dataclasses
import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ... import _core
from ..._errors import CallStopped, WorkerError
from ..._printable import Lines
from .pools import Lease, Pool
from .session import Needs, Session

_TICK_S = 0.5
_STARVED_AFTER_S = 3.0
_LEAST_AGE_TO_CANCEL_S = 3.0
_WRITER_GRACE_S = 15.0  # part of kCleaningAWriteTakes in the bindings
_MOST_LOST_OBJECTS = 16

_log = logging.getLogger("feedrail")


@dataclasses.dataclass(frozen=True)
class Spec:
    """All of a task but its inputs."""

    session: Session
    name: str
    message: dict[str, Any]
    place: Needs | Pool
    retries: int
    writes_to_disk: bool  # where a writer that starts too late finds its folder gone, and stops
    make_room: Callable[[], None]  # for when it has to wait for a place


@dataclasses.dataclass
class Outcome:
    """What the engine reads."""

    result: bytes
    errors: list[BaseException]
    outputs: list[Any]  # buffers if they were fetched, else pieces
    paused: Lease | None
    node: str
    is_local: bool
    finished_ns: int
    layout: int
    image_kinds: list[Any]


class Piece:
    """An output that was left in the object store."""

    def __init__(self, origin: "_Origin", number: int, ref: Any, index: int) -> None:
        self.origin = origin
        self.number = number  # among the task's outputs
        self.place = ref, index, origin.node


class _Origin:
    """How to make a task's outputs again. It keeps no objects in the store."""

    def __init__(self, spec: Spec, inputs: list[Any], node: str, layout: int) -> None:
        self.node = node
        self.spec = spec
        self.pieces: weakref.WeakSet[Piece] = weakref.WeakSet()
        self._inputs = [(x.origin, x.number) if isinstance(x, Piece) else x for x in inputs]
        self._layout = layout
        self._lock = threading.Lock()

    def restore(self, piece: Piece, lost: Any, waiter: _core.Waiter) -> None:
        with self._lock:
            if piece.place is lost:  # else another thread has done it
                made = self._again(waiter)
                for each in list(self.pieces):
                    each.place = made[each.number].place

    def _again(self, waiter: _core.Waiter) -> list[Piece]:
        origins = {each[0] for each in self._inputs if isinstance(each, tuple)}
        made = {origin: origin._again(waiter) for origin in origins}
        inputs = [made[x[0]][x[1]] if isinstance(x, tuple) else x for x in self._inputs]
        outcome = run(self.spec, inputs, None, False, waiter)
        if outcome.layout != self._layout:
            raise WorkerError(
                f"{self.spec.name}: a node was lost with some of its output, and running it again "
                "did not give the same number of rows. Draw random numbers from feedrail.rng()."
            )
        return outcome.outputs


class _Starved(Exception):
    """The task never started, and is to be sent again."""


def run(
    spec: Spec, inputs: list[Any], paused: Lease | None, fetches: bool, waiter: _core.Waiter
) -> Outcome:
    failures = spec.session.ray.exceptions
    crashes = lost_objects = 0
    while True:
        spec.session.require_connection()
        lease = paused or (
            spec.place.lend(waiter, spec.make_room) if isinstance(spec.place, Pool) else None
        )
        paused = None
        places = {each: each.place for each in inputs if isinstance(each, Piece)}
        try:
            return _attempt(spec, inputs, places, lease, fetches, waiter)
        except _Starved:
            continue
        except failures.RayError as error:
            # Its frames refer to it in turn, and would keep the actors until a garbage collection.
            error.__traceback__ = None
            cause = getattr(error, "cause", None) or error
            if lease is not None and isinstance(
                cause, failures.RayActorError | failures.NodeDiedError
            ):
                lease.lose_actor()
            elif lease is not None:
                lease.abandon()
            is_object = isinstance(cause, failures.ObjectLostError)
            is_worker = isinstance(cause, _lost_workers(failures))
            lost_objects += is_object
            crashes += is_worker
            reason = f"{type(cause).__name__}: {cause}"
            if not is_object and not is_worker:
                raise WorkerError(Lines(f"{spec.name} could not run on Ray. {reason}")) from None
            if crashes > spec.retries or lost_objects > _MOST_LOST_OBJECTS:
                message = (
                    f"{spec.name}: a task was lost {crashes + lost_objects} times, with its worker "
                    f"or its node. The last time, Ray said: {reason}"
                )
                raise WorkerError(Lines(message)) from None
            _log.warning(
                "%s: a task was lost (%s). It runs again.", spec.name, type(cause).__name__
            )
        except BaseException:
            if lease is not None:
                lease.abandon()
            raise
        _restore(spec.session, places, waiter, at_least_one=is_object and lost_objects > 1)


def fetch(piece: Piece, waiter: _core.Waiter) -> pa.Buffer:
    session = piece.origin.spec.session
    for _ in range(_MOST_LOST_OBJECTS):
        place = piece.place
        try:
            return pa.py_buffer(session.ray.get(place[0])[place[1]])
        except session.ray.exceptions.ObjectLostError:
            piece.origin.restore(piece, place, waiter)
    raise WorkerError(f"{piece.origin.spec.name}: its output keeps being lost.")


def _lost_workers(failures: Any) -> tuple[type, ...]:
    return (
        failures.WorkerCrashedError,
        failures.RayActorError,
        failures.NodeDiedError,
        failures.LocalRayletDiedError,
        failures.OutOfMemoryError,
    )


def _restore(
    session: Session, places: dict[Piece, Any], waiter: _core.Waiter, *, at_least_one: bool
) -> None:
    alive = {node["NodeID"] for node in session.nodes(fresh=True)}
    lost = [piece for piece, (_, _, node) in places.items() if node not in alive]
    for piece in lost or (places if at_least_one else ()):
        piece.origin.restore(piece, places[piece], waiter)


def _attempt(
    spec: Spec,
    inputs: list[Any],
    places: dict[Piece, Any],
    lease: Lease | None,
    fetches: bool,
    waiter: _core.Waiter,
) -> Outcome:
    session = spec.session
    arguments, positions = _arguments(inputs, places)
    job = uuid.uuid4().hex if lease is None else lease.job
    message = spec.message | {"job": job, "inputs": positions, "fetches": fetches}
    if isinstance(spec.place, Needs):
        task, reserves = session.task(spec.name, spec.place)
    else:
        assert lease is not None
        task, reserves = lease.actor.work, False
    is_unbounded = lease is None and not reserves
    with session.without_reserving(waiter) if is_unbounded else contextlib.nullcontext():
        stream = task.remote(message, *arguments)
        _await(spec, stream, lease, reserves, waiter)
    finished_ns = time.monotonic_ns()
    described, *refs = stream
    reply = session.ray.get(described)
    if "problem" in reply:
        raise WorkerError(reply["problem"])
    if "failure" in reply:
        raise reply["failure"].rebuild()

    outputs: list[Any] = []
    if fetches:
        outputs = [pa.py_buffer(each) for group in session.ray.get(refs) for each in group]
    else:
        origin = _Origin(spec, inputs, reply["node"], reply["layout"])
        for ref, size in zip(refs, reply["sizes"], strict=True):
            outputs += [Piece(origin, len(outputs) + index, ref, index) for index in range(size)]
        origin.pieces.update(outputs)
    if lease is not None and not reply["is_paused"]:
        lease.end()
    return Outcome(
        reply["result"],
        [error.rebuild() for error in reply["errors"]],
        outputs,
        lease if reply["is_paused"] else None,
        reply["node"],
        reply["node"] == session.node,
        finished_ns,
        reply["layout"],
        reply["image_kinds"],
    )


def _arguments(inputs: list[Any], places: dict[Piece, Any]) -> tuple[list[Any], list[Any]]:
    """Lists of buffers, and where each input is in them. Ray runs a task near its arguments."""
    own: list[Any] = []
    numbers: dict[Any, int] = {}
    positions = []
    for each in inputs:
        if isinstance(each, Piece):
            ref, index, _ = places[each]
            positions.append((numbers.setdefault(ref, len(numbers) + 1), index))
        else:
            positions.append((0, len(own)))
            own.append(np.frombuffer(each, np.uint8))
    return [own, *numbers], positions


def _await(
    spec: Spec, stream: Any, lease: Lease | None, reserves: bool, waiter: _core.Waiter
) -> None:
    """Waits for the task to end, and takes the first item of its stream."""
    session = spec.session
    done = stream.completed().future()
    done.add_done_callback(lambda _: waiter.wake())
    sent = time.monotonic()
    node = None
    try:
        while not done.done():
            if not waiter.wait(_TICK_S):
                raise CallStopped
            if done.done():
                break
            session.require_connection()
            if node is None and stream.next_ready():
                node = session.ray.get(next(stream))
                if reserves:
                    session.running.add(stream)
            # Ray may take far longer to give up on a call than on its node.
            if (place := node or (lease and lease.node)) and session.is_lost(place):
                raise session.ray.exceptions.NodeDiedError(f"the node {place} is dead.")
            if node is None and isinstance(spec.place, Needs) and spec.place.num_gpus:
                spec.make_room()
            waited = time.monotonic() - max(sent, session.last_progress)
            if reserves and node is None and waited > _STARVED_AFTER_S:
                assert isinstance(spec.place, Needs)
                if session.notice_starving(spec.place):
                    raise _Starved
    except (CallStopped, _Starved):
        if session.is_connected and isinstance(spec.place, Needs):
            _cancel(session, stream, done, sent)
            # A writer's files are removed next, so it must not make any after that.
            if spec.message["destination"] is not None and (
                node is not None or stream.next_ready() or not spec.writes_to_disk
            ):
                with contextlib.suppress(Exception):
                    done.result(_WRITER_GRACE_S)
        raise
    finally:
        session.running.discard(stream)
    if reserves:
        session.last_progress = time.monotonic()
    done.result()
    if node is None:
        next(stream)


def _cancel(session: Session, stream: Any, done: Any, sent: float) -> None:
    """Cancels the task once it is a few seconds old, unless it has ended by then, as most do.

    Ray may fail a task that is cancelled just after it was sent, run it all the same, and then
    abort the driver when it completes.
    """

    def cancel() -> None:
        if not done.done() and session.is_connected:
            session.ray.cancel(stream)

    timer = threading.Timer(max(0, sent + _LEAST_AGE_TO_CANCEL_S - time.monotonic()), cancel)
    timer.daemon = True
    done.add_done_callback(lambda _: timer.cancel())
    with contextlib.suppress(RuntimeError):  # the interpreter is exiting
        timer.start()
