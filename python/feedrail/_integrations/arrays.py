"""What the loaders for JAX and Keras share: NumPy arrays, in batches that the devices divide."""

import dataclasses
import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, TypedDict

import numpy.typing as npt

from .. import _core
from .._conversion.dense import Dense
from .._conversion.filling import filled
from .._conversion.formats import ReadingFormat, reading_format_named
from .._conversion.padding import PadSide
from .._errors import UsageError
from .._loader import Batching, Delivery, Loader
from .spread import Spread

_PADDING = ("pad_value", "pad_to", "pad_side", "pad_to_multiple_of", "mask_columns", "ragged")


class ArrayBatching(TypedDict, total=False):
    batch_size: int | None
    batch_format: ReadingFormat
    drop_last: bool
    prefetch_batches: int | None
    local_shuffle_buffer_size: int | None
    local_shuffle_seed: int | None
    preserve_order: bool
    collate_fn: Callable[[Any], Any] | None
    finalize_fn: Callable[[Any], Any] | None
    on_prefetch: Callable[[int], object] | None
    epoch: int | None
    pad_value: float | Mapping[str, float] | None
    pad_to: int | Mapping[str, int] | None
    pad_side: PadSide | Mapping[str, PadSide]
    pad_to_multiple_of: int | Mapping[str, int] | None
    mask_columns: Mapping[str, str] | None
    ragged: Literal["offsets"] | None
    dtypes: npt.DTypeLike | Mapping[str, npt.DTypeLike] | None
    pad_last_batch: str | None


def require(package: str, feature: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        if error.name != package:
            raise
        raise ImportError(f"{feature} needs {package}: pip install {package}.") from error


class ArrayFeed:
    """Makes the loader of `dataset` for an `ArrayBatching` that has every key."""

    def __init__(
        self,
        dataset: Any,
        options: Mapping[str, Any],
        spread: Spread,
        only: Collection[str] | None = None,
    ) -> None:
        self._options, self._spread = options, spread
        self._whole = dataset
        self._mask = options["pad_last_batch"]
        self._batching = Batching(
            *(
                options[name]
                for name in ("batch_size", "drop_last", "prefetch_batches", "preserve_order")
            )
        )
        self.dense = Dense(options["dtypes"], only, **{name: options[name] for name in _PADDING})
        self._check_filling()
        spread.check_batching(
            dataset, self._batching, self.dense.paddings, options["collate_fn"] is None
        )
        self.dataset = spread.share_of(dataset, self._mask)
        self.delivery = self._delivery()
        self._is_checked = False

    def _check_filling(self) -> None:
        if self._mask is None:
            return
        if not isinstance(self._mask, str) or not self._mask:
            raise TypeError(f"pad_last_batch is the name of a column to add, not {self._mask!r}.")
        if self._batching.drop_last or self._options["ragged"]:
            raise UsageError("pad_last_batch goes with neither drop_last nor ragged.")

    def _delivery(self) -> Delivery:
        options, dense, mask = self._options, self.dense, self._mask
        plain = Delivery.of_format(
            options["batch_format"],
            collate=options["collate_fn"],
            finalize=options["finalize_fn"],
            on_prefetch=options["on_prefetch"],
        )

        size = None if self.dataset._plan.is_bucketed else options["batch_size"]
        multiple = size or self._spread.parts

        def whole(batch: Any) -> Any:
            return batch if mask is None else filled(batch, multiple, mask)

        if (collate := plain.collate) is not None:
            return dataclasses.replace(
                plain, collate=lambda batch: dense.from_collated(collate(whole(batch)))
            )
        if reading_format_named(options["batch_format"]) != "numpy":
            raise UsageError(
                "batch_format is what a collate_fn gets. Without one, a batch is a dict of arrays."
            )
        return dataclasses.replace(
            plain,
            base=_core.BaseFormat.numpy_or_arrow,
            paddings=dense.paddings,
            convert=lambda batch: dense.from_columns(whole(batch)),
        )

    def loader(self, delivery: Delivery) -> Loader:
        names = ("local_shuffle_buffer_size", "local_shuffle_seed", "epoch")
        loader: Loader = self.dataset._loader(
            self._batching, delivery, *(self._options[name] for name in names)
        )
        loader._trainer_rank = self._spread.rank
        return loader

    def check_rows(self) -> None:
        """Tells before the first batch what would else show at the end of the epoch."""
        if self._is_checked:
            return
        self._spread.check_equal_shares(self.dataset, self._batching)
        if self.dataset is not self._whole:
            self._spread.check_same_plans(self.dataset)
        if self._mask is None and not self._batching.drop_last:
            if self.dataset is not self._whole:
                self._spread.check_none_is_dropped(self._whole)
            if self._options["collate_fn"] is None:
                self._spread.check_last_batch(self.dataset, self._batching)
        self._is_checked = True
