"""Gives torch's random functions a generator on one thread, and leaves the global one alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

_DRAWING = {
    *(torch.bernoulli, torch.multinomial, torch.normal, torch.poisson),
    *(torch.rand, torch.randint, torch.randn, torch.randperm),
    *(torch.Tensor.bernoulli, torch.Tensor.bernoulli_, torch.Tensor.exponential_),
    *(torch.Tensor.geometric_, torch.Tensor.multinomial, torch.Tensor.normal_),
    *(torch.Tensor.random_, torch.Tensor.uniform_),
    # Older versions take no generator for these.
    *(
        function
        for function in (torch.rand_like, torch.randint_like, torch.randn_like)
        if "generator" in (function.__doc__ or "")
    ),
}


class TorchDraws(TorchFunctionMode):
    """While entered, draws on the CPU that name no generator come from this one's."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __enter__(self) -> Self:
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords = dict(kwargs or {})
        if func in _DRAWING and keywords.get("generator") is None and _is_on_cpu(args, keywords):
            keywords["generator"] = self.generator
        return func(*args, **keywords)


def _is_on_cpu(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    if keywords.get("device") is not None:
        return torch.device(keywords["device"]).type == "cpu"
    tensors = [each for each in (*arguments, *keywords.values()) if isinstance(each, torch.Tensor)]
    return (tensors[0].device if tensors else torch.get_default_device()).type == "cpu"
