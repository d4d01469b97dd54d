"""The methods of `Dataset` that choose rows by chance."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._arguments import column_names, explains_ray_arguments
from .._plan.planned import Planned

if TYPE_CHECKING:
    from pyarrow.compute import Expression


class Choosing(Planned):
    @explains_ray_arguments
    def train_test_split(
        self, test_size: float, *, seed: int | None = None, by: str | Iterable[str] | None = None
    ) -> tuple[Self, Self]:
        """Two datasets with no row in common, the second with about `test_size` of the rows.

        A hash decides, so they are the same in every epoch, and stay so when files are added.

        Args:
            seed: None means the plan's seed, as it is now.
            by: Key columns, such as a user's id. Rows with equal keys are on one side, in any
                dataset that is split with this size and seed. By default a row goes by the name of
                its file and its number there.
        """
        if not _is_number(test_size):
            raise TypeError(f"test_size must be a number between 0 and 1, not {test_size!r}.")
        step = "train_test_split" if by is None else "train_test_split_by"
        keys = {} if by is None else {"by": column_names("by", by)}
        train, test = (
            self._then(step, test_size=float(test_size), seed=seed, is_test=side, **keys)
            for side in (False, True)
        )
        return train, test

    def sample(self, rate: "float | Expression", *, seed: int | None = None) -> Self:
        """Each row `rate` times on average, drawn anew in each epoch and repetition.

        At a rate of 2.3 a row comes twice, and a third time with a chance of 0.3. Its copies follow
        it, so shuffle afterwards.

        Args:
            rate: A number, or an expression that gives one for each row: `pc.field("weight")`.
            seed: None means the plan's seed.
        """
        if _is_number(rate):
            return self._then("sample", rate=float(rate), seed=seed)
        from pyarrow.compute import Expression

        if not isinstance(rate, Expression):
            raise TypeError(
                f"rate must be a number, or an expression such as pc.field('weight'), not {rate!r}."
            )
        return self._then("sample", expr=rate, seed=seed)


def _is_number(value: Any) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | float | np.integer | np.floating)
