"""Pickles a dataset for the workers, without the rows that it holds in memory."""

import io
import os
import threading
import uuid
import weakref
from typing import Any

import cloudpickle
import pyarrow as pa

from ..._functions.placement import Placed, functions_of
from ..._functions.runner import Function
from ..._functions.workers.hosted import load_function
from ..._functions.workers.pickling import pack_function
from ..._images.pillow import decoders_of
from ..._plan.recipe import Planned
from . import worker
from .session import Session

_MOST_INLINE_BYTES = 32 << 10


class Shipment:
    """A dataset's recipe, pickled once. Workers know it again by its key."""

    def __init__(self, dataset: Planned, session: Session) -> None:
        self.session = session
        self.decoders = decoders_of(dataset)
        self._dataset = weakref.ref(dataset)
        self._lock = threading.Lock()
        self._packed: tuple[str, str, Any] | None = None

    def functions(self) -> list[Placed]:
        dataset = self._dataset()
        return [] if dataset is None else list(functions_of(dataset))

    def get(self) -> tuple[str, str, Any]:
        with self._lock:
            if self._packed is None:
                stream = io.BytesIO()
                _Pickler(stream).dump(self._dataset())
                data = stream.getvalue()
                sent = data if len(data) <= _MOST_INLINE_BYTES else self.session.ray.put(data)
                self._packed = uuid.uuid4().hex, os.environ.get("FEEDRAIL_SEED", ""), sent
            return self._packed


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Placed):
            identity = value.identity if value.function.is_class else None
            return worker.host_function, (identity, pack_function(value.function, value.name).data)
        if isinstance(value, Function):
            return load_function, (pack_function(value, value.kind).data,)
        if isinstance(value, Planned) and value._recipe[0] in ("from_tables", "materialize"):
            name = value._recipe[1][0] if value._recipe[1] else "materialize"
            return _outline, (type(value), name, value._plan.schema(), value._plan.options)
        return super().reducer_override(value)


def _outline(cls: type[Planned], name: str, schema: pa.Schema, options: tuple[Any, ...]) -> Planned:
    """Stands in for a source that the driver reads itself."""
    empty = cls._build("from_tables", name, [pa.Table.from_batches([], schema)], False, 0)
    return empty._then("Plan.with_options", *options)
