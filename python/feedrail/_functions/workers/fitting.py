"""How many workers fit on one machine's cores and GPUs, here or on a node of a cluster."""

import math

from ..._errors import UsageError

ROUNDING = 1e-6  # so that three workers of 1/3 fit in one


def fit_in(amount: float, each: float) -> int:
    return int(amount / each + ROUNDING)


def fit_on_gpus(gpus: int, num_gpus: float) -> int:
    """A fraction never spans two devices."""
    return gpus * sharers_of_a_gpu(num_gpus) // math.ceil(num_gpus)


def sharers_of_a_gpu(num_gpus: float) -> int:
    return max(1, fit_in(1, num_gpus))


def check_num_gpus(name: str, num_gpus: float) -> None:
    if num_gpus > 1 and num_gpus % 1:
        raise UsageError(f"{name}: num_gpus above 1 must be whole, not {num_gpus:g}.")
