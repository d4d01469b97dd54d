"""The methods of `Dataset` that choose rows by chance."""

from typing import Self

import numpy as np

from .._arguments import explains_ray_arguments
from .._plan.planned import Planned


class Choosing(Planned):
    @explains_ray_arguments
    def train_test_split(self, test_size: float, *, seed: int | None = None) -> tuple[Self, Self]:
        """Two datasets with no row in common, the second with about `test_size` of the rows.

        A hash of each row's position in its source decides, so they are the same in every epoch.
        """
        if isinstance(test_size, bool) or not isinstance(test_size, int | float | np.number):
            raise TypeError(f"test_size must be a number between 0 and 1, not {test_size!r}.")
        train, test = (
            self._then("train_test_split", test_size=float(test_size), seed=seed, is_test=side)
            for side in (False, True)
        )
        return train, test
