"""What Lightning iterates over in the place of a loader."""

import abc
import contextlib
import dataclasses
import os
import sys
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from ..._errors import UsageError, warn
from ..._functions.arguments import user_code_of
from ..._functions.placement import Placed
from ..._plan.rank import running_distributed
from . import internals

T = TypeVar("T")


class Feed(abc.ABC):
    """It runs copies of the loader, so that the program's own use of that disturbs nothing."""

    batch_sampler = None

    def __init__(self, setup: internals.Setup, given: Any, loader: Any) -> None:
        self.given = given  # The loader, or what the program has put it in.
        self.loader = loader
        self.siblings = setup.loaders
        self.length: int | None = None
        self.on_measure: Callable[[], Feed | None] = lambda: None
        self._trainer = weakref.ref(setup.trainer)
        self._processes: int = setup.trainer.world_size
        group = setup.trainer.distributed_sampler_kwargs
        self.rank: int = group["rank"] if group else 0
        self.ranks: int = group["num_replicas"] if group else 1
        self._own_rank: tuple[int, int] | None = None
        if group:
            self._own_rank = loader._trainer_rank = self.rank, self.ranks
        # A Trainer of one device may be among processes that something else has started.
        elif running_distributed() is None and "WORLD_SIZE" not in os.environ:
            self._own_rank = 0, 1
        self._whole = self._copy(loader._dataset)
        self._share: Any = None
        # If so, and it runs without shards, the ranks take the batches of the whole in turn.
        self._is_divided = self._should_divide()
        if self._is_divided and loader._dataset._plan.limits_uncounted_rows:
            self._take_turns()
        elif self._is_divided:
            self._share = self._sharded()

    @property
    def trainer(self) -> Any:
        return self._trainer()

    def _copy(self, dataset: Any, **batching: Any) -> Any:
        """A loader like the program's, at its first epoch."""
        like = self.loader
        changed = dataclasses.replace(like._batching, **batching)
        copy = like._of(dataset, changed, like._delivery, like._dataset_stats)
        copy._trainer_rank = self._own_rank
        return copy

    def _sharded(self) -> Any:
        share = self._copy(self.loader._dataset.shard(remainder="keep"))
        share._trainer_rank = self.rank, self.ranks
        return share

    def _take_turns(self) -> None:
        self._share, self._whole = None, self._copy(self.loader._dataset, preserve_order=True)

    def _stride_of(self, copy: Any) -> int:
        """One in so many of its batches is this rank's."""
        return self.ranks if self._is_divided and copy is self._whole else 1

    def _shown(self, copy: Any, epoch: int) -> Generator[Any, None, None]:
        """A copy's pass over that epoch, which the loader's `stats` and `close` take for theirs."""
        loader = self.loader
        loader._passes.add(copy)
        if loader._planned is None:
            loader._native.set_epoch(epoch + 1)
        with contextlib.closing(copy._received()) as batches:
            for batch in batches:
                loader._run = copy._run
                yield batch

    def _should_divide(self) -> bool:
        if self.ranks == 1 or self.loader._dataset._plan.is_sharded:
            return False
        if not internals.shards_loaders(self.trainer):
            return False
        first, *others = self.exchange(self._identity)
        if all(each == first for each in others):
            return True
        warn(
            "the ranks' datasets differ in their files, steps, seeds or functions' arguments, so "
            "each rank reads all of its own. To share one dataset out, build it alike on all "
            "ranks, or add shard(). If this is meant, pass use_distributed_sampler=False to the "
            "Trainer."
        )
        return False

    def _identity(self) -> list[Any]:
        """Arguments count where a function may choose rows by them, as by the rank."""
        state = self._whole._state(0)
        is_counted = _length(self._copy(self.loader._dataset, **self._by_rows)) is not None
        functions = [] if is_counted else user_code_of(self.loader._dataset)
        return [state["plan"], state["files"], *(each.arguments.digests for each in functions)]

    @property
    def _by_rows(self) -> dict[str, Any]:
        """For a copy whose length is its rows. `bucket` allows none, and counts its batches."""
        is_bucketed = self.loader._dataset._plan.is_bucketed
        return {} if is_bucketed else {"batch_size": 1, "drop_last": False}

    def exchange(self, work: Callable[[], T]) -> list[T]:
        """What `work` gives on each data-parallel rank. If it fails on one, all raise."""
        if self._processes == 1:
            return [work()]
        try:
            own = work()
        except Exception as error:
            self._gather((None, f"{type(error).__name__}: {error}"))
            raise
        replies = self._gather((self.rank, own))
        for process, (rank, reply) in enumerate(replies):
            if rank is None:
                raise UsageError(f"the loader of rank {process} failed with {reply}")
        by_rank = dict(reversed(replies))
        return [by_rank[rank] for rank in sorted(by_rank)]

    def _gather(self, own: Any) -> list[Any]:
        if (distributed := running_distributed()) is None:
            return [self.trainer.strategy.broadcast(own, each) for each in range(self._processes)]
        replies: list[Any] = [None] * self._processes
        distributed.all_gather_object(replies, own)
        return replies

    def _lengths(self, copy: Any) -> list[int | None]:
        """Each rank's batches in an epoch."""
        stride = self._stride_of(copy)

        def own() -> int | None:
            length = _length(copy)
            return length and len(range(self.rank % stride, length, stride))

        return self.exchange(own)

    def __len__(self) -> int:
        length = (self.on_measure() or self).length
        if length is None:
            raise TypeError("this loader has no length.")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        if self.trainer is None or self.trainer.state.status != "running":
            given: Iterable[Any] = self.given
            return iter(given)  # A CombinedLoader of the program's still holds this feed.
        if isinstance(self.given, sys.modules["torch.utils.data"].DataLoader):
            return _as_data_loader(self.given, self._batches)
        return self._batches()

    def _keeps_state(self) -> bool:
        return any(each.keeps_state() for each in self.loader._dataset._objects_of(Placed))

    @abc.abstractmethod
    def _batches(self) -> Iterator[Any]: ...


def _length(loader: Any) -> int | None:
    length: int | None = loader._native.length(loader._rank())
    return length


def _as_data_loader(given: Any, batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Treats batches as `given` would, but without its workers, which fetch ahead unseen."""
    from torch.utils import data

    class Batches(data.IterableDataset[Any]):
        def __iter__(self) -> Iterator[Any]:
            return batches()

    yield from data.DataLoader(
        Batches(), batch_size=None, collate_fn=given.collate_fn, pin_memory=given.pin_memory
    )
