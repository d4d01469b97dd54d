"""The method of `Dataset` that decodes images, and its place in the plan."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from .. import _core
from .._arguments import column_names, error_policy, integer, optional_integer
from .._images.pillow import Decoder
from .._plan.recipe import Planned

# Steps that give the same rows before decoding, and before the steps on columns that follow it.
_REORDERING = ("Plan.shuffle", "Plan.split", "Plan.shard", "Plan.with_options")
_ON_COLUMNS = (
    "Plan.select_columns",
    "Plan.drop_columns",
    "Plan.rename_columns",
    "Plan.cast",
    "Plan.with_column",
)


def _size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    if isinstance(size, str | bytes) or not hasattr(size, "__len__") or len(size) != 2:
        raise TypeError(f"size must be (height, width), not {size!r}.")
    return integer("size", size[0], 1), integer("size", size[1], 1)


def _may_precede(maker: str, arguments: Sequence[Any], decoding: Sequence[Any]) -> bool:
    """Whether a step that directly follows decoding may come before it instead."""
    _, _, column, _, skips, _ = decoding
    if maker == "Plan.filter":
        return not _core.may_refer_to(arguments[0], column)
    return maker in _REORDERING or (maker in ("Plan.limit", "Plan.repeat") and not skips)


class Decoding(Planned):
    def decode_images(
        self,
        column: str = "image",
        *,
        size: tuple[int, int] | None = None,
        mode: str | None = None,
        concurrency: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int | None = 100,
    ) -> Self:
        """Turns a column that holds the bytes of image files into arrays, upright by their EXIF.

        A `shuffle`, `train_test_split`, `limit` or `filter(expr=)` that follows is done first,
        while the images are small, and then only the rows that are left are decoded.

        Args:
            column: Of bytes, or of structs with the field `bytes`. Null stays null.
            size: (height, width) to resize to, bilinearly, so that a batch is one array. JPEGs
                are decoded at 1/2, 1/4 or 1/8 scale where that is still as large.
            mode: Pillow's mode to convert to, such as "RGB" or "L". By default each image keeps
                its values, and they must agree in type, channels and meaning. "P" gives the
                indices of masks, some of which are stored as gray.
            concurrency: How many threads decode. By default as many as help.
            on_error: "skip" drops a row whose image is bad, warns and counts, up to `max_errors`
                times.
        """
        (column,) = column_names("column", [column])
        return self._then(
            "decode_images",
            Decoder(_size(size), mode),
            column,
            optional_integer("concurrency", concurrency, 1, 4096) or 0,
            *error_policy(on_error, max_errors),
        )

    def _then(self, maker: str, *arguments: Any) -> Self:
        """Puts the step before any decoding that it need not wait for."""
        passed: list[Planned] = []
        to_redo = 0
        step: Planned = self
        while hasattr(step, "_recipe"):  # A bare plan has none.
            name, recipe = step._recipe
            if name == "decode_images" and _may_precede(maker, arguments, recipe):
                to_redo = len(passed) + 1
            elif name not in _ON_COLUMNS or maker not in _REORDERING:
                break
            passed.append(step)
            step = recipe[0]
        if to_redo == 0:
            return super()._then(maker, *arguments)
        before = passed[to_redo - 1]._recipe[1][0]
        dataset = self._build(maker, before, *arguments, preferences=self._preferences)
        for step in reversed(passed[:to_redo]):
            name, (_, *rest) = step._recipe
            dataset = self._build(name, dataset, *rest, preferences=self._preferences)
        return dataset
