"""Tells the engine what only a framework knows of this process's share of the machine."""

import functools
import os
import sys
from typing import NamedTuple

from .. import _core
from . import frameworks

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "[::1]")


class Hints(NamedTuple):
    """0 is for not known."""

    local_ranks: int = 0
    cores: int = 0
    memory_bytes: int = 0


_hints = Hints()


def set_hints(hints: Hints) -> None:
    global _hints
    _hints = hints
    _core.set_machine_hints(*hints)


def refresh_hints() -> Hints:
    """A DataLoader's worker keeps those of its rank."""
    if not (any(_hints) and frameworks.is_dataloader_worker()):
        set_hints(_asked())
    return _hints


def _asked() -> Hints:
    if (worker := frameworks.ray_train_worker()) is not None:
        # A forked process must not call into Ray's core.
        reserved = _hints[1:] if _is_multiprocessing_child() else frameworks.ray_reservation()
        return Hints(worker.local_ranks, *reserved)
    launch = _core.find_launch()
    if launch.local_ranks and not launch.guesses_local_ranks:
        return Hints()
    distributed = frameworks.running_distributed()
    world = 0 if distributed is None else distributed.get_world_size()
    if launch.local_rank is not None and frameworks.has_lightning():
        # Lightning makes its Trainer before the group, so from then on one search is enough.
        devices = _lightning_devices if world else _lightning_devices.__wrapped__
        if count := devices(world):
            return Hints(count)
    # Kubeflow names localhost to the first of many machines, so that alone proves nothing.
    is_spawned = _is_multiprocessing_child() and not frameworks.is_dataloader_worker()
    if world and is_spawned and os.environ.get("MASTER_ADDR") in _LOOPBACK:
        return Hints(world)
    if frameworks.jax_coordinator() in _LOOPBACK and (rank := frameworks.jax_rank()):
        return Hints(rank[1])
    return Hints()


@functools.cache
def _lightning_devices(world: int) -> int:
    """On each node, by the strategies of that world size, or of any for 0."""
    counts = {
        len(getattr(strategy, "parallel_devices", None) or ())
        for strategy in frameworks.lightning_strategies()
        if not world or getattr(strategy, "world_size", None) == world
    }
    return max(counts, default=0)


def _is_multiprocessing_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


_core.refresh_hints_with(refresh_hints)
