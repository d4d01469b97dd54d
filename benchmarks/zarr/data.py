"""The array and the part of it that is read, the same in every process that asks."""

import numpy as np

SHAPE = (1216, 16, 128, 112)
CHUNKS = (38, 4, 64, 112)
SHARDS = (38, 16, 128, 112)
CHANNELS = 8  # [:, 0:8]
STEP = CHUNKS[0]
STEPS = SHAPE[0] // STEP
BATCH_SIZE = 38
EPOCH_MIB = SHAPE[0] * CHANNELS * SHAPE[2] * SHAPE[3] * 4 / 2**20
LAYOUTS = {"zstd": "zstd", "blosc": "Blosc", "sharded": "sharded zstd"}


def step(number: int) -> np.ndarray:
    """The rows of one step of the chunk grid: waves, plus noise."""
    t, c, y, x = np.ogrid[number * STEP : (number + 1) * STEP, : SHAPE[1], : SHAPE[2], : SHAPE[3]]
    smooth = (np.sin(x / 9 + t / 20 + c) * np.cos(y / 13 - t / 31)).astype(np.float32)
    return smooth + 0.01 * np.random.default_rng(number).standard_normal(smooth.shape, np.float32)
