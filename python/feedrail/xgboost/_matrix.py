"""Builds XGBoost's quantised matrices from spooled rows."""

import contextlib
import dataclasses
import math
import os
import shutil
import signal
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import xgboost

from feedrail._arguments import integer
from feedrail._dataset import Dataset
from feedrail._errors import UsageError
from feedrail._printable import printable
from feedrail.xgboost import _engine
from feedrail.xgboost._collective import gather
from feedrail.xgboost._garbling import record_intact
from feedrail.xgboost._models import features_of
from feedrail.xgboost._roles import Roles
from feedrail.xgboost._rows import Rows

_USUAL_BINS = 256  # XGBoost's default
_BATCH_BYTES = 16 << 20
_PAGE_BYTES = 128 << 20  # in external memory each batch becomes a page, a quarter as large

Batches = Callable[[], Iterable[dict[str, Any]]]


@dataclasses.dataclass(frozen=True)
class Quantising:
    """How rows become a matrix."""

    sketch_rows: int | None
    external_memory: bool | Literal["auto"]
    max_bin: int | None
    nthread: int | None
    temp_dir: str | None  # None for the system's

    def __post_init__(self) -> None:
        if self.sketch_rows is not None:
            integer("sketch_rows", self.sketch_rows, 1)
        if self.external_memory not in (True, False, "auto"):
            raise UsageError(
                f"external_memory must be True, False or 'auto', not {self.external_memory!r}"
            )

    def resolved(self, sets: Sequence[Rows], room: int, outputs: int = 1) -> "Quantising":
        """Decides "auto": external memory if any trainer's matrices would not fit its `room`."""
        if self.external_memory != "auto":
            return self
        needed = sum(self._bytes_in_memory(rows, outputs) for rows in sets)
        return dataclasses.replace(self, external_memory=any(gather(needed > room)))

    def _bytes_in_memory(self, rows: Rows, outputs: int) -> int:
        """XGBoost keeps the bins by row and by column, beside gradients and predictions."""
        features = rows.features
        bins = max([self.max_bin or _USUAL_BINS, *map(len, features.categories.values())])
        by_column = 1 if bins <= 2**8 else 2 if bins <= 2**16 else 4
        by_row = 4 if rows.has_missing else by_column
        beside = 32 + 16 * max(outputs, rows.label_width)
        return rows.count * (len(features.names) * (by_row + by_column) + beside)

    def build(self, rows: Rows, ref: xgboost.DMatrix | None) -> xgboost.DMatrix:
        total = sum(rows.counts)
        if ref is None and self.sketch_rows is not None and self.sketch_rows < total:
            share = self.sketch_rows / total
            sample = [rows.sample(share, self.max_bin or _USUAL_BINS)]
            ref = self._construct(lambda: sample, None, None)
            sample.clear()
        if not self.external_memory:
            return self._construct(lambda: rows.replay(_BATCH_BYTES), ref, None)
        pages = tempfile.mkdtemp(prefix="feedrail-xgboost-", dir=self.temp_dir)
        try:
            matrix = self._construct(lambda: rows.replay(_PAGE_BYTES), ref, f"{pages}/cache")
        except BaseException:
            shutil.rmtree(pages, ignore_errors=True)
            raise
        weakref.finalize(matrix, _remove_pages, pages, os.getpid())
        return matrix

    def _construct(
        self, batches: Batches, ref: xgboost.DMatrix | None, cache: str | None
    ) -> xgboost.DMatrix:
        kind = xgboost.ExtMemQuantileDMatrix if cache else xgboost.QuantileDMatrix
        with _deferred_interrupt() as interrupted:
            matrix: xgboost.DMatrix = kind(
                _Replay(batches, cache, interrupted),
                ref=ref,
                max_bin=self.max_bin,
                nthread=self.nthread,
                enable_categorical=True,
            )
        return matrix


def temp_folder(temp_dir: str | os.PathLike[str] | None) -> str:
    """The folder for temporary files on the machine that calls it."""
    folder = os.fspath(temp_dir or tempfile.gettempdir())
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"{printable(folder)}: temp_dir is not a folder")
    return folder


def _remove_pages(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Raised inside XGBoost's callback, Ctrl-C would be swallowed and pass for the data's end."""
    interrupted = threading.Event()
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if ours:
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted.is_set():
            raise KeyboardInterrupt from None


class _Replay(xgboost.DataIter):
    def __init__(self, batches: Batches, cache: str | None, interrupted: threading.Event) -> None:
        super().__init__(cache_prefix=cache, on_host=False)
        self._batches = batches
        self._interrupted = interrupted
        self.reset()

    def reset(self) -> None:
        self._pass = iter(self._batches())

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._interrupted.is_set():
            raise InterruptedError
        batch = next(self._pass, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None


def dmatrix(
    ds: Dataset,
    *,
    label_column: str | Sequence[str],
    feature_columns: Sequence[str] | None = None,
    weight_column: str | None = None,
    qid_column: str | None = None,
    base_margin_column: str | Sequence[str] | None = None,
    ref: xgboost.DMatrix | None = None,
    sketch_rows: int | None = 250_000,
    external_memory: bool | Literal["auto"] = False,
    missing: float = math.nan,
    max_bin: int | None = None,
    nthread: int | None = None,
    temp_dir: str | os.PathLike[str] | None = None,
) -> xgboost.DMatrix:
    """Streams a dataset into a quantised matrix for `xgboost.train`.

    The dataset runs once. Its rows wait in a temporary file, at 4 bytes a value, while XGBoost
    makes its passes.

    Args:
        label_column: Several columns, or a tensor column, give several targets.
        feature_columns: By default, every column that has no other role. Strings and dictionaries
            are categorical, and a tensor column `x` gives the features `x_0`, `x_1` and so on.
        weight_column: With `qid_column`, it must be the same in all rows of a query.
        qid_column: The query of each row, for ranking. A query's rows must be consecutive.
        ref: The training matrix, when this one is for evaluation. It gives the features, their
            bins and their categories.
        sketch_rows: Bin edges come from a uniform sample of this many rows; None uses every row.
        external_memory: Keeps the matrix on disk. "auto" does so if it would not fit in memory.
        missing: A number that stands for a missing value, as null and NaN do.
        max_bin: Must equal the training parameter of that name.
        temp_dir: For the rows and for external memory. By default, the system's.
    """
    _engine.check_dataset(ds, "ds")
    roles = Roles.parse(
        label_column, feature_columns, weight_column, qid_column, base_margin_column, missing
    )
    folder = temp_folder(temp_dir)
    how = Quantising(sketch_rows, external_memory, max_bin, nthread, folder)
    features = None if ref is None else features_of(ref, to_train=True)
    roles.refuse_label(features.names if features else ())
    with contextlib.closing(Rows(roles, features, folder)) as rows:
        rows.read(ds, "the dataset")
        matrix = how.resolved([rows], _engine.room_for_matrices(ds)).build(rows, ref)
    if not rows.features.ambiguous:
        record_intact(matrix, rows.features.categories)
    return matrix
