"""The state of a user's callable object: whether it has one, and saving and restoring it.

The object may live in a worker. So a request for its state travels as a batch of one row does.
"""

import base64
import functools
import inspect
import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import UsageError
from .digests import digest

# The one column of a request. It holds the state to restore, or null to ask for the present one.
STATE_COLUMN = "feedrail.instance_state"


def owner_of(fn: Any) -> Any:
    """The class or object whose code `fn` is."""
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn.__self__ if inspect.ismethod(fn) else fn


def has_method(fn: Any, name: str) -> bool:
    return callable(getattr(owner_of(fn), name, None))


def keeps_state(fn: Any) -> bool:
    """Whether it says that it carries something from call to call, by having a `state_dict`.

    Every torch module has one, for its weights, so a module says so only by one of its own.
    """
    owner = owner_of(fn)
    kind = owner if isinstance(owner, type) else type(owner)
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    if module is None or not issubclass(kind, module):
        return has_method(fn, "state_dict")
    names = ("state_dict", "get_extra_state")
    return any(getattr(kind, name) is not getattr(module, name) for name in names)


def digest_of_buffers(fn: Any) -> str | None:
    """Of a torch module's stored buffers, other than the statistics that training gathers."""
    nn, owner = sys.modules.get("torch.nn"), owner_of(fn)
    if nn is None or not isinstance(owner, nn.Module):
        return None
    return digest(
        [
            buffer
            for module in owner.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set
            and not hasattr(module, "track_running_stats")
        ]
    )


def is_request(batch: pa.RecordBatch) -> bool:
    return bool(batch.schema.names == [STATE_COLUMN])


def answer(request: pa.RecordBatch, fn: Any) -> pa.RecordBatch:
    owner, text = owner_of(fn), request[0][0].as_py()
    if text is None:
        text = json.dumps(_encode(owner.state_dict(), type(owner).__name__))
    else:
        owner.load_state_dict(json.loads(text, object_hook=_decode))
    return pa.record_batch({STATE_COLUMN: pa.array([text], pa.large_string())})


def _encode(value: Any, owner: str) -> Any:
    """JSON data in which each object is `{kind: content}`. Loading a pickle could run any code."""
    encode = functools.partial(_encode, owner=owner)
    torch = sys.modules.get("torch")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcmMSU":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: [value.dtype.str, value.shape, encode(value.tobytes())]}
    if torch is not None and isinstance(value, torch.Tensor):
        data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return {"tensor": [str(value.dtype).removeprefix("torch."), value.shape, encode(data)]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, list):
        return list(map(encode, value))
    if isinstance(value, tuple | set):
        return {"tuple" if isinstance(value, tuple) else "set": list(map(encode, value))}
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    raise UsageError(
        f"{owner}.state_dict() holds a {type(value).__name__}, which a loader state cannot. Return "
        "numbers, text, bytes, arrays and tensors, in dicts, lists, tuples and sets."
    )


def _decode(tagged: dict[str, Any]) -> Any:
    ((kind, content),) = tagged.items()
    if kind == "bytes":
        return base64.b64decode(content)
    if kind in ("array", "scalar"):
        dtype, shape, data = content
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        return array if kind == "array" else array[()]
    if kind == "tensor":
        import torch

        dtype, shape, data = content
        tensor = torch.empty(shape, dtype=getattr(torch, dtype))
        tensor.reshape(-1).view(torch.uint8).copy_(torch.from_numpy(data))
        return tensor
    return {"tuple": tuple, "set": set, "dict": dict}[kind](content)
