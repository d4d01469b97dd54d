"""These tests run on simulated GPUs, and under `make test-gpu` on real ones."""

import importlib

import pytest
import torch

from gpu.real import RealGpus, problem
from gpu.simulated import SimulatedGpus


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="use this machine's GPUs, or fail")


@pytest.fixture(scope="session")
def is_real(request):
    wanted = request.config.getoption("--real-gpu", False)
    if wanted and (found := problem()):
        pytest.exit(f"The GPU tests cannot run: {found}.", 1)
    return wanted


@pytest.fixture
def gpus(is_real, monkeypatch):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if is_real:
        yield RealGpus()
        monkeypatch.undo()  # A test may have hidden the GPUs.
        torch.cuda.synchronize()
        torch.cuda.set_device(0)
    else:
        importlib.import_module("torch._dynamo")  # It keeps what it finds in torch.cuda.
        with SimulatedGpus().installed() as simulated:
            yield simulated
            monkeypatch.undo()  # Later, it would put parts of the simulation back.


@pytest.fixture
def other_gpu(gpus):
    """The index of a GPU that is not the first."""
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return torch.cuda.device_count() - 1
