"""The rows, the same in every process that asks."""

import numpy as np

ROWS = 262_144
WIDTH = 1024  # of float32, so 4 KiB a row
BATCH_SIZE = 256
PART_ROWS = 8192


def parts():
    for number in range(ROWS // PART_ROWS):
        yield np.random.default_rng(number).random((PART_ROWS, WIDTH), np.float32)
