"""The rows that each format stores for the tests."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from formats.conformance.formats import Format


class Shape(NamedTuple):
    counts: tuple[int, ...]  # of each file's rows
    width: int


LARGE = Shape((150, 1, 49), 32 << 10)  # The first file is more than one block.
SMALL = Shape((12, 12, 12), 600)


@dataclasses.dataclass(frozen=True)
class Stored:
    form: Format
    folder: Path
    all: list[int]

    def read(self, **options):
        return self.form.read(self.folder, **options)

    def batches(self, loader):
        return [self.form.numbers(table) for table in loader]

    def numbers(self, dataset, epoch=0):
        return [n for batch in self.batches(load(dataset, None, epoch)) for n in batch]


def load(dataset, batch_size, epoch=0):
    return dataset.iter_batches(batch_size=batch_size, batch_format="pyarrow", epoch=epoch)
