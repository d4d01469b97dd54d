"""The method of `Dataset` that decodes images."""

from typing import Any, Literal, Self

from .._arguments import column_names, integer
from .._images.pillow import Decoder
from .._plan.planned import Planned


def _size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    if isinstance(size, str | bytes) or not hasattr(size, "__len__") or len(size) != 2:
        raise TypeError(f"size must be (height, width), not {size!r}.")
    return integer("size", size[0], 1), integer("size", size[1], 1)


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
        decoder = Decoder(_size(size), mode)
        return self._then(
            "decode_images",
            codec=decoder,
            size=decoder.size and dict(zip(("height", "width"), decoder.size, strict=True)),
            format=decoder.format
            and dict(zip(("type", "channels", "meaning"), decoder.format, strict=True)),
            column=column,
            mode=mode,
            concurrency=concurrency,
            on_error=on_error,
            max_errors=max_errors,
        )
