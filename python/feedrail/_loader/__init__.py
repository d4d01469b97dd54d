"""`Loader`, which gives a plan's rows to a training loop."""

from .delivery import Delivery
from .loader import Batching, Loader, epoch_of

__all__ = ["Batching", "Delivery", "Loader", "epoch_of"]
