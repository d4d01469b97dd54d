"""The methods of `Dataset` that take its rows in another order, or keep them on disk."""

import os
from typing import Literal, Self

from .._arguments import explains_ray_arguments
from .._backends.staging import Cache, Staging
from .._errors import UsageError
from .._functions.arguments import digest_of_arguments
from .._plan.planned import Planned
from .._storage import Path


class Shuffling(Planned):
    @explains_ray_arguments
    def shuffle(
        self, seed: int | None = None, *, window: int | Literal["all", "chunk"] | None = None
    ) -> Self:
        """Permutes the splits, then the rows of each window, in another order each epoch.

        Args:
            seed: None means the plan's seed, so that every rank agrees without being told.
            window: How many rows are mixed at a time, from 16 or more places; by default
                about 128 MiB of them. "chunk" mixes within one storage chunk at a time. "all"
                is a uniform permutation of all rows, for which rows that cannot be read alone are
                first staged in the cache folder.
        """
        if not isinstance(window, str):
            return self._then("shuffle", seed=seed, window=window)
        if window == "all":
            return self._then("permute", seed=seed, observer=Staging())
        if window == "chunk":
            return self._then("shuffle", seed=seed, by_chunk=True)
        raise UsageError(f"window is a number of rows, 'chunk' or 'all', not {window!r}.")

    def cache(self, path: Path, *, key: str | int) -> Self:
        """Runs the plan so far once, when its rows are first needed, and keeps them in a folder.

        All ranks and later runs then read them from there, as a source whose rows are counted.

        Args:
            path: A local folder, or one that the ranks share. It may hold many entries.
            key: Stands for the code of the plan's functions, so change it when they change. Another
                key, plan or input is another entry.
        """
        if isinstance(key, bool) or not isinstance(key, str | int):
            raise TypeError(f"key must be a string or an integer, not {key!r}.")
        folder = os.fsdecode(path)
        if not folder or "://" in folder or "\0" in folder:
            raise UsageError(f"cache needs the path of a local or mounted folder, not {folder!r}.")
        whole = self._around(self._plan.whole_to_cache(), self._objects, self._preferences)
        folder = os.path.abspath(os.path.expanduser(folder))
        entry = Cache(whole, folder, f"{key} {digest_of_arguments(self)}")
        read = self._make("source", name="cache", source=entry, is_in_memory=True)
        plan = read._plan.with_options_of(self._plan).with_shards_of(self._plan)
        return self._around(plan, read._objects, self._preferences)
