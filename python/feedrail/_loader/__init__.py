"""`Loader`, which gives a plan's rows to a training loop."""

from .loader import Batching, Delivery, Loader, epoch_of

__all__ = ["Batching", "Delivery", "Loader", "epoch_of"]
