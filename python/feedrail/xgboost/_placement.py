"""Reserves room on a Ray cluster for all of a job's trainers at once."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedrail._backends.ray import cluster
from feedrail._backends.ray.session import Session
from feedrail._backends.ray.shares import even_share
from feedrail._errors import warn

_NAME = "XGBoost training"
_POLL_S = 1
_QUIET_WAIT_S = 30


class Request(NamedTuple):
    workers: int
    cpus: float  # for each; 0 for an even share
    gpus: int


@contextlib.contextmanager
def reserved(wanted: Request, *, shrink: bool) -> Iterator[tuple[Any, Request]]:
    """A placement group with a bundle for each trainer, and what it holds.

    Waits while the cluster is busy or growing. With `shrink`, a cluster that has become too small
    gives as many trainers as it can.
    """
    ray = cluster.connect()
    asked = _feasible(wanted, shrink)
    group = _ask(ray, asked)
    try:
        warn_at: float | None = time.monotonic() + _QUIET_WAIT_S
        while not group.wait(_POLL_S):
            if _release_idle_actors():
                continue
            now = _feasible(wanted, shrink)  # a node may have gone since
            if not wanted.cpus and cluster.room(now.cpus, now.gpus) >= now.workers:
                share = even_share(cluster.free_resources(), now.workers, now.gpus)
                now = now._replace(cpus=share or now.cpus)
            # Asked again, since it may be this very group that has taken the free CPUs.
            if now != asked and not group.wait(_POLL_S):
                ray.util.remove_placement_group(group)
                group, asked = _ask(ray, now), now
            if warn_at is not None and time.monotonic() > warn_at:
                warn_at = None
                warn(
                    f"{_NAME} is waiting for the Ray cluster to free or add {asked.workers} times "
                    f"{_bundle(asked)}. `ray status` shows what is in use."
                )
        if asked.workers < wanted.workers:
            warn(f"The Ray cluster now holds only {asked.workers} of {wanted.workers} trainers.")
        yield group, asked
    finally:
        ray.util.remove_placement_group(group)


def _feasible(wanted: Request, shrink: bool) -> Request:
    """What to ask of an idle cluster. Raises if it can never be granted."""
    workers, cpus, gpus = wanted
    if shrink:
        workers = max(1, min(workers, cluster.room(cpus, gpus, growing=True)))
    if not cpus:
        cpus = even_share([node["Resources"] for node in cluster.live_nodes()], workers, gpus)
        if not cpus or (cpus < 1 and cluster.room(1, gpus, growing=True) >= workers):
            cpus = 1
    cluster.check_resources(_NAME, workers, cpus, gpus)
    return Request(workers, cpus, gpus)


def _release_idle_actors() -> bool:
    """Other datasets' actors keep what they reserve. They start again when they are next needed."""
    pools = [
        p for p in Session.current().pools() if p.reserved("num_cpus") + p.reserved("num_gpus")
    ]
    for pool in pools:
        pool.release_if_idle()
    return any(not pool.reserved("num_cpus") + pool.reserved("num_gpus") for pool in pools)


def _bundle(request: Request) -> dict[str, float]:
    return {"CPU": request.cpus} | ({"GPU": request.gpus} if request.gpus else {})


def _ask(ray: Any, request: Request) -> Any:
    # Spread, since memory and reading bound a trainer, and what they exchange is small.
    return ray.util.placement_group([_bundle(request)] * request.workers, strategy="SPREAD")
