"""Gives Hugging Face's collators the batches that they take, and draws that follow from the plan.

They are told by the names of their modules, so that transformers is never imported here.
"""

import contextlib
import copy
import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .. import _core
from .._conversion.formats import Row, to_lists, to_rows
from .._functions.random import restart_draws, rng
from .tensor_rows import ArraysOrTensors

Collate: TypeAlias = Callable[[Any], Any]

_COLLATORS = "transformers.data.data_collator"
_ENTRIES = ("__call__", "torch_call", "numpy_call")


def fitted(collate: Collate, batch_format: str) -> tuple[str, Collate]:
    """The format to make for a `collate_fn` that was given `batch_format`, and what to call."""
    inner = _innermost(collate)
    if batch_format == "numpy" and _only_pads(collate):
        return "numpy", lambda columns: collate(_with_lists(columns))
    if not is_collator(collate):
        if batch_format == "rows" or (batch_format == "numpy" and _removes_columns(collate)):
            return "rows", ArraysOrTensors(collate)
        return batch_format, _suggesting_rows(collate)
    if batch_format not in ("numpy", "rows"):
        return batch_format, _suggesting_rows(collate)
    seeded = ArraysOrTensors(_with_innermost(collate, _seeded(inner)))
    if batch_format == "numpy" and _has_own_entry(inner):
        return "pyarrow", _RowsOrColumns(seeded, collate)
    return "pyarrow", lambda table: seeded(_features(_batch_of(table)))


def _removes_columns(collate: object) -> bool:
    """The Trainer's wrapper."""
    return _derives_from(collate, "transformers.trainer_utils") and hasattr(
        collate, "data_collator"
    )


def _derives_from(value: object, module: str) -> bool:
    return any(kind.__module__ == module for kind in type(value).__mro__)


def _innermost(collate: Any) -> Any:
    if isinstance(collate, functools.partial):
        return _innermost(collate.func)
    return _innermost(collate.data_collator) if _removes_columns(collate) else collate


def _with_innermost(collate: Any, inner: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(collate, functools.partial):
        function = _with_innermost(collate.func, inner)
        return functools.partial(function, *collate.args, **collate.keywords)
    if not _removes_columns(collate):
        return inner
    wrapper: Any = copy.copy(collate)
    wrapper.data_collator = _with_innermost(collate.data_collator, inner)
    result: Callable[..., Any] = wrapper
    return result


def _owner_and_entry(inner: Any) -> tuple[Any, str]:
    if inspect.ismethod(inner) and inner.__name__ in _ENTRIES:
        return inner.__self__, inner.__name__
    return inner, "__call__"


def is_collator(collate: Any) -> bool:
    inner = _innermost(collate)
    if inspect.isfunction(inner):
        return inner.__globals__.get("__name__") == _COLLATORS
    return _derives_from(_owner_and_entry(inner)[0], _COLLATORS)


def _has_own_entry(inner: Any) -> bool:
    """Whether code from outside transformers is the first to see the batch."""
    kind = type(_owner_and_entry(inner)[0])
    entries = (getattr(kind, name, None) for name in _ENTRIES)
    return any(getattr(entry, "__module__", _COLLATORS) != _COLLATORS for entry in entries)


def _only_pads(collate: Any) -> bool:
    """These turn rows into columns before anything else, so they are spared the rows."""
    while isinstance(collate, functools.partial):
        collate = collate.func
    entry = collate if inspect.ismethod(collate) else type(collate).__call__
    return getattr(entry, "__module__", "").startswith("transformers.") and entry.__qualname__ in (
        "DataCollatorWithPadding.__call__",
        "PreTrainedTokenizerBase.pad",
    )


def _with_lists(columns: dict[str, Any]) -> dict[str, Any]:
    """A tokenizer would take an array of ragged rows for a single row."""

    def listed(value: Any) -> Any:
        is_ragged = isinstance(value, np.ndarray) and value.dtype == object
        return [listed(item) for item in value] if is_ragged else value

    return {name: listed(column) for name, column in columns.items()}


def _batch_of(table: pa.Table) -> pa.RecordBatch:
    (batch,) = table.combine_chunks().to_batches()
    return batch


def _features(batch: pa.RecordBatch) -> list[Row]:
    """Rows whose tokens are lists and whose labels are numbers, whatever held them.

    Collators pad with `+`, which adds arrays up, and tell classes from scores by `int`.
    """
    columns = to_lists(batch)
    for name, values in columns.items():
        first = next((value for value in values if value is not None), None)
        if not isinstance(first, np.ndarray):
            continue
        holds_tokens = first.dtype.kind in "biu" and (first.ndim == 1 or name == "offset_mapping")
        if holds_tokens or first.ndim == 0:
            columns[name] = [None if value is None else value.tolist() for value in values]
    return to_rows(columns, batch.num_rows)


def _seeded(inner: Any) -> Callable[..., Any]:
    """Calls a collator that may draw with a generator for that batch alone."""
    collator, entry = _owner_and_entry(inner)
    kind = type(collator)
    may_draw = hasattr(kind, "torch_mask_tokens") or kind.__module__ != _COLLATORS
    if inspect.isfunction(inner) or not may_draw:
        function: Callable[..., Any] = inner
        return function
    # A twin shares every attribute but the generator, so a collator still keeps what it counts.
    members = {"__slots__": ("generator",), "create_rng": lambda *arguments, **keywords: None}
    masks = hasattr(collator, "generator") and hasattr(kind, "create_rng")
    twin_kind = type(kind.__name__, (kind,), members) if masks else None

    def call(*arguments: Any, **keywords: Any) -> Any:
        own_seed = (getattr(collator, "seed", None) or 0) if masks else 0
        seed = (int(rng().integers(2**63)) + own_seed) % 2**63
        tensors = {"torch_call": "pt", "numpy_call": "np"}.get(entry) or (
            keywords.get("return_tensors") or getattr(collator, "return_tensors", "pt")
        )
        twin: Any = collator
        if twin_kind is not None:
            twin = object.__new__(twin_kind)
            twin.__dict__ = vars(collator)
            twin.generator = np.random.default_rng(seed)
        if tensors != "pt" or not _has_torch():
            return getattr(twin, entry)(*arguments, **keywords)
        from .torch_draws import TorchDraws

        with TorchDraws(seed) as draws:
            if twin_kind is not None:
                twin.generator = draws.generator
            return getattr(twin, entry)(*arguments, **keywords)

    return call


@functools.cache
def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


class _RowsOrColumns:
    """For a subclass that may have been written for either. The first that works is kept."""

    def __init__(self, on_rows: Collate, on_columns: Collate) -> None:
        self._on_rows = on_rows
        self._on_columns = on_columns
        self._takes_rows: bool | None = None

    def __call__(self, table: pa.Table) -> Any:
        batch = _batch_of(table)
        if self._takes_rows is False:
            return self._on_columns(_core.to_numpy(batch))
        try:
            collated = self._on_rows(_features(batch))
        except (AttributeError, TypeError, ValueError):
            if self._takes_rows:
                raise
            restart_draws()
            with contextlib.suppress(Exception):
                collated = self._on_columns(_core.to_numpy(batch))
                self._takes_rows = False
                return collated
            raise
        self._takes_rows = True
        return collated


def _suggesting_rows(collate: Collate) -> Collate:
    """A collator that was written for a DataLoader begins with `batch[0]`, or fails obscurely."""

    def collated(batch: Any) -> Any:
        try:
            return collate(batch)
        except KeyError as error:
            if error.args == (0,):
                error.add_note(
                    "collate_fn was given columns. For a list of rows, pass batch_format='rows'."
                )
            raise

    return collated
