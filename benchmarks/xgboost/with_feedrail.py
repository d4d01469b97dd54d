"""Feedrail training and predicting, with its defaults."""

import feedrail as fr
from benchmarks.xgboost.data import PARAMS, ROUNDS
from feedrail import xgboost as frx


def ready():
    """Answers once the imports are done."""


def train(folder, model):
    result = frx.train(
        PARAMS, fr.read_parquet(folder), label_column="label", num_boost_round=ROUNDS
    )
    result.booster.save_model(model)


def predict(folder, model):
    batches = frx.predict(model, fr.read_parquet(folder)).iter_batches(batch_size=None)
    return sum(float(batch["predictions"].sum(dtype="float64")) for batch in batches)


def write_predictions(folder, model, output):
    frx.predict(model, fr.read_parquet(folder)).write_parquet(output)
    return fr.read_parquet(output).count()
