"""Sends batches from the ranks that have more to those that have run out."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._plan.rank import running_distributed
from ..sending import packed, receive, send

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
                spare.append(packed(batch))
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
                    own = [receive(self._ranks.index(lender))]
        return own

    def _send(self, message: bytes, borrower: int) -> None:
        if running_distributed().get_rank() == self._ranks.index(self._rank):
            send(message, (each for each, rank in enumerate(self._ranks) if rank == borrower))
