"""Feedrail and Ray Train's XGBoostTrainer on one local cluster, which starts on import."""

import json
import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
import ray.train
import xgboost
from ray.train.xgboost import RayTrainReportCallback, XGBoostTrainer

import feedrail as fr
from benchmarks.parquet.data import FEATURES
from benchmarks.xgboost.data import PARAMS, ROUNDS
from feedrail import xgboost as frx

CORES = len(os.sched_getaffinity(0))

# Ray Train's workers reserve CPUs while they wait for Ray Data, which needs as many again to read.
ray.init(
    address="local",
    num_cpus=2 * CORES,
    include_dashboard=False,
    log_to_driver=False,
    logging_level=logging.ERROR,
)
ray.data.DataContext.get_current().enable_progress_bars = False


def warm_up(folder):
    """Fills the page cache, and starts Ray Data's own actors and its task workers."""
    ray.data.read_parquet(folder).materialize()


def settle():
    """Waits until the last run's actors have gone."""
    while ray.available_resources().get("CPU", 0) < 2 * CORES:
        time.sleep(0.1)
    time.sleep(1)


def feedrail(folder, model, workers):
    result = frx.train(
        PARAMS,
        fr.read_parquet(folder).with_options(backend="ray"),
        label_column="label",
        num_boost_round=ROUNDS,
        num_workers=workers,
        cpus_per_worker=CORES // workers,
    )
    return _save(result.booster, model)


def ray_train(folder, model, workers, ray_data):
    files = sorted(map(str, Path(folder).glob("*.parquet")))
    threads = CORES // workers

    def train_loop():
        if ray_data:
            shard = ray.train.get_dataset_shard("train")
            table = pa.concat_tables(shard.iter_batches(batch_size=None, batch_format="pyarrow"))
        else:
            table = pq.read_table(files[ray.train.get_context().get_world_rank() :: workers])
        features = np.stack([table[name].to_numpy() for name in FEATURES], axis=1)
        matrix = xgboost.QuantileDMatrix(
            features, table["label"].to_numpy(), feature_names=FEATURES, nthread=threads
        )
        # It reports one checkpoint, at the end, which is how the model gets back.
        callbacks = [RayTrainReportCallback()]
        xgboost.train(PARAMS | {"nthread": threads}, matrix, ROUNDS, callbacks=callbacks)

    with tempfile.TemporaryDirectory() as storage:
        result = XGBoostTrainer(
            train_loop,
            datasets={"train": ray.data.read_parquet(files)} if ray_data else None,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, resources_per_worker={"CPU": threads}
            ),
            run_config=ray.train.RunConfig(storage_path=storage),
        ).fit()
        return _save(RayTrainReportCallback.get_model(result.checkpoint), model)


def _save(booster, model):
    """Returns the rows that it was trained on, to a thousand, from the first tree's Hessian."""
    booster.save_model(model)
    learner = json.loads(Path(model).read_text())["learner"]
    (p,) = json.loads(learner["learner_model_param"]["base_score"])
    hessian = learner["gradient_booster"]["model"]["trees"][0]["sum_hessian"][0]
    return round(hessian / (p * (1 - p)), -3)
