"""By hand: two threads take each batch's rows from a NumPy memmap, a few batches ahead."""

import numpy as np

from benchmarks.harness.checksum import digest
from benchmarks.harness.consume import ahead, consume
from benchmarks.permutation.data import BATCH_SIZE, ROWS, WIDTH, parts

THREADS = 2
AHEAD = 8


def generate(folder):
    with open(f"{folder}/rows.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (ROWS, WIDTH)}
        np.lib.format.write_array_header_1_0(file, header)
        for part in parts():
            part.tofile(file)
    return digest({"data": part} for part in parts())


def _batches(folder):
    rows = np.asarray(np.load(f"{folder}/rows.npy", mmap_mode="r"))
    order = np.random.default_rng().permutation(ROWS).reshape(-1, BATCH_SIZE)
    return ahead(lambda numbers: {"data": rows.take(numbers, axis=0)}, order, THREADS, AHEAD)


def read(folder, verify=False):
    return consume(_batches(folder), verify)
