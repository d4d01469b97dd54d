"""A worker's side of a task. It keeps its latest plans, their open sources, and paused work."""

import collections
import pickle
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from ... import _core
from ..._functions.runner import Runner
from ..._functions.workers.failure import Failure
from ..._functions.workers.hosted import load_function
from ..._images.pillow import Decoder
from ..._plan.planned import Planned, Portable
from ..._storage import locate

_MOST_PLANS = 8
# Outputs that stay on the cluster are stored apart, since they may go to different nodes.
_LEAST_OBJECT_BYTES = 1 << 20

_lock = threading.Lock()
_plans: collections.OrderedDict[str, tuple[Planned, _core.Host]] = collections.OrderedDict()
_functions: "weakref.WeakValueDictionary[str, _Hosted]" = weakref.WeakValueDictionary()
_instances: "list[_Hosted]" = []  # of the class that this actor is for
_jobs: dict[str, tuple[_core.Assignment, object]] = {}
_abandoned: collections.deque[str] = collections.deque(maxlen=1024)


class _Hosted(Portable):
    """A function that is unpickled when first called: only its own workers may have its imports."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._runner: Runner | None = None
        self._loading = threading.Lock()

    def slot(self) -> _core.Slot:
        return _core.function(self)

    def __call__(self, batch: pa.RecordBatch, call: _core.Call) -> None:
        with self._loading:
            if self._runner is None:
                function = load_function(self._pickled)
                self._runner = Runner(function, None)
                if function.is_class:
                    _instances.append(self)
        self._runner(batch, call)


def host_function(identity: str | None, pickled: bytes) -> _Hosted:
    """Plans that give the same `identity` share the function, and so a class's instance."""
    hosted = _Hosted(pickled)
    return hosted if identity is None else _functions.setdefault(identity, hosted)


def serve(message: dict[str, Any], arguments: Sequence[Any]) -> Iterator[Any]:
    """Yields what describes the outputs, then lists of them."""
    try:
        result, errors, outputs, layout, is_paused, image_kinds = _advance(message, arguments)
    except Exception as error:
        yield {"failure": Failure.of(error)}
        return
    groups: list[list[Any]] = []
    size = 0
    for output in outputs:
        if not groups or (size >= _LEAST_OBJECT_BYTES and not message["fetches"]):
            groups.append([])
            size = 0
        groups[-1].append(np.frombuffer(output, np.uint8))  # which Ray reads without a copy
        size += output.size
    yield {
        "result": result,
        "errors": [Failure.of(error) for error in errors],
        "layout": layout,
        "is_paused": is_paused,
        "image_kinds": image_kinds,
        "node": ray.get_runtime_context().get_node_id(),
        "sizes": [len(group) for group in groups],
    }
    yield from (group for group in groups)  # Ray sends values in, which a list would refuse


def abandon(job: str) -> None:
    with _lock:
        _abandoned.append(job)  # in case it has yet to begin
        kept = _jobs.pop(job, None)
    if kept is not None:
        kept[0].close()


def _refuse_if_abandoned(job: str) -> None:
    if job in _abandoned:
        raise InterruptedError("the run has ended")


def _advance(message: dict[str, Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
    job = message["job"]
    with _lock:
        _refuse_if_abandoned(job)  # beginning it again would call the user's generator again
        kept = _jobs.get(job)
    work, owner = kept or _begin(message, arguments)
    is_paused = False
    try:
        with _lock:
            _refuse_if_abandoned(job)
            _jobs[job] = work, owner
        delivery = work.advance()
        is_paused = delivery[-1]
        decoders = owner._objects_of(Decoder) if isinstance(owner, Planned) else []
        return *delivery, [decoder.kind for decoder in decoders]
    finally:
        if not is_paused:
            _jobs.pop(job, None)
            work.close()


def _begin(message: dict[str, Any], arguments: Sequence[Any]) -> tuple[_core.Assignment, object]:
    """The work, and what has to live as long as it does."""
    inputs = [pa.py_buffer(arguments[group][index]) for group, index in message["inputs"]]
    if (destination := message["destination"]) is not None:
        sink, *place = pickle.loads(destination)
        storage = locate(*place).storage
        return _core.begin_writing(message["request"], inputs, _core.sink(*sink), storage), None
    dataset, host = _plan(*message["plan"])
    try:
        return host.begin(message["request"], inputs), dataset
    except FileNotFoundError as error:
        error.add_note("Raised on a Ray worker. Every node must see the files at the same path.")
        raise


def _plan(key: str, pickled: Any) -> tuple[Planned, _core.Host]:
    with _lock:
        if key not in _plans:
            dataset = pickle.loads(pickled if isinstance(pickled, bytes) else ray.get(pickled))
            _plans[key] = dataset, _core.Host(dataset._plan)
        _plans.move_to_end(key)
        if len(_plans) > _MOST_PLANS:
            _plans.popitem(last=False)
        return _plans[key]
