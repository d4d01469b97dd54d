"""The rows of each TFRecord shape, the same in every process that asks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

BATCH_SIZE = 256


class Feature(NamedTuple):
    """Integers lie within ±`size`; byte strings are within a fifth of `size` long."""

    dtype: str
    shape: tuple[int, ...] = ()
    size: int = 0

    def draw(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        if self.dtype == "int64":
            return rng.integers(-self.size, self.size, (rows, *self.shape))
        if self.dtype == "float32":
            return rng.standard_normal((rows, *self.shape), np.float32)
        lengths = rng.integers(self.size * 4 // 5, self.size * 6 // 5, rows, endpoint=True)
        data, ends = rng.bytes(lengths.sum()), lengths.cumsum().tolist()
        return np.array([data[a:b] for a, b in zip([0, *ends[:-1]], ends, strict=True)], object)


class Shape(NamedTuple):
    features: dict[str, Feature]
    rows_per_file: int
    files: int = 20
    compression: str = ""  # as TensorFlow names it

    def rows(self, file: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(file)
        return {name: each.draw(rng, self.rows_per_file) for name, each in self.features.items()}

    def path(self, folder: str | Path, file: int) -> str:
        return f"{folder}/{file:02}.tfrecords" + (".gz" if self.compression else "")


_INTEGERS = {"values": Feature("int64", (1000,), 2**32)}
_SCALARS = (
    {f"count_{i:02}": Feature("int64", size=1000) for i in range(40)}
    | {f"score_{i:02}": Feature("float32") for i in range(50)}
    | {f"category_{i:02}": Feature("bytes", size=10) for i in range(10)}
)
_IMAGES = {"image": Feature("bytes", size=100_000), "label": Feature("int64", size=1000)}

SHAPES = {
    "integers": Shape(_INTEGERS, 5000),
    "scalars": Shape(_SCALARS, 5000),
    "floats": Shape({"values": Feature("float32", (1000,))}, 5000),
    "bytes": Shape(_IMAGES, 250),
    "gzip": Shape(_INTEGERS, 1000, compression="GZIP"),
}
