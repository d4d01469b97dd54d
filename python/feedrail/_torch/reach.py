"""Finds the tensors whose memory an object keeps alive, as the garbage collector sees it."""

import contextlib
import functools
import gc
import logging
import sys
import types
from typing import Any, NamedTuple

import numpy as np
import torch

# What leads further than this is no longer the batch, but a model or a dataset.
_MOST_REFERENCES = 100_000

_ATOMS = frozenset({str, bytes, int, float, bool, types.NoneType})
_SHARED = (type, types.ModuleType, types.CodeType, logging.Logger)
# The native types of these hide no tensors. Others may, by DLPack or in C++.
_OPEN_PACKAGES = sys.stdlib_module_names | {"numpy", "pandas", "pyarrow", "tokenizers", "torch"}
_CLOSED_TYPES = ("PyCapsule", "StorageBase")
_HEAP_TYPE, _NO_CONSTRUCTOR = 1 << 9, 1 << 7

_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    **dict.fromkeys(
        (torch.sparse_csr, torch.sparse_bsr), ("crow_indices", "col_indices", "values")
    ),
    **dict.fromkeys(
        (torch.sparse_csc, torch.sparse_bsc), ("ccol_indices", "row_indices", "values")
    ),
}


class Reach(NamedTuple):
    tensors: list[torch.Tensor]  # Plain and dense: of any other, the parts.
    is_complete: bool  # Whether nothing was met that might hold more.


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is one strided piece of memory, and all that there is to its values."""
    return tensor.layout == torch.strided and not (
        _dispatches(tensor) or tensor.is_nested or tensor.is_quantized
    )


def attributes_of(tensor: torch.Tensor) -> dict[str, Any]:
    """Those in its dict and in its slots."""
    attributes = dict(vars(tensor))
    for name in _slots_of(type(tensor)):
        with contextlib.suppress(AttributeError):
            attributes[name] = object.__getattribute__(tensor, name)
    return attributes


@functools.lru_cache(1024)
def _slots_of(kind: type) -> list[str]:
    members = (each for base in kind.__mro__ for each in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def reach(root: Any) -> Reach:
    tensors: list[torch.Tensor] = []
    is_complete, room = True, _MOST_REFERENCES
    seen = {id(root): root}
    queue = [root]
    for item in queue:
        kind: Any = type(item)  # isinstance would run the code of proxies.
        if issubclass(kind, _SHARED):
            continue
        if issubclass(kind, torch.Tensor):
            parts = _parts_of(item)
            tensors += parts or ()
            is_complete &= parts is not None
        else:
            is_complete &= _is_open(kind)
        referents = _referents_of(item)
        if (room := room - len(referents)) < 0:
            return Reach(tensors, False)
        for each in referents:
            if type(each) not in _ATOMS and id(each) not in seen:
                seen[id(each)] = each
                queue.append(each)
    return Reach(tensors, is_complete)


def _dispatches(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _parts_of(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """Apart from those in its attributes. None if they cannot be told."""
    if _dispatches(tensor):  # One that can be flattened, as jagged ones, has only its attributes.
        return [] if hasattr(tensor, "__tensor_flatten__") else None
    with torch._C.DisableTorchFunctionSubclass():
        if is_dense(tensor):
            return [tensor if type(tensor) is torch.Tensor else tensor.detach()]
        if tensor.is_nested:
            return [tensor.detach().values()]
        names = _SPARSE_PARTS.get(tensor.layout)
        return None if names is None else [getattr(tensor.detach(), name)() for name in names]


def _referents_of(item: Any) -> list[Any]:
    if issubclass(type(item), torch.Tensor):
        return list(attributes_of(item).values())
    if issubclass(type(item), np.ndarray) and item.dtype.hasobject:
        return [item.tolist(), *gc.get_referents(item)]
    if type(item) is types.FunctionType:  # Without its module's globals.
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
    return gc.get_referents(item)


@functools.lru_cache(1024)
def _is_open(kind: type) -> bool:
    """Whether its instances show the collector every tensor that they hold."""
    return all(
        str(base.__module__).partition(".")[0] in _OPEN_PACKAGES
        and base.__name__ not in _CLOSED_TYPES
        for base in filter(_is_native, kind.__mro__)
    )


def _is_native(kind: type) -> bool:
    made_in_c = isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)
    return made_in_c or not kind.__flags__ & _HEAP_TYPE or bool(kind.__flags__ & _NO_CONSTRUCTOR)
