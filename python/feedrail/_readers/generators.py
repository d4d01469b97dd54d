"""Datasets of rows that the user's code makes."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from .. import _core
from .._arguments import explains_ray_arguments, integer, optional_integer
from .._conversion.frames import is_frame
from .._conversion.results import Results
from .._dataset import Dataset
from .._functions.arguments import Arguments, UserCode
from .._functions.options import name_of
from .._functions.random import RandomScope
from .._functions.runner import Function
from .foreign import batches_of_iterable, separate_shards


@explains_ray_arguments
def from_generator(
    fn: Callable[[Any], Iterable[Any]],
    shards: int | Iterable[Any],
    *,
    include_row_ids: bool = False,
    override_num_blocks: int | None = None,
) -> Dataset:
    """The batches that `fn(shard)` yields, for each of `shards` or of `range(shards)`.

    Each shard is a split, read on a thread of its own. Resuming calls `fn` again and passes over
    the rows already delivered, so it should yield the same rows each time; see `rng()`.
    """
    if not callable(fn):
        raise TypeError(f"from_generator needs a function, not {type(fn).__name__}.")
    items = list(shards if isinstance(shards, Iterable) else range(integer("shards", shards, 0)))
    function = Function("from_generator", fn, args=tuple(items))
    # A folder may move, so paths are not compared, except as the strings in the identity.
    shapes = [None if isinstance(item, os.PathLike) else item for item in items]
    arguments = Arguments(Function("from_generator", fn), {"list of shards": shapes})
    splits = _splits_of(len(items), override_num_blocks)
    return _generated(_ShardOpener(function, splits, splits, arguments), include_row_ids)


def from_iterable_dataset(
    data: Any, override_num_blocks: int | None, include_row_ids: bool
) -> Dataset:
    """Of Hugging Face. Ordering 1 reads it as one split."""
    function = Function("from_generator", batches_of_iterable, args=(data,))
    splits = _splits_of(separate_shards(data), override_num_blocks)
    return _generated(_IterableOpener(function, splits, 1, Arguments()), include_row_ids)


def _splits_of(shards: int, override_num_blocks: int | None) -> int:
    return min(optional_integer("override_num_blocks", override_num_blocks, 1) or shards, shards)


def _generated(opener: "_ShardOpener", include_row_ids: bool) -> Dataset:
    return Dataset._make(
        "source",
        name=opener.name,
        source=opener,
        include_row_ids=include_row_ids,
        runs_user_code=True,
    )


class _ShardOpener(UserCode):
    """What the engine calls for each split. The function's arguments are the shards."""

    def __init__(
        self, function: Function, splits: int, released_splits: int, arguments: Arguments
    ) -> None:
        self.name = f"from_generator({name_of(function.fn)})"
        self.arguments = arguments
        self._function = function
        self._splits = splits, released_splits
        self._identity = ascii(
            [x if isinstance(x, str | int | float) else type(x).__name__ for x in function.args]
        )

    def slot(self) -> _core.Slot:
        return _core.generator_source(self, *self._splits, self._identity)

    def data(self) -> Any:
        return self._function.args

    def __call__(self, split: int, splits: int, key: int) -> "BatchReader":
        return BatchReader(self._function.fn, self._shards_of(split, splits), key)

    def _shards_of(self, split: int, splits: int) -> Sequence[Any]:
        shards = self._function.args
        return shards[len(shards) * split // splits : len(shards) * (split + 1) // splits]


class _IterableOpener(_ShardOpener):
    def _shards_of(self, split: int, splits: int) -> Sequence[Any]:
        (data,) = self._function.args
        return [data if splits == 1 else data.shard(splits, split, contiguous=True)]


class BatchReader:
    """What the engine takes a split's batches from."""

    def __init__(
        self,
        fn: Callable[[Any], Iterable[Any]],
        shards: Sequence[Any],
        key: int,
        schema: pa.Schema | None = None,
    ) -> None:
        self._scope = RandomScope(key)
        self._batches = _batches_of(fn, shards)
        self._schema = schema

    def read(self) -> pa.RecordBatch | None:
        with self._scope:
            for batch in itertools.islice(self._batches, 1):
                return Results(None, self._schema).from_batch(batch)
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
