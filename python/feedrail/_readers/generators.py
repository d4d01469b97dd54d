"""Datasets of rows that the user's code makes."""

import itertools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .. import _core
from .._arguments import explains_ray_arguments, integer, optional_integer
from .._conversion.frames import is_frame
from .._conversion.results import Results
from .._dataset import Dataset
from .._functions.options import name_of
from .._functions.random import RandomScope
from .._functions.runner import Function
from .._plan.planned import Portable


@explains_ray_arguments
def from_generator(
    fn: Callable[[Any], Iterable[Any]],
    shards: int | Iterable[Any],
    *,
    override_num_blocks: int | None = None,
) -> Dataset:
    """The batches that `fn(shard)` yields, for each of `shards` or of `range(shards)`.

    Each shard is a split, read on a thread of its own. Resuming calls `fn` again and passes over
    the rows already delivered, so it should yield the same rows each time; see `rng()`.
    """
    if not callable(fn):
        raise TypeError(f"from_generator needs a function, not {type(fn).__name__}.")
    items = list(shards if isinstance(shards, Iterable) else range(integer("shards", shards, 0)))
    splits = min(
        optional_integer("override_num_blocks", override_num_blocks, 1) or len(items), len(items)
    )
    plain = [item if isinstance(item, str | int | float) else type(item).__name__ for item in items]
    opener = _ShardOpener(Function("from_generator", fn, args=tuple(items)), splits, ascii(plain))
    return Dataset._make(
        "source", name=f"from_generator({name_of(fn)})", source=opener, runs_user_code=True
    )


class _ShardOpener(Portable):
    """What the engine calls for each split. The function's arguments are the shards."""

    def __init__(self, function: Function, splits: int, identity: str) -> None:
        self._function = function
        self._splits = splits
        self._identity = identity

    def slot(self) -> _core.Slot:
        return _core.generator_source(self, self._splits, self._identity)

    def __call__(self, split: int, key: int) -> "_ShardReader":
        shards = self._function.args
        first, end = (len(shards) * edge // self._splits for edge in (split, split + 1))
        return _ShardReader(self._function.fn, shards[first:end], key)


class _ShardReader:
    def __init__(self, fn: Callable[[Any], Iterable[Any]], shards: Sequence[Any], key: int) -> None:
        self._scope = RandomScope(key)
        self._batches = _batches_of(fn, shards)

    def read(self) -> pa.RecordBatch | None:
        with self._scope:
            for batch in itertools.islice(self._batches, 1):
                return Results().from_batch(batch)
        return None

    def close(self) -> None:
        self._batches.close()


def _batches_of(
    fn: Callable[[Any], Iterable[Any]], shards: Sequence[Any]
) -> Generator[Any, None, None]:
    for shard in shards:
        batches = fn(shard)
        if isinstance(batches, Mapping | pa.Table | pa.RecordBatch) or is_frame(batches):
            yield batches
        else:
            yield from batches
