"""What cannot work on a GPU is refused before any row is read. tests/gpu/ trains on them."""

import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx
from support.pretended_gpus import pretending

CUDA = {"device": "cuda"}


def train(params, backend="local", **options):
    def never(shard):
        raise AssertionError("the data was read")

    ds = fr.from_generator(never, 2).with_options(backend=backend)
    frx.train(params, ds, label_column="label", **options)


@pytest.mark.parametrize(
    ("visible", "params", "options", "message"),
    [
        ("", CUDA, {}, "needs 1 GPU, but this process sees 0"),
        ("4,5", {"device": "gpu"}, {"num_workers": 3}, "needs 3 GPUs, but this process sees 2"),
        ("4,5", {"device": "cuda:2"}, {}, "needs 3 GPUs, but this process sees 2"),
        ("4,5", {"device": "cuda:0"}, {"num_workers": 2}, "each worker gets its own"),
        ("4,5", {"device": "cuda:1"}, {"backend": "ray"}, "each worker gets its own"),
        ("4,5", CUDA, {"external_memory": True}, "external_memory=True cannot"),
        ("4,5", CUDA, {"external_memory": True, "backend": "ray"}, "external_memory=True cannot"),
        ("4,5", {"tree_method": "gpu_hist"}, {}, "Use device='cuda'"),
        ("4,5", {"gpu_id": 0}, {}, "Use device='cuda'"),
        ("4,5", {"device": "cuda0"}, {}, "device must be"),
    ],
)
def test_a_request_that_cannot_work_is_refused(monkeypatch, visible, params, options, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(fr.UsageError, match=message):
        train(params, **options)


@pytest.mark.skipif(xgboost.build_info()["USE_CUDA"], reason="needs an XGBoost without CUDA")
def test_a_gpu_that_xgboost_cannot_use_is_noticed_first(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    for workers in (1, 2):
        with pytest.raises(fr.UsageError, match="without CUDA. Replace xgboost-cpu"):
            train(CUDA, num_workers=workers)
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": True})
    with pytest.raises(fr.UsageError, match="can use no GPU"):
        train(CUDA)


@pytest.mark.filterwarnings("ignore:.*GPU")
def test_a_matrix_for_a_gpu_never_goes_to_disk(monkeypatch, frame, params):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    pretending(monkeypatch)
    monkeypatch.setattr(xgboost, "ExtMemQuantileDMatrix", lambda *_, **__: 1 / 0)
    ds = fr.from_pandas(frame).with_options(memory_limit=100_000)
    with pytest.raises(ZeroDivisionError):
        frx.train(params, ds, label_column="label")
    assert frx.train(params | CUDA, ds, label_column="label").booster.num_boosted_rounds() == 10
