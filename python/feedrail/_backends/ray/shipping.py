"""Pickles a dataset for the workers, without the rows that it holds in memory."""

import io
import threading
import uuid
import weakref
from typing import Any

import cloudpickle
import pyarrow as pa

from ..._functions.arguments import Arguments
from ..._functions.placement import Placed
from ..._functions.runner import Function
from ..._functions.workers.hosted import load_function
from ..._functions.workers.pickling import pack_function
from ..._images.pillow import Decoder
from ..._plan.planned import Planned
from ..._plan.tables import InMemory, Tables
from . import worker
from .session import Session

_MOST_INLINE_BYTES = 32 << 10


class Shipment:
    """A dataset, pickled once. Workers know it again by its key."""

    def __init__(self, dataset: Planned, session: Session) -> None:
        self.session = session
        self.decoders = dataset._objects_of(Decoder)
        self._dataset = weakref.ref(dataset)
        self._lock = threading.Lock()
        self._packed: tuple[str, Any] | None = None

    def functions(self) -> list[Placed]:
        dataset = self._dataset()
        return [] if dataset is None else dataset._objects_of(Placed)

    def get(self) -> tuple[str, Any]:
        with self._lock:
            if self._packed is None:
                stream = io.BytesIO()
                _Pickler(stream).dump(self._dataset())
                data = stream.getvalue()
                sent = data if len(data) <= _MOST_INLINE_BYTES else self.session.ray.put(data)
                self._packed = uuid.uuid4().hex, sent
            return self._packed


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Placed):
            identity = value.identity if value.function.is_class else None
            return worker.host_function, (identity, pack_function(value.function, value.name).data)
        if isinstance(value, Function):
            return load_function, (pack_function(value, value.kind).data,)
        if isinstance(value, Arguments):  # Only the driver saves states.
            return Arguments, ()
        if isinstance(value, InMemory):  # The driver reads these itself.
            return Tables, ([pa.Table.from_batches([], value.schema())], False)
        return super().reducer_override(value)
