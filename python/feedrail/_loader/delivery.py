"""The steps between a batch's rows and what the loop gets."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from .. import _core
from .._arguments import optional_callable
from .._conversion.formats import reading_format_named, rows_of, to_pandas
from .._conversion.padding import Paddings
from .._conversion.stacking import finish_collated, finish_columns
from .._errors import UsageError
from .collators import fitted


@dataclasses.dataclass(frozen=True)
class Delivery:
    """How rows become what the loop gets: `base`, then each function in turn."""

    base: _core.BaseFormat
    convert: Callable[[Any], Any] | None = None
    convert_is_trivial: bool = False
    paddings: Paddings | None = None  # What the engine does to the arrays of `base`.
    collate: Callable[[Any], Any] | None = None
    finalize: Callable[[Any], Any] | None = None
    finalize_only_copies: bool = False  # to a device
    on_prefetch: Callable[[int], object] | None = None
    # Called as a pass starts. What it returns runs last on each batch, on the loop's thread.
    receiver: Callable[[], Callable[[Any], Any]] | None = None

    def __post_init__(self) -> None:
        optional_callable("collate_fn", self.collate)
        optional_callable("finalize_fn", self.finalize)
        optional_callable("on_prefetch", self.on_prefetch)

    @classmethod
    def of_format(cls, batch_format: str, **hooks: Any) -> Self:
        name = reading_format_named(batch_format)
        if callable(hooks.get("collate")):
            name, hooks["collate"] = fitted(hooks["collate"], name)
        if name in ("pandas", "rows"):
            convert = to_pandas if name == "pandas" else rows_of
            return cls(_core.BaseFormat.record_batch, convert, **hooks)
        return cls(_core.BaseFormat.numpy if name == "numpy" else _core.BaseFormat.table, **hooks)

    def padded(self, paddings: Paddings) -> Self:
        """For a delivery from `of_format`."""
        if not paddings:
            return self
        if (collate := self.collate) is not None:
            return dataclasses.replace(
                self, collate=lambda batch: finish_collated(collate(batch), paddings)
            )
        if self.base != _core.BaseFormat.numpy:
            raise UsageError(
                "pad_value, mask_columns and ragged make NumPy arrays, so they need "
                "batch_format='numpy', or a collate_fn whose result they apply to."
            )
        return dataclasses.replace(
            self,
            convert=lambda batch: finish_columns(batch, paddings),
            convert_is_trivial=True,
            paddings=paddings,
        )
