"""The methods of `Dataset` that choose rows by chance."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from .._arguments import column_names, explains_ray_arguments
from .._backends.staging import Cache
from .._plan.planned import Planned

if TYPE_CHECKING:
    from pyarrow.compute import Expression

Rows = TypeVar("Rows", bound=Planned)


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
        options: dict[str, Any] = {"test_size": float(test_size), "seed": seed}
        if by is not None:
            options["by"] = column_names("by", by)
        train, test = (_side(self, options | {"is_test": side}) for side in (False, True))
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


def _side(dataset: Rows, options: dict[str, Any]) -> Rows:
    if "by" in options:
        return dataset._then("train_test_split_by", **options)
    if not dataset._plan.reads_only_whole_caches:
        return dataset._then("train_test_split", **options)
    # A cached row has lost its file and its number there, so each side gets an entry of its own.
    if options["seed"] is None:
        options = options | {"seed": dataset._plan.seed}
    split = functools.partial(_side, options=options)
    return dataset._with_objects(lambda each: each.then(split) if isinstance(each, Cache) else each)


def _is_number(value: Any) -> bool:
    return not isinstance(value, bool) and isinstance(value, int | float | np.integer | np.floating)
