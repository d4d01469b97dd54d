"""Batches as PyTorch tensors. Importing this package does not import PyTorch."""

from types import ModuleType


def require_torch(feature: str) -> ModuleType:
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"{feature} needs PyTorch: pip install torch.") from error
    return torch
