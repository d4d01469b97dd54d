"""Divides a cluster's CPUs among workers, none of which can span two nodes."""

import math
from collections.abc import Iterable, Mapping

from ..._functions.workers.fitting import fit_in


def even_share(nodes: Iterable[Mapping[str, float]], workers: int, gpus: float = 0) -> float:
    """The most CPUs that each worker can have, beside `gpus` each. 0 if they do not all fit.

    Above 1 it is whole, since more would give no worker another thread.
    """
    shares: list[float] = []
    for node in nodes:
        most = min(workers, fit_in(node.get("GPU", 0), gpus)) if gpus else workers
        shares += (node.get("CPU", 0) / sharers for sharers in range(1, most + 1))
    if len(shares) < workers:
        return 0
    share = sorted(shares)[-workers]
    return math.floor(share) if share >= 1 else math.floor(share * 1000) / 1000
