"""Where a plan runs: on this machine, or on a Ray cluster."""

from typing import Any

from .. import _core
from .._functions.placement import Placed
from .._plan.planned import Planned


def runnable(dataset: Planned, destination: tuple[Any, ...] | None = None) -> _core.Plan:
    """The plan on its back end. A write gives its sink, path, options and filesystem."""
    if dataset._backend() == "ray":
        from .ray.backend import Backend

        return _core.on_cluster(dataset._plan, Backend(dataset, destination))
    for function in dataset._objects_of(Placed):
        function.check_locally()
    return dataset._plan
