"""The methods of `Dataset` that take its rows in another order."""

from typing import Literal, Self

from .._arguments import explains_ray_arguments
from .._errors import UsageError
from .._plan.planned import Planned


class Shuffling(Planned):
    @explains_ray_arguments
    def shuffle(
        self, seed: int | None = None, *, window: int | Literal["chunk"] | None = None
    ) -> Self:
        """Permutes the splits, then the rows of each window, in another order each epoch.

        Args:
            seed: None means the plan's seed, so that every rank agrees without being told.
            window: How many rows are mixed at a time, from 16 or more places; by default
                about 128 MiB of them. "chunk" mixes within one storage chunk at a time.
        """
        if isinstance(window, str):
            if window != "chunk":
                raise UsageError(f"window is a number of rows or 'chunk', not {window!r}.")
            return self._then("shuffle", seed=seed, by_chunk=True)
        return self._then("shuffle", seed=seed, window=window)
