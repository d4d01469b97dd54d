"""A dataset of a user's own source."""

import functools
from collections.abc import Iterable
from typing import Any, Protocol

from .. import _core
from .._arguments import integer, optional_schema
from .._dataset import Dataset
from .._errors import UsageError
from .._functions.arguments import Arguments, UserCode
from .._functions.runner import Function
from .generators import BatchReader


class Source(Protocol):
    @property
    def num_splits(self) -> int: ...
    def read(self, split: int, first_row: int, /) -> Iterable[Any]: ...


def from_source(source: Source, *, include_row_ids: bool = False) -> Dataset:
    """The rows of an object that can read each of its splits from any row on.

    Resuming enters a split at the first row that is left. Several splits are read at once, each on
    a thread of its own; on Ray, by pickled copies of `source`.

    Args:
        source: It has `num_splits`, and `read(split, first_row)`, which yields batches as a
            `map_batches` function returns them: the same rows each time, from `first_row` to the
            end of the split. With `count(split)`, the rows of a split, the dataset has a length
            and is sharded equally. With `schema`, a `pyarrow.Schema`, batches are cast to that.
    """
    if isinstance(source, type):
        raise TypeError(f"from_source takes an instance of {source.__name__}, not the class.")
    if not hasattr(source, "num_splits") or not callable(getattr(source, "read", None)):
        raise TypeError(
            "from_source takes an object with num_splits and read(split, first_row), not "
            f"{type(source).__name__}. For a function that yields batches, use from_generator."
        )
    count = getattr(source, "count", None)
    if count is not None and not callable(count):
        raise TypeError(f"a source's count must be a method count(split), not {count!r}.")
    function = Function(
        "from_source",
        _read,
        schema=optional_schema(getattr(source, "schema", None)),
        args=(source,),
    )
    opener = _SplitOpener(function, integer("num_splits", source.num_splits, 0))
    return Dataset._make(
        "source",
        name=opener.name,
        source=opener,
        include_row_ids=include_row_ids,
        runs_user_code=True,
    )


def _read(source: Source, first_row: int, split: int) -> Iterable[Any]:
    return source.read(split, first_row)


class _SplitOpener(UserCode):
    """What the engine calls for each split. The function's argument is the source."""

    def __init__(self, function: Function, splits: int) -> None:
        self.name = f"from_source({type(function.args[0]).__name__})"
        self.arguments = Arguments()
        self._function = function
        self._splits = splits
        self._counts: list[int] | None = None  # A pickle has them too, so workers count nothing.

    def slot(self) -> _core.Slot:
        return _core.user_source(self, self._splits, self._function.schema)

    def data(self) -> Any:
        return self._function.args

    def counts(self) -> list[int] | None:
        count = getattr(self._function.args[0], "count", None)
        if self._counts is None and count is not None:
            counts = [integer(f"count({split})", count(split), 0) for split in range(self._splits)]
            if sum(counts) >= 2**62:
                raise UsageError(f"count() gives {sum(counts)} rows in all, which is too many.")
            self._counts = counts
        return self._counts

    def __call__(self, split: int, first_row: int, key: int) -> BatchReader:
        read = functools.partial(self._function.fn, self._function.args[0], first_row)
        return BatchReader(read, [split], key, self._function.schema)
