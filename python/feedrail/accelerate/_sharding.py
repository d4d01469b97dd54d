"""Shards a loader once, for the processes of an accelerator."""

import dataclasses
from typing import Any

from .._errors import UsageError
from .._loader import Loader
from .._plan.rank import rank_for
from .._torch.iterable import TorchDataset
from ._lockstep import Lockstep
from ._peers import Peers


def loader_in(given: Any) -> Loader | None:
    if isinstance(given, TorchDataset):
        return given._local()
    return given if isinstance(given, Loader) else None


def lockstep_of(
    accelerator: Any, given: Loader, *, keeps_remainder: bool = False, has_one_reader: bool = False
) -> Lockstep:
    """Runs a copy of `given`, which is sharded unless it was.

    Args:
        keeps_remainder: Also shards that were given hold each row once.
        has_one_reader: The first rank reads all of an unsharded dataset, and deals it in order.
    """
    dataset: Any = given._dataset
    batching, is_sharded = given._batching, dataset._plan.is_sharded
    if not is_sharded:
        shares = dataset.shard(remainder="keep")
    else:
        shares = dataset._with_arguments("shard", remainder="keep") if keeps_remainder else dataset
    alone = (0, 1) if accelerator.num_processes == 1 else None
    rank = rank_for(shares._plan, alone)
    peers = Peers(rank[0], accelerator.num_processes)

    if accelerator.split_batches and batching.batch_size and not is_sharded:
        if batching.batch_size % peers.world_size:
            raise UsageError(
                f"with split_batches=True, the {peers.world_size} ranks must divide the batch "
                f"size, which is {batching.batch_size}."
            )
        batching = dataclasses.replace(batching, batch_size=batching.batch_size // peers.world_size)
    has_one_reader = not is_sharded and (has_one_reader or dataset._plan.limits_uncounted_rows)
    loader = Loader._of(
        dataset if has_one_reader else shares, batching, given._delivery, given._dataset_stats
    )
    loader._trainer_rank = rank
    return Lockstep(loader, peers, has_one_reader=has_one_reader)
