"""By hand: two threads take each batch's rows from a NumPy memmap, a few batches ahead."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness.checksum import digest
from benchmarks.harness.consume import consume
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
    waiting = collections.deque()
    with ThreadPoolExecutor(THREADS) as pool:
        for numbers in np.random.default_rng().permutation(ROWS).reshape(-1, BATCH_SIZE):
            waiting.append(pool.submit(rows.take, numbers, axis=0))
            if len(waiting) > AHEAD:
                yield {"data": waiting.popleft().result()}
        yield from ({"data": each.result()} for each in waiting)


def read(folder, verify=False):
    return consume(_batches(folder), verify)
