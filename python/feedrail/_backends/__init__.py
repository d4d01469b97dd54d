"""Where a plan runs: on this machine, or on a Ray cluster."""

from typing import Any

from .. import _core
from .._plan.planned import Planned
from .running import on_backend
from .staging import Staging


def runnable(dataset: Planned, destination: tuple[Any, ...] | None = None) -> _core.Plan:
    """The plan on its back end. A write gives its sink, path, options and filesystem."""
    for staging in dataset._objects_of(Staging):
        staging.follow(dataset)
    return on_backend(dataset._backend(), dataset, dataset._plan, destination)
