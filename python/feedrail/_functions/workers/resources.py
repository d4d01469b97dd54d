"""Works out how many workers there are, and which cores and GPUs each one gets."""

import collections
import contextlib
import glob
import itertools
import math
import os
import shutil
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from ... import _core
from ..._errors import UsageError
from ..._plan.rank import local_rank
from .context import DEVICES, RuntimeEnv
from .fitting import check_num_gpus, fit_in, fit_on_gpus, sharers_of_a_gpu


class Needs(NamedTuple):
    """What each worker asks for."""

    num_cpus: float = 0  # 0 for an even share
    num_gpus: float = 0
    runtime: RuntimeEnv = RuntimeEnv()


def visible_gpus(runtime: RuntimeEnv | None = None) -> list[str]:
    """The GPUs as CUDA_VISIBLE_DEVICES names them. Starts no driver in this process."""
    listed = dict(runtime.env_vars if runtime else ()).get(DEVICES, os.environ.get(DEVICES))
    if listed is not None:
        names = (name.strip() for name in listed.split(","))
        # As for CUDA, the list ends at the first entry that is no device, such as -1.
        return list(itertools.takewhile(lambda n: n.isdigit() or n[:4] in ("GPU-", "MIG-"), names))
    count = len(glob.glob("/dev/nvidia[0-9]*"))
    if count == 0 and (tool := shutil.which("nvidia-smi")):  # WSL has no device files
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            lines = subprocess.run([tool, "-L"], capture_output=True, timeout=30).stdout
            count = sum(line.startswith(b"GPU ") for line in lines.splitlines())
    return [str(index) for index in range(count)]


def count_workers(name: str, needs: Needs, wanted: int, *, exact: bool) -> int:
    """How many of the `wanted` workers fit. Raises if none does, or with `exact` if not all do."""
    limits = []
    if needs.num_cpus:
        cores = _core.cores()
        room = fit_in(cores, needs.num_cpus)
        limits.append((room, f"num_cpus={needs.num_cpus:g}", _plural(cores, "CPU")))
    if needs.num_gpus:
        check_num_gpus(name, needs.num_gpus)
        gpus = len(visible_gpus(needs.runtime))
        room = fit_on_gpus(gpus, needs.num_gpus)
        limits.append((room, f"num_gpus={needs.num_gpus:g}", _plural(gpus, "GPU")))
    room, option, available = min(limits, default=(wanted, "", ""))
    if room < (wanted if exact else 1):
        raise UsageError(
            f"{name} asks for {_plural(wanted if exact else 1, 'worker')} with {option}, but this "
            f"process has {available}, so that can never be granted. Ask for less"
            + (f", or for at most {_plural(room, 'worker')}." if room else ".")
        )
    return min(room, wanted)


def thread_share(needs: Needs, workers: int) -> int:
    if needs.num_cpus:
        return max(1, int(needs.num_cpus))
    share = max(1, _core.cores() // workers)
    ceiling = os.environ.get("OMP_NUM_THREADS", "")
    return min(share, max(1, int(ceiling))) if ceiling.isdecimal() else share


def assign_gpus(
    needs: Needs, workers: int, in_use: Iterable[tuple[str, float]]
) -> list[tuple[str, ...]]:
    """Each worker's devices, the least used first. `in_use` is what other workers have."""
    if not needs.num_gpus:
        return [()] * workers
    gpus = visible_gpus(needs.runtime)
    first = (local_rank() or 0) % len(gpus)
    gpus = gpus[first:] + gpus[:first]  # so that the ranks do not all begin on one device
    load: dict[str, float] = collections.defaultdict(float)
    for gpu, fraction in in_use:
        load[gpu] += fraction
    places = dict.fromkeys(gpus, sharers_of_a_gpu(needs.num_gpus))
    assigned = []
    for _ in range(workers):
        ranked = sorted(gpus, key=lambda gpu: (places[gpu] <= 0, load[gpu]))
        assigned.append(tuple(ranked[: math.ceil(needs.num_gpus)]))
        for gpu in assigned[-1]:
            places[gpu] -= 1
            load[gpu] += min(needs.num_gpus, 1)
    return assigned


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
