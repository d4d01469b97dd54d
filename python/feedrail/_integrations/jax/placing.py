"""Puts batches on their devices ahead of the loop.

JAX refers to a NumPy array for as long as it copies from it or shares its memory, and the engine
reuses no buffer that is referred to.
"""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from ..._conversion.leaves import map_leaves
from ..._conversion.narrowing import is_numeric
from ..._conversion.padding import PerColumn
from ..._errors import SchemaError, UsageError
from ..._functions.random import scope_for_later
from ..._loader import Loader
from ..arrays import ArrayFeed
from ..spread import SameShapes, Spread, indivisible
from .layout import for_axes, sharding_of, share_of, spread_of

_HOW_TO_WIDEN = "Call jax.config.update('jax_enable_x64', True)"
_ARRAYS: Any = (np.ndarray, jax.Array)


def jax_loader(dataset: Any, sharding: Any, options: Mapping[str, Any]) -> Loader:
    shardings = PerColumn("sharding", sharding, lambda _, given: sharding_of(given))
    spread = spread_of([shardings.common, *shardings.named.values()])
    feed = ArrayFeed(dataset, options, spread)
    stages = _Stages(feed, shardings, spread)
    return feed.loader(
        dataclasses.replace(
            feed.delivery,
            collate=feed.delivery.collate and stages.collate,
            finalize=stages.send,
            finalize_only_copies=stages.finalize_ahead is None,
            receiver=stages.start,
        )
    )


def _is_plain(item: Any) -> bool:
    return type(item) is np.ndarray and is_numeric(item.dtype)


class _Stages:
    def __init__(
        self, feed: ArrayFeed, shardings: PerColumn[Sharding | None], spread: Spread
    ) -> None:
        self._feed, self._shardings, self._spread = feed, shardings, spread
        given = {each for each in (shardings.common, *shardings.named.values()) if each is not None}
        self._parts = {each: share_of(each)[0] for each in given}
        # Devices deadlock if two threads launch computations that span them in different orders.
        spans_devices = any(each.num_devices > 1 for each in given)
        self.finalize_ahead = None if spans_devices else feed.delivery.finalize
        self._finalize_in_loop = feed.delivery.finalize if spans_devices else None
        self._device: Any = None
        self._has_x64 = False
        self._shapes = SameShapes()

    def start(self) -> Callable[[Any], Any]:
        """On the loop's thread, whose settings the other threads then take."""
        is_one_of_many = not self._spread.is_global and jax.process_count() > 1
        if is_one_of_many and not self._feed.dataset._plan.is_sharded:
            raise UsageError(
                f"each of the {jax.process_count()} JAX processes would get the same rows. Pass a "
                "sharding over all their devices, or add shard(). If this process is to read the "
                "whole dataset, add shard(0, 1)."
            )
        self._feed.check_rows()
        self._device = jax.config.jax_default_device  # type: ignore[attr-defined]
        self._has_x64 = jax.dtypes.canonicalize_dtype(np.int64) == np.int64
        self._feed.dense.how_to_widen = None if self._has_x64 else _HOW_TO_WIDEN
        self._shapes = SameShapes()
        return self._receive

    def _receive(self, sent: Any) -> Any:
        if self._finalize_in_loop is None:
            return sent
        batch, draws = sent
        with draws:
            return self._finalize_in_loop(batch)

    @contextlib.contextmanager
    def _as_in_the_loop(self) -> Iterator[None]:
        with jax.default_device(self._device), jax.enable_x64(self._has_x64):
            yield

    def collate(self, batch: Any) -> Any:
        assert self._feed.delivery.collate is not None
        with self._as_in_the_loop():
            return self._feed.delivery.collate(batch)

    def send(self, batch: Any) -> Any:
        with self._as_in_the_loop():
            placed = self._placed(batch)
            if self.finalize_ahead is not None:
                return self.finalize_ahead(placed)
        return placed if self._finalize_in_loop is None else (placed, scope_for_later())

    def _placed(self, batch: Any) -> Any:
        named = self._shardings.named
        if (
            type(batch) is dict
            and not self._spread.is_global
            and all(map(_is_plain, batch.values()))
        ):
            return self._put_together(batch)
        self._shapes.next_batch()
        if not isinstance(batch, MutableMapping):
            if named:
                raise TypeError(
                    "sharding names columns, so collate_fn must return a dict, not "
                    f"{type(batch).__name__}."
                )
            return self._put_all("collate_fn's result", batch, self._shardings.common)
        self._check_names(batch)
        placed = copy.copy(batch) if isinstance(batch, dict) else {}  # jax.jit takes no others.
        for name, item in batch.items():
            placed[name] = self._put_all(f"column '{name}'", item, self._shardings.of(name))
        return placed

    def _check_names(self, batch: Mapping[str, Any]) -> None:
        for name in self._shardings.named.keys() - batch.keys():
            raise SchemaError(f"sharding names the column '{name}', but the batch has {[*batch]}.")

    def _put_together(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Each call into JAX has a cost of its own, and passes the GIL back and forth."""
        shardings = None
        if self._shardings:
            self._check_names(batch)
            shardings = [
                self._fitted(f"column '{name}'", array, self._shardings.of(name))
                for name, array in batch.items()
            ]
        return dict(zip(batch, jax.device_put([*batch.values()], shardings), strict=True))

    def _fitted(self, what: str, array: Any, given: Sharding | None) -> Sharding | None:
        if given is None:
            return None
        if array.ndim and len(array) % self._parts[given]:
            raise indivisible(f"{what} of this batch", len(array), self._parts[given])
        return for_axes(given, array.ndim)

    def _put_all(self, what: str, item: Any, sharding: Sharding | None) -> Any:
        return map_leaves(item, _ARRAYS, lambda array: self._put(what, array, sharding))

    def _put(self, what: str, array: Any, given: Sharding | None) -> Any:
        if isinstance(array, np.ndarray) and not is_numeric(array.dtype):
            return array
        sharding = self._fitted(what, array, given)
        if sharding is None or sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        shape, world = array.shape, self._spread.world
        if world > 1:
            self._shapes.check(what, shape)
            shape = (len(array) * world, *shape[1:])
        join: Callable[..., jax.Array] = jax.make_array_from_process_local_data
        return join(sharding, np.asarray(array), shape)
