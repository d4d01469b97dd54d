"""XGBoost on GPUs. Without real ones they are names in CUDA_VISIBLE_DEVICES, and the CPU trains."""

import json
import os

import numpy as np
import pytest
import xgboost

import feedrail as fr
from feedrail import xgboost as frx
from feedrail._functions.workers.resources import visible_gpus
from support.pretended_gpus import pretending

PARAMS = {"objective": "binary:logistic", "max_depth": 4, "nthread": 1}


@pytest.mark.filterwarnings("ignore:.*GPU")
@pytest.mark.parametrize("workers", [1, 2])
def test_each_worker_trains_on_a_gpu_of_its_own(is_real, workers, tmp_path, monkeypatch):
    callbacks = []
    if not is_real:
        callbacks.append(pretending(monkeypatch))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    if len(visible_gpus()) < workers:
        pytest.skip("needs two GPUs")

    class Witness(xgboost.callback.TrainingCallback):
        def after_training(self, model):
            device = json.loads(model.save_config())["learner"]["generic_param"]["device"]
            seen = [device, os.environ.get("CUDA_VISIBLE_DEVICES")]
            (tmp_path / str(os.getpid())).write_text(json.dumps(seen))
            return model

    rng = np.random.default_rng(0)
    x, kinds = rng.standard_normal((4000, 3), np.float32), rng.integers(3, size=4000)
    label = (x[:, 0] - x[:, 1] ** 2 + kinds + rng.logistic(0, 0.3, 4000) > 0).astype(np.int64)
    x[::9, 2] = np.nan
    ds = fr.from_numpy({"x": x, "kind": np.array(["a", "b", "c"], object)[kinds], "label": label})
    options = {"label_column": "label", "verbose_eval": False, "sketch_rows": 2000}
    options["evals"] = {"some": ds.limit(1000)}
    on_cpu = frx.train(PARAMS, ds, **options)
    try:
        result = frx.train(
            PARAMS | {"device": "cuda"},
            ds.with_options(memory_limit=100_000),  # On the CPU, the matrix would go to disk.
            num_workers=workers,
            callbacks=[*callbacks, Witness()],
            **options,
        )
    finally:
        fr.shutdown()

    devices, visible = zip(*(json.loads(f.read_text()) for f in tmp_path.iterdir()), strict=True)
    assert len(devices) == workers and (not is_real or set(devices) == {"cuda:0"})
    assert workers == 1 or set(visible) == set(visible_gpus()[:2])
    loss = result.metrics["some"]["logloss"][-1]
    assert loss == pytest.approx(on_cpu.metrics["some"]["logloss"][-1], rel=0.05)
    p = frx.predict(result.booster, ds).take_batch(1000)["predictions"]
    assert -np.log(np.where(label[:1000], p, 1 - p)).mean() == pytest.approx(loss, rel=1e-3)
