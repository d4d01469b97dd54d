"""Random numbers for user functions that follow from the plan alone."""

import functools
import threading
from typing import Any

import numpy as np

_local = threading.local()


class RandomScope:
    """While entered, it is what `rng()` draws from on this thread."""

    def __init__(self, key: int) -> None:
        self.key = key
        self.row = 0
        self.generator: np.random.Generator | None = None

    def restart(self, row: int = 0) -> None:
        self.row = row
        self.generator = None

    def __enter__(self) -> "RandomScope":
        self._outer = getattr(_local, "scope", None)
        _local.scope = self
        return self

    def __exit__(self, *exception: object) -> None:
        _local.scope = self._outer


def scope_for_later() -> RandomScope:
    """In which the running call's work can go on, on any thread, with the draws it would have."""
    return RandomScope(_local.scope.key)


def restart_draws() -> None:
    """Has `rng()` give its draws again, to another attempt at the running call."""
    _local.scope.restart(_local.scope.row)


@functools.cache
def _own_bit_generator() -> "type[np.random.PCG64]":
    """A worker reseeds NumPy's own as it loads a function, maybe during another one's call."""

    class PCG64(np.random.PCG64):
        def __reduce__(self) -> tuple[Any, ...]:
            return np.random.PCG64, (), self.__getstate__()

    return PCG64


def rng() -> "np.random.Generator":
    """The random generator of the running call of a dataset's function or a loader's hook.

    It is fixed by the seed, the epoch, the operator and the position of the rows in their source,
    so draws differ between blocks, ranks and epochs, and repeat in another run at any number of
    threads or workers. In `collate_fn` and `finalize_fn` it is fixed by the seed, the epoch, the
    rank and the batch's place, so draws repeat after a resume or a seek as well.
    """
    scope: RandomScope | None = getattr(_local, "scope", None)
    if scope is None:
        raise RuntimeError(
            "feedrail.rng() works only inside a function given to map_batches, map, flat_map, "
            "filter, from_generator or from_source, or as collate_fn or finalize_fn, on the thread "
            "that called it."
        )
    if scope.generator is None:
        scope.generator = np.random.Generator(_own_bit_generator()([scope.row, scope.key]))
    return scope.generator
