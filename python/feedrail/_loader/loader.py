"""Iterating over a dataset in batches, epoch after epoch."""

import contextlib
import dataclasses
import json
import sys
import weakref
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Self

import cloudpickle
import pyarrow as pa

from .. import _core
from .._arguments import choice, integer, optional_integer
from .._backends import runnable
from .._errors import UsageError
from .._functions.random import RandomScope
from .._plan.planned import Planned
from .._plan.rank import rank_now
from .._plan.share import refresh_hints
from .._report.progress import Bar, is_wanted
from .._report.stats import Stats
from .accelerate import attribute_for_skipping, refuse_if_passed_over
from .delivery import Delivery
from .functions import ARGUMENTS, INSTANCES, Functions
from .gathering import gathered, states_in
from .lightning import feed_for, is_launching, refuse_if_fit_is_fetching


@dataclasses.dataclass(frozen=True)
class Batching:
    """Which rows make each batch, and how far to work ahead."""

    batch_size: int | None = None
    drop_last: bool = False
    prefetch_batches: int | None = None
    preserve_order: bool = True
    read_ahead: bool = True
    epoch: int = 0
    ranks_agree: bool = True  # Whether equal shards must come in equally many batches.


def _referable(function: Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
    """The engine holds functions by weak references, which not every callable allows."""
    return None if function is None else lambda batch: function(batch)


def _drawing(hook: Callable[[Any], Any] | None) -> Callable[[Any, int], Any] | None:
    """Lets a hook call `rng()`. The engine gives the key of each batch."""
    if hook is None:
        return None

    def call(batch: Any, key: int) -> Any:
        with RandomScope(key):
            return hook(batch)

    return call


def epoch_of(state: Any) -> int:
    """Of a state or a list of them that a loader has accepted."""
    return int(min(item["epoch"] for item in states_in(state)))


def _first_block(dataset: Planned) -> pa.RecordBatch:
    delivery = Delivery(_core.BaseFormat.record_batch)
    loader = Loader._of(dataset, Batching(read_ahead=False), delivery, _core.StatsSlot())
    with contextlib.closing(loader._pass()) as blocks:
        return next(blocks)


class Loader:
    """The batches of a dataset. Each pass over it that starts is the next epoch."""

    __module__ = "feedrail"

    def __init__(self, *arguments: object) -> None:
        raise TypeError("a Loader comes from Dataset.iter_batches() and the like.")

    @classmethod
    def _of(
        cls, dataset: Planned, batching: Batching, delivery: Delivery, stats: _core.StatsSlot
    ) -> Self:
        loader = object.__new__(cls)
        loader._set_up(dataset, batching, delivery, stats)
        return loader

    def _set_up(
        self, dataset: Planned, batching: Batching, delivery: Delivery, stats: _core.StatsSlot
    ) -> None:
        self._dataset = dataset
        self._batching = batching
        self._delivery = delivery
        self._dataset_stats = stats
        self._run: _core.RunStats | None = None
        self._trainer_rank: tuple[int, int] | None = None  # Among those that get different rows.
        self._passes: weakref.WeakSet[_core.Batches | Bar | Loader] = weakref.WeakSet()
        self._planned: tuple[int, Any] | None = None  # The next pass's epoch and state, if given.
        self._sought: int | None = None  # The batch at which the next pass starts, if given.
        self._driver: Any = None  # Runs copies of this loader for a trainer, and knows the state.
        self._functions = Functions(dataset, _first_block)
        self._empty_schema: Any = None  # The columns of the last pass's blocks without rows.
        self._buffers = _core.BufferLease()
        self._native = _core.Loader(
            runnable(dataset),
            optional_integer("batch_size", batching.batch_size),
            bool(batching.drop_last),
            optional_integer("prefetch_batches", batching.prefetch_batches, 0, 2**31 - 1),
            bool(batching.preserve_order),
            batching.read_ahead,
            integer("epoch", batching.epoch),
            batching.ranks_agree,
        )

    def _rank(self, *, for_length: bool = False) -> tuple[int, int]:
        return rank_now(self._dataset._plan, self._trainer_rank, for_length=for_length)

    def _take_planned(self, epoch: int | None = None) -> tuple[int, Any, int | None] | None:
        """The epoch, states and batch at which the next pass was told to start, for a copy."""
        if self._planned is None and self._sought is None:
            return None
        default = self._batching.epoch if epoch is None else epoch
        (first, states), sought = self._planned or (default, None), self._sought
        self._planned = self._sought = None
        return first, states, sought

    def _aim(self, epoch: int, states: Any, sought: int | None) -> None:
        if states is not None:
            self._load(states)
        self.set_epoch(epoch)
        if sought is not None:
            self.seek(sought)

    def __iter__(self) -> Generator[Any, None, None]:
        refuse_if_fit_is_fetching()
        yield from self._received()

    def _received(self) -> Generator[Any, None, None]:
        self._planned = self._sought = self._driver = None
        receive = self._delivery.receiver and self._delivery.receiver()
        with contextlib.closing(self._pass()) as batches:
            yield from batches if receive is None else map(receive, batches)

    def _pass(self) -> Generator[Any, None, None]:
        self._functions.check_streams()
        refresh_hints()
        delivery = self._delivery
        convert = _referable(delivery.convert)
        collate, finalize = _drawing(delivery.collate), _drawing(delivery.finalize)
        on_prefetch = delivery.on_prefetch
        while True:
            batches = self._native.start(
                self._rank(),
                delivery.base,
                delivery.paddings,
                convert,
                delivery.convert_is_trivial,
                collate,
                finalize,
                delivery.finalize_only_copies,
            )
            self._run = batches.stats
            self._dataset_stats.set(self._run)
            self._passes.add(batches)
            bar, finished = None, False
            try:
                bar = self._show_progress(batches)
                if on_prefetch is None:
                    yield from batches
                else:
                    for batch in batches:
                        on_prefetch(batches.prefetched_bytes)
                        yield batch
                goes_on, finished = batches.was_spent, not batches.closed
                self._empty_schema = batches.empty_schema
            finally:
                # Fresh memory is slow, so the next epoch gets the buffers of a finished one.
                if finished:
                    self._buffers.cover(batches.stats)
                else:
                    self._buffers.end()
                batches.close()
                if bar is not None:
                    bar.close()
                if on_prefetch is not None:
                    on_prefetch(0)
            if not goes_on:
                return

    def _show_progress(self, batches: _core.Batches) -> Bar | None:
        if not self._batching.read_ahead or not is_wanted(self._dataset._preferences.progress):
            return None
        # A resumed pass is shorter than an epoch.
        total = None if batches.was_spent else self._native.length(self._rank())
        run = batches.stats
        bar = Bar("loading", lambda: run, in_batches=True, total=total)
        self._passes.add(bar)
        return bar

    def __len__(self) -> int:
        """The batches in an epoch. Raises TypeError where only running could tell."""
        feed = feed_for(self)
        length = self._native.length(self._rank(for_length=True)) if feed is None else feed.length
        if length is None:
            raise TypeError(
                "this loader has no length: it is endless, gives whole blocks, or its row count is "
                "known only by running (a function, a filter, files without counts). "
                "Dataset.count() runs it."
            )
        return length

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. A loaded state stays in force if it is of that epoch."""
        self._native.set_epoch(integer("epoch", epoch))
        if self._planned is None or self._planned[0] != epoch:
            self._planned, self._sought = (int(epoch), None), None
        self._tell_driver()

    def _tell_driver(self) -> None:
        if self._driver is not None:
            self._driver.replan()

    def seek(self, batches: int) -> None:
        """Makes the next pass start at that batch of its epoch, counted from 0.

        It takes the place of a loaded state's position. Call it after `set_epoch`, since setting
        another epoch or loading a state undoes it.
        """
        if integer("batches", batches, 0):
            self._functions.refuse_if_stateful(
                "this loader cannot start in mid-epoch", "Iterate from the start of the epoch."
            )
        self._native.seek(int(batches))
        self._sought = int(batches)
        if self._planned is not None:
            self._planned = self._planned[0], None
        self._tell_driver()

    @property
    def sampler(self) -> "_Sampler":
        """For code that calls `loader.sampler.set_epoch(n)`."""
        return _Sampler(self.set_epoch)

    @property
    def batch_sampler(self) -> None:
        """Lightning expects it of whatever has a `sampler`."""

    def state_dict(self, *, gather: bool = False) -> dict[str, Any]:
        """Where the loop stands, as a few KB of JSON data, however far prefetching has run.

        Args:
            gather: Gives the states of all ranks as one, which resumes any plan on any ranks. Every
                rank must make this call, which goes through torch.distributed or jax.distributed.
        """
        return self._gathered(self._own_state) if gather else self._own_state()

    def _gathered(self, own_state: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        group = self._dataset._preferences.group
        return gathered(own_state, group and group.processes)

    def _own_state(self) -> dict[str, Any]:
        if self._driver is None or self._planned is not None or self._sought is not None:
            return self._full_state(0)
        state: dict[str, Any] = self._driver.own_state()
        return state

    def _full_state(self, batches_ago: int) -> dict[str, Any]:
        """The engine's state, with that of the functions."""
        state = self._state(batches_ago)
        if not self._functions.has_any():
            return state
        state[ARGUMENTS] = self._functions.arguments()
        if state["position"] is not None:
            self._functions.refuse_if_stateful(
                "this loader has no state in mid-epoch",
                "It runs ahead of the loop, so save between epochs.",
            )
            return state
        if instances := self._functions.instances():
            state[INSTANCES] = instances
        return state

    def _state(self, batches_ago: int) -> dict[str, Any]:
        state: dict[str, Any] = json.loads(self._native.save(self._rank(), batches_ago))
        return state

    def load_state_dict(
        self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]], *, allow: Sequence[str] = ()
    ) -> None:
        """Has the next pass go on from a state.

        At another world size, equal shards need the state of any one rank, and others a gathered
        state or the list of all ranks' states. Raises ValueError for a state of another plan or
        other files, a damaged one, or one from a newer version.

        Args:
            allow: ["weights"] accepts a state whose mixes had other weights. Each dataset goes on
                where it was.
        """
        allowed = [allow] if isinstance(allow, str) else list(allow or ())
        for each in allowed:
            choice("each of allow", each, ["weights"])
        self._restore_instances(self._load(state, "weights" in allowed))
        self._tell_driver()

    def _load(self, given: Any, allows_weights: bool = True) -> list[dict[str, Any]]:
        """The default is for a state that `load_state_dict` has accepted before."""
        items = states_in(given)
        try:
            states = [json.loads(json.dumps(dict(item))) for item in items]
        except (TypeError, ValueError) as error:
            raise UsageError(f"the loader state is damaged: {error}.") from None
        self._functions.check_arguments(states)
        ours = (ARGUMENTS, INSTANCES)
        texts = [json.dumps({k: v for k, v in each.items() if k not in ours}) for each in states]
        refresh_hints()
        self._native.load(texts, self._dataset._plan.given_rank, allows_weights)
        self._planned, self._sought = (epoch_of(states), states), None
        return states

    def _restore_instances(self, states: list[dict[str, Any]]) -> None:
        if any(INSTANCES in state for state in states):
            self.close()
            self._functions.restore(states, self._rank())

    def stats(self) -> Stats:
        """The statistics of the pass that was started last."""
        if self._run is None:
            raise UsageError("this loader has no statistics yet: iterate over it first.")
        return Stats._of(self._run)

    def close(self) -> None:
        """Ends the passes in progress and frees what they hold. A new one may still be started."""
        for batches in list(self._passes):
            batches.close()
        self._buffers.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if not is_launching():
            raise TypeError(
                "a Loader cannot be pickled. Pickle its Dataset, or save its state_dict()."
            )
        delivery = cloudpickle.dumps(self._delivery)
        return _launched, (self._dataset, self._batching, delivery, self._planned, self._sought)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        refuse_if_passed_over(self, sys._getframe(1))
        return type(self)

    def __getattr__(self, name: str) -> Any:
        return attribute_for_skipping(self, name)

    def __repr__(self) -> str:
        return f"Loader({self._dataset!r}, batch_size={self._batching.batch_size})"


def _launched(
    dataset: Planned, batching: Batching, delivery: bytes, planned: Any, sought: int | None
) -> Loader:
    """A loader in a process that Lightning has started."""
    loader = Loader._of(dataset, batching, cloudpickle.loads(delivery), dataset._stats)
    if planned is not None:
        loader._aim(planned[0], planned[1], None)
    if sought is not None:
        loader.seek(sought)
    return loader


@dataclasses.dataclass(frozen=True)
class _Sampler:
    set_epoch: Callable[[int], None]
