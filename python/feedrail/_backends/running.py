"""Gives a plan the executor of a back end."""

from typing import Any

from .. import _core
from .._functions.placement import Placed
from .._plan.planned import Planned


def on_backend(
    backend: str, dataset: Planned, plan: _core.Plan, destination: tuple[Any, ...] | None = None
) -> _core.Plan:
    """`plan` is the dataset's, but for its options."""
    if backend == "ray":
        from .ray.backend import Backend

        return _core.on_cluster(plan, Backend(dataset, destination))
    for function in dataset._objects_of(Placed):
        function.check_locally()
    return plan
