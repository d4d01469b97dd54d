"""What training on GPUs needs, checked before any data is read."""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from feedrail._errors import UsageError
from feedrail._functions.workers.resources import visible_gpus

_GPU = re.compile(r"(?:cuda|gpu)(?::(\d+))?")
_OTHER = re.compile(r"cpu|sycl.*")


def _device(params: Mapping[str, Any]) -> str:
    return str(params.get("device") or "cpu")


def is_on_gpu(params: Mapping[str, Any]) -> bool:
    return _GPU.fullmatch(_device(params)) is not None


def check_request(params: Mapping[str, Any], workers: int, on_ray: bool, external: object) -> None:
    """In the user's process, where it starts no driver."""
    if params.get("tree_method") == "gpu_hist" or params.get("gpu_id") is not None:
        raise UsageError("XGBoost no longer has gpu_hist or gpu_id. Use device='cuda'.")
    device = _device(params)
    if (match := _GPU.fullmatch(device)) is None:
        if not _OTHER.fullmatch(device):
            raise UsageError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}.")
        return
    if external and external != "auto":
        raise UsageError(
            f"external_memory=True cannot train with device={device!r}: XGBoost uses pages that "
            "were made from host memory only on the CPU. Leave one of the two out, and add "
            "workers if the matrix does not fit one GPU."
        )
    index = int(match[1] or 0)
    if (workers > 1 and match[1] and not on_ray) or (on_ray and index):
        raise UsageError(
            f"device={device!r} names one GPU, but each worker gets its own. Use device='cuda', "
            "and CUDA_VISIBLE_DEVICES to choose among a machine's."
        )
    if not on_ray and (count := len(visible_gpus())) < (needed := max(workers, index + 1)):
        remedy = "Ask for fewer, or use" if count else "Use"
        raise UsageError(
            f"device={device!r} with num_workers={workers} needs {needed} "
            f"GPU{'s' * (needed > 1)}, but this process sees {count}. {remedy} device='cpu'."
        )


def rehearse(params: Mapping[str, Any]) -> None:
    """In every trainer: one round on two rows, which shows whether CUDA and NCCL work."""
    if not is_on_gpu(params):
        return
    if not xgboost.build_info()["USE_CUDA"]:
        raise UsageError(
            f"device is {_device(params)!r}, but this XGBoost was built without CUDA. Replace "
            "xgboost-cpu by xgboost, or use device='cpu'."
        )
    device = {"device": _device(params)}
    values = np.array([[0], [1]], np.float32)
    matrix = xgboost.QuantileDMatrix(values, values)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # XGBoost would go on with the CPU, and say so.
        config = json.loads(xgboost.Booster(device, [matrix]).save_config())
    if config["learner"]["generic_param"]["device"] == "cpu":
        raise UsageError(
            f"device is {_device(params)!r}, but XGBoost can use no GPU here. Check the driver "
            "with nvidia-smi, or use device='cpu'."
        )
    xgboost.train(device, matrix, 1)
