"""The rows and the settings of the training, the same in every process that asks."""

import numpy as np

from benchmarks.parquet.data import FEATURES, random_columns

PARAMS = {"objective": "binary:logistic", "tree_method": "hist"}
ROUNDS = 10


def learnable_columns(rows: int, seed: int = 0) -> dict[str, np.ndarray]:
    """The features of `parquet`, with a label that trees can learn but not exactly."""
    columns = random_columns(rows, seed)
    x = [columns[name] for name in FEATURES]
    score = x[0] - x[1] * x[2] + np.abs(x[3]) - 0.8 + 0.3 * sum(x[4:12])
    noise = np.random.default_rng([seed, 1]).logistic(0, 0.5, rows)
    return columns | {"label": (score + noise > 0).astype(np.int64)}
