"""What a `sharding` argument means for the rows of each process."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import jax
from jax.sharding import NamedSharding, Sharding, SingleDeviceSharding

from ..._errors import UsageError
from ..spread import Spread

Target: TypeAlias = "jax.Device | Sharding | None"
Shardings: TypeAlias = "Target | Mapping[str, Target]"


def sharding_of(given: Any) -> Sharding | None:
    if given is None or isinstance(given, Sharding):
        return given
    if not isinstance(given, jax.Device):
        raise TypeError(
            "sharding must be a jax.Device, a Sharding such as NamedSharding(mesh, P('data')), or "
            f"a dict of them by column, not {given!r}."
        )
    return SingleDeviceSharding(given)


def for_axes(sharding: Sharding, axes: int) -> Sharding:
    """One sharding serves arrays of all ranks, such as tokens and their labels."""
    if isinstance(sharding, NamedSharding) and len(sharding.spec) > axes:
        spec = jax.sharding.PartitionSpec(*sharding.spec[:axes])  # type: ignore[no-untyped-call]
        return NamedSharding(sharding.mesh, spec, memory_kind=sharding.memory_kind)
    return sharding


def share_of(sharding: Sharding) -> tuple[int, tuple[int, int]]:
    """Into how many parts this process's rows are split, and its rank among those that differ."""
    axes = max(len(getattr(sharding, "spec", ())), 1)
    starts = collections.defaultdict(set)
    indices: Mapping[Any, Any] = sharding.devices_indices_map((sharding.num_devices,) * axes)
    for device, index in indices.items():
        starts[device.process_index].add(index[0].start or 0)
    if (own := starts.get(jax.process_index())) is None:
        raise UsageError(
            f"sharding has no device of process {jax.process_index()}. Take them from "
            "jax.local_devices(), or make a mesh of all processes' devices."
        )
    shares = sorted({tuple(sorted(each)) for each in starts.values()})
    overlap = sum(map(len, shares)) > len(set().union(*shares))
    if overlap or len(set(map(len, shares))) > 1:
        raise UsageError(
            "sharding gives the processes unequal or overlapping parts of a batch. Arrange the "
            "mesh so that any two hold the same rows, or equally many different ones."
        )
    return len(own), (shares.index(tuple(sorted(own))), len(shares))


def spread_of(given: Iterable[Sharding | None]) -> Spread:
    shardings = [each for each in given if each is not None]
    if not shardings and not jax.distributed.is_initialized():
        return Spread()  # Asking JAX would start its back end, and forbid a later initialize().
    shares = [(each, *share_of(each)) for each in shardings]
    parts = math.lcm(*(parts for _, parts, _ in shares))
    process = jax.process_index(), jax.process_count()
    ranks = {rank for each, _, rank in shares if not each.is_fully_addressable}
    if len(ranks) > 1:
        raise UsageError(
            "the columns' shardings give this process different parts of a batch. Split the first "
            "axis of all over the same axes of the mesh."
        )
    if ranks:
        return Spread(parts, ranks.pop(), process, in_step=True, is_global=True)
    return Spread(parts, process if process[1] > 1 else None, process)
