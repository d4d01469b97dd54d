"""This machine's GPUs, as the tests use them. As a program, it says whether they can."""

import sys

import torch


class RealGpus:
    is_real = True

    def wrote(self, tensor):
        """Says that the current stream has just allocated and filled `tensor`."""
        return tensor

    def read_late(self, tensor):
        """A copy, which the current stream makes long after the CPU has moved on."""
        torch.cuda._sleep(20_000_000)
        return tensor.clone()

    def holds(self, tensor, index=None):
        return tensor.is_cuda and index in (None, tensor.device.index)

    def has_raced(self):
        """Here a race shows in the values alone."""
        return False


def problem():
    import xgboost

    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no GPU that it can use"
    if not xgboost.build_info()["USE_CUDA"]:
        return "XGBoost was built without CUDA; replace xgboost-cpu by xgboost"
    return None


if __name__ == "__main__":
    import feedrail

    if found := problem():
        sys.exit(f"The GPU tests cannot run with {sys.executable}: {found}.")
    print(f"Testing {feedrail.__file__} with torch {torch.__version__}.")
