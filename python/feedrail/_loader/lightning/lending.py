"""Sends batches from the ranks that have more to those that have run out."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle

from ..._conversion.leaves import map_leaves
from ..._plan.rank import running_distributed

Exchange = Callable[[Callable[[], bool]], list[bool]]


class Lending:
    """`ranks` has each process's data-parallel rank. All processes make their calls together."""

    def __init__(self, rank: int, ranks: list[int]) -> None:
        self._rank = rank
        self._ranks = ranks

    def even(
        self, have: Sequence[bool], own: list[Any], batches: Iterator[Any], exchange: Exchange
    ) -> list[Any]:
        """This rank's batch for a step, if any is left for it. `have` tells who has read one."""
        idle = [rank for rank, has in enumerate(have) if not has]
        busy = [rank for rank, has in enumerate(have) if has]
        asked: list[int] = []
        spare: list[bytes] = []

        def read() -> bool:
            spare.clear()
            for batch in batches if self._rank in asked else ():
                spare.append(_packed(batch))
                return True
            return False

        while idle and busy:
            asked[:] = busy[: len(idle)]
            has_more = exchange(read)
            busy = [rank for rank in busy if has_more[rank] or rank not in asked]
            for lender in (rank for rank in asked if has_more[rank]):
                borrower = idle.pop(0)
                if self._rank == lender:
                    self._send(spare[0], borrower)
                elif self._rank == borrower:
                    own = [self._receive(lender)]
        return own

    def _send(self, packed: bytes, borrower: int) -> None:
        distributed = running_distributed()
        if distributed.get_rank() == self._ranks.index(self._rank):
            for process, rank in enumerate(self._ranks):
                if rank == borrower:
                    distributed.send_object_list([packed], process)

    def _receive(self, lender: int) -> Any:
        box = [b""]
        running_distributed().recv_object_list(box, self._ranks.index(lender))
        return pickle.loads(box[0])


def _packed(batch: Any) -> bytes:
    """A pickled tensor keeps its GPU, and all the memory of which it is a view."""
    tensor = sys.modules["torch"].Tensor
    packed: bytes = cloudpickle.dumps(
        map_leaves(batch, tensor, lambda each: each.to("cpu", copy=True))
    )
    return packed
