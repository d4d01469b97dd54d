"""Sends a batch to processes that have run out, through torch.distributed."""

import pickle
import sys
from collections.abc import Iterable
from typing import Any

import cloudpickle

from .._conversion.leaves import map_leaves
from .._plan.rank import running_distributed


def packed(batch: Any) -> bytes:
    """A pickled tensor keeps its GPU, and all the memory of which it is a view."""
    tensor = sys.modules["torch"].Tensor
    message: bytes = cloudpickle.dumps(
        map_leaves(batch, tensor, lambda each: each.to("cpu", copy=True))
    )
    return message


def send(message: bytes, processes: Iterable[int], group: Any = None) -> None:
    for process in processes:
        running_distributed().send_object_list([message], process, group=group)


def receive(process: int, group: Any = None) -> Any:
    box = [b""]
    running_distributed().recv_object_list(box, process, group=group)
    return pickle.loads(box[0])
