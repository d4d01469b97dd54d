"""Connects to a Ray cluster, and works out what it can ever grant."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Mapping
from typing import Any

from ... import _core
from ..._errors import UsageError
from ..._functions.workers.fitting import check_num_gpus, fit_in, fit_on_gpus

_connecting = threading.Lock()
_connected_pid: int | None = None

# A kind of node: its resources, and how many there are or may be.
Group = tuple[Mapping[str, float], int]


def connect() -> Any:
    """The `ray` module, connected. Without an earlier `ray.init`, it makes a plain one."""
    global _connected_pid
    try:
        import ray
        import ray.util.client
    except ImportError as error:
        raise ImportError(
            'backend="ray" needs Ray. In a clone of Feedrail, run: pip install ".[ray]"'
        ) from error
    if ray.util.client.ray.is_connected():
        raise UsageError(
            "a ray:// connection would send every block through Ray Client's proxy. Run the "
            "program on a node of the cluster, for instance with `ray job submit`."
        )
    refuse_fork(ray)
    with _connecting:
        if not ray.is_initialized():
            ray.init()
        if _connected_pid is None:
            atexit.register(_core.shut_down)  # again, so that runs end before Ray's own handler
        _connected_pid = os.getpid()
    return ray


def refuse_fork(ray: Any) -> None:
    if _connected_pid not in (None, os.getpid()) and ray.is_initialized():
        raise UsageError(
            "a connection to Ray does not survive a fork. Iterate in the parent, with "
            "num_workers=0 in a DataLoader, or start the process with 'spawn'."
        )


def live_nodes() -> list[dict[str, Any]]:
    """It never connects: a thread that asks just after a shutdown would start a cluster."""
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def free_resources() -> list[dict[str, float]]:
    """What each node has left. Ray has no public way to ask."""
    from ray._private.state import available_resources_per_node

    return list(available_resources_per_node().values())


def room(num_cpus: float, num_gpus: float = 0, *, growing: bool = False) -> int:
    """How many such workers the live nodes hold when idle. `growing` counts on the autoscaler."""
    kinds = [_live_groups(), *([_configured_groups()] if growing else [])]
    return max(
        sum(count * _room_on(resources, num_cpus, num_gpus) for resources, count in groups)
        for groups in kinds
    )


def check_resources(name: str, workers: int, num_cpus: float, num_gpus: float = 0) -> None:
    """Raises unless the cluster, grown to its autoscaler's limits, holds all the workers."""
    check_num_gpus(name, num_gpus)
    most = room(num_cpus, num_gpus, growing=True)
    if workers <= most:
        return
    amounts = {"num_cpus": num_cpus, "num_gpus": num_gpus}
    asked = " and ".join(f"{option}={amount:g}" for option, amount in amounts.items() if amount)
    nodes = [resources for resources, _ in _live_groups()]
    has = " and ".join(
        f"{sum(node.get(kind, 0) for node in nodes):g} {kind}s "
        f"(at most {max(node.get(kind, 0) for node in nodes):g} on a node)"
        for kind in ("CPU", "GPU")
    )
    raise UsageError(
        f"{name} asks for {workers} worker{'s' * (workers != 1)} with {asked}, but the Ray cluster "
        f"has {has}, so that can never be granted. Add nodes, or ask for less"
        + (f", or for at most {most} worker{'s' * (most != 1)}." if most else ".")
    )


def _room_on(resources: Mapping[str, float], num_cpus: float, num_gpus: float) -> int:
    fits = sys.maxsize
    if num_cpus:
        fits = fit_in(resources.get("CPU", 0), num_cpus)
    if num_gpus:
        fits = min(fits, fit_on_gpus(int(resources.get("GPU", 0)), num_gpus))
    return fits


def _live_groups() -> list[Group]:
    return [(node["Resources"], 1) for node in live_nodes()]


def _configured_groups() -> list[Group]:
    """The nodes that an autoscaler may add. Ray has no public way to ask."""
    with contextlib.suppress(ImportError, AttributeError):
        from ray._private.state import state

        return [
            (dict(group.resources), sys.maxsize if group.max_count < 0 else group.max_count)
            for group in state.get_cluster_config().node_group_configs
        ]
    return []
