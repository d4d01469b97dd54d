"""XGBoost on its own: fed by pandas, or file by file through a `DataIter`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import xgboost

from benchmarks.parquet.data import FEATURES, ROWS_PER_FILE
from benchmarks.xgboost.data import PARAMS, ROUNDS, learnable_columns


class _Files(xgboost.DataIter):
    def __init__(self, folder):
        super().__init__()
        self._files = sorted(Path(folder).glob("*.parquet"))
        self.reset()

    def reset(self):
        self._left = iter(self._files)

    def next(self, input_data):
        if file := next(self._left, None):
            table = pq.read_table(file)
            input_data(data=table.select(FEATURES), label=table["label"].to_numpy())
        return file is not None


def ready():
    """Answers once the imports are done."""


def train(folder, model, iterate=False):
    if iterate:
        matrix = xgboost.QuantileDMatrix(_Files(folder))
    else:
        frame = pd.read_parquet(folder)
        labels = frame.pop("label")
        matrix = xgboost.QuantileDMatrix(frame, labels)
        del frame
    xgboost.train(PARAMS, matrix, ROUNDS).save_model(model)


def predict(folder, model, reader):
    read = pd.read_parquet if reader == "pandas" else pq.read_table
    predictions = xgboost.Booster(model_file=model).inplace_predict(read(folder, columns=FEATURES))
    return float(predictions.sum(dtype="float64"))


def held_out_loss(model):
    frame = pd.DataFrame(learnable_columns(ROWS_PER_FILE, seed=10**6))
    labels = frame.pop("label").to_numpy()
    p = xgboost.Booster(model_file=model).inplace_predict(frame).astype(np.float64)
    return float(-np.log(np.where(labels == 1, p, 1 - p)).mean())
