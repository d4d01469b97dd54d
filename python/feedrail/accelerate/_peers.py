"""Small messages and whole batches between the processes of a job."""

import datetime
import weakref
from typing import Any

import torch.distributed as dist

from .._errors import UsageError
from .._loader import sending
from .._plan.rank import running_distributed

# The others may wait for as long as the main process takes to evaluate or to write a model.
_WAIT_FOR_MAIN = datetime.timedelta(hours=24)
_WAIT_FOR_OTHERS = datetime.timedelta(minutes=5)

_GROUPS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _group_on_cpus() -> Any:
    """Through NCCL, each message would wait for all the work that the GPU has queued."""
    world = dist.group.WORLD
    if world not in _GROUPS:
        _GROUPS[world] = dist.new_group(backend="gloo", timeout=_WAIT_FOR_MAIN)
    return _GROUPS[world]


class Peers:
    """Processes of one rank, as in a tensor-parallel group, get the same batches.

    All processes make their calls together, this constructor too.
    """

    def __init__(self, rank: int, processes: int) -> None:
        if processes > 1 and running_distributed() is None:
            raise UsageError(
                "Feedrail keeps processes in step through torch.distributed, which this job does "
                "not use. Iterate over ds.shard(rank, world_size).iter_torch_batches() instead."
            )
        self.rank = rank
        self.group = _group_on_cpus() if processes > 1 else None
        self._process = 0 if self.group is None else dist.get_rank()
        ranks = self._of_processes(rank)
        self._members = {r: [p for p, of in enumerate(ranks) if of == r] for r in sorted({*ranks})}
        self.world_size = len(self._members)
        self.has_replicas = self.world_size < processes
        self.speaks_for_rank = self._members[rank][0] == self._process

    def _of_processes(self, value: Any) -> list[Any]:
        if self.group is None:
            return [value]
        values = [None] * dist.get_world_size()
        dist.all_gather_object(values, value, group=self.group)
        return values

    def exchange(self, value: Any) -> dict[int, Any]:
        """The value of each rank, in order."""
        values = self._of_processes(value)
        return {rank: values[members[0]] for rank, members in self._members.items()}

    def of_replicas(self, value: Any) -> list[Any]:
        """The values of this rank's processes."""
        values = self._of_processes(value)
        return [values[process] for process in self._members[self.rank]]

    def send(self, value: Any, rank: int) -> None:
        """To be met by `receive` on that rank."""
        if self.speaks_for_rank:
            sending.send(sending.packed(value), self._members[rank], self.group)

    def receive(self, rank: int) -> Any:
        return sending.receive(self._members[rank][0], self.group)

    def meet_to_save(self) -> None:
        """Raises rather than hang where the main process saves alone."""
        try:
            dist.monitored_barrier(self.group, _WAIT_FOR_OTHERS)
        except RuntimeError as error:
            raise UsageError(
                "saving this loader in mid-epoch needs every process, and not all came. Call "
                "save_state on all of them, not only on the main one."
            ) from error
