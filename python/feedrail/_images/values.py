"""The values that an image file stores, where Pillow by itself would cut, scale or drop some."""

import re
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]
# Decodes a Pillow image that was opened and perhaps adjusted, and turns it upright.
Load: TypeAlias = Callable[[Any], Any]

OTHER_DECODER = "decode the file's bytes in map(), with a library such as imagecodecs"

_BITS, _BANDS, _PLANAR, _EXTRA_BANDS, _SAMPLE_FORMAT = 258, 277, 284, 338, 339  # TIFF's tags
_UNSPECIFIED, _ALPHA = 0, 2


class Unusual(NamedTuple):
    """An image whose values are not those of the mode in which Pillow opens it."""

    what: str
    read: Callable[[], Values] | None  # None if there is no way to them.
    # The modes to which Pillow converts it rightly all the same.
    converts_to: Literal["none", "8 bits", "any"] = "none"
    white: int | None = None  # The greatest value, if they are unsigned and of up to 16 bits.


def examine(image: Any, data: bytes, load: Load, reopen: Callable[[], Any]) -> Unusual | None:
    """`image` is opened from `data` but not loaded, and may be adjusted so that it loads right."""
    match image.format:
        case "PNG":
            return _png(image, load, reopen)
        case "TIFF":
            return _tiff(image, load, reopen)
        case "PPM":
            return _netpbm(image, data)
        case "JPEG2000":
            return _jpeg2000(image, data, load)
        case "AVIF" if re.search(rb"av1C\x81.[\x40-\x7f\xc0-\xff]", data[:4096], re.DOTALL):
            return Unusual("more than 8 bits a band", None, "8 bits")
    return None


def _layout(image: Any) -> str:
    """What Pillow calls the raw mode."""
    arguments = image.tile[0].args
    return arguments if isinstance(arguments, str) else str(arguments[0])


def _laid_out(image: Any, layout: str) -> Any:
    image.tile = [
        tile._replace(args=layout if isinstance(tile.args, str) else (layout, *tile.args[1:]))
        for tile in image.tile
    ]
    return image


def _in_two_passes(image: Any, again: Any, load: Load) -> Values:
    """Pillow keeps the upper byte of 16-bit colour, so the other byte order gives the lower."""
    layout = _layout(image)
    is_big = layout.endswith("B") or (layout.endswith("N") and sys.byteorder == "big")
    lower = load(_laid_out(again, layout[:-1] + ("L" if is_big else "B")))
    values: Values = np.asarray(load(image)).astype(np.uint16) << 8 | np.asarray(lower)
    return values


def _png(image: Any, load: Load, reopen: Callable[[], Any]) -> Unusual | None:
    layout = _layout(image)
    if layout not in ("LA;16B", "RGB;16B", "RGBA;16B"):
        return None

    def read() -> Values:
        if layout == "LA;16B":
            return np.asarray(load(_laid_out(image, "RGBA"))).view(">u2").astype(np.uint16)
        return _in_two_passes(image, reopen(), load)

    return Unusual("16 bits a band", read, "8 bits")


def _retagged(image: Any, tag: int, value: object) -> Any:
    image.tag_v2[tag] = value
    image._setup()
    return image


def _tiff(image: Any, load: Load, reopen: Callable[[], Any]) -> Unusual | None:
    tags = image.tag_v2
    bits, bands = tags.get(_BITS, (1,))[0], tags.get(_BANDS, 1)
    if bands == 1:
        return _tiff_of_one_band(image, bits, load)
    has_extra = bands > len(image.getbands())
    what = f"{bands} bands of {bits} bits"
    if tags.get(_PLANAR) == 2:
        if len(image.getbands()) < 3 or (bits > 8 and not image.use_load_libtiff):
            return Unusual(f"{what} in planes", None)
        if image.mode == "RGBA" and image.use_load_libtiff and _EXTRA_BANDS not in tags:
            return Unusual(f"{what} in planes", None)  # Pillow would divide by the fourth.
        if bits > 8 or has_extra:
            return Unusual(f"{what} in planes", None, "8 bits")
    if bits <= 8 and not has_extra:
        return None
    converts_to: Literal["8 bits", "any"] = "8 bits" if bits > 8 else "any"
    extra = tags.get(_EXTRA_BANDS, ())
    if image.mode not in ("L", "RGB", "RGBA") or extra not in ((), (_UNSPECIFIED,), (_ALPHA,)):
        return Unusual(what, None, converts_to)

    def whole(opened: Any) -> Any:
        return _retagged(opened, _EXTRA_BANDS, (_ALPHA,)) if has_extra else opened

    def read() -> Values:
        if bits > 8:
            return _in_two_passes(whole(image), whole(reopen()), load)
        return np.asarray(load(whole(image)))

    return Unusual(what, read, converts_to)


def _tiff_of_one_band(image: Any, bits: int, load: Load) -> Unusual | None:
    if image.tag_v2.get(_PLANAR) == 2:  # The same bytes, which Pillow would take for 8-bit values.
        _retagged(image, _PLANAR, 1)
    if image.use_load_libtiff and (layout := _layout(image)) in ("I;16BS", "I;32BS", "F;32BF"):
        _laid_out(image, layout.replace("B", "N"))  # libtiff has swapped the bytes already.
    is_signed = image.tag_v2.get(_SAMPLE_FORMAT, (1,))[0] != 1
    if bits == 12:
        return Unusual("12 bits", lambda: np.asarray(load(image)), white=4095)
    if (bits, is_signed) in ((8, True), (32, False)):
        kind = np.dtype(np.int8 if is_signed else np.uint32)
        return Unusual(f"{kind} values", lambda: np.asarray(load(image)).view(kind))
    return None


def _netpbm(image: Any, data: bytes) -> Unusual | None:
    decoder, _, start, arguments = image.tile[0]
    white = 65535 if arguments == "I;16B" else arguments[-1]
    if image.mode not in ("I", "RGB") or isinstance(white, str) or white < 256:
        return None

    def read() -> Values:
        shape = (image.height, image.width, *([3] if image.mode == "RGB" else []))
        count = int(np.prod(shape))
        if decoder == "ppm_plain":
            words = re.sub(rb"#[^\r\n]*", b"", data[start:]).split()[:count]
            values: Values = np.array([int(word) for word in words], np.uint16)
        else:
            values = np.frombuffer(memoryview(data)[start : start + 2 * count], ">u2")
        if len(values) < count:
            raise ValueError("image file is truncated")
        if values.max() > white:
            raise ValueError(f"a value is over {white}, which the header gives as the greatest")
        return values.astype(np.uint16).reshape(shape)

    return Unusual("16 bits a band", read, white=white)


def _jpeg2000(image: Any, data: bytes, load: Load) -> Unusual | None:
    # The codestream's first segment ends with three bytes for each band.
    start = data.index(b"\xff\x4f\xff\x51", 0 if image.codec == "j2k" else data.index(b"jp2c")) + 42
    depths = data[start : start + 3 * int.from_bytes(data[start - 2 : start]) : 3]
    bits, is_signed = max(depth & 0x7F for depth in depths) + 1, max(depths) >= 0x80
    if bits <= 8 and not is_signed:
        return None
    what = f"{bits} {'signed ' if is_signed else ''}bits a band"
    if len(depths) > 1 or bits > 16:
        return Unusual(what, None)

    def read() -> Values:
        # Pillow makes the values unsigned, and shifts them to the top of 8 or 16 bits.
        width = 8 if bits <= 8 else 16
        image._mode = "L" if width == 8 else "I;16"
        values: Values = np.asarray(load(image)) >> (width - bits)
        return (values - (1 << (bits - 1))).view(f"i{width // 8}") if is_signed else values

    return Unusual(what, read, white=None if is_signed else (1 << bits) - 1)
