"""Decodes one image with Pillow, for the engine."""

import functools
import io
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from .. import _core
from .._conversion.kinds import PLAIN_MODES
from .._errors import CallStopped, SchemaError, UsageError
from .._plan.planned import Portable
from .values import OTHER_DECODER, Values, examine

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow tells formats by content, and for some others (EPS) it runs a program on the bytes.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_MODES = ("RGB", "RGBA", "L", "LA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F", "P")
_LUMA = (0.299, 0.587, 0.114)

# The most that Pillow takes for a pixel. An image from this size on waits until there is room.
_PIXEL_BYTES = 4
_LARGE_IMAGE_BYTES = 2 << 20

_ORIENTATION_TAG = 0x0112
_METADATA_TAGS = (0x8769, 0x8825, 0xA005)
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class Format(NamedTuple):
    type: pa.DataType
    channels: int  # 0 for one value a pixel, with no axis for it
    meaning: str = "light"  # or the mode, if it has a column to itself


class Picture(NamedTuple):
    pixels: object  # bytes, or the capsule of an Arrow array
    type: pa.DataType
    channels: int
    meaning: str
    height: int
    width: int
    is_padded_rgb: bool


class Kind(NamedTuple):
    """Of an image that is left in its own mode."""

    name: str
    layout: tuple[str, str, int]  # What all the images of a column must share.


class _Refused(Exception):
    """The image is sound, but its values would not come out."""


class Failure(NamedTuple):
    may_be_skipped: bool
    message: str


@functools.cache
def _pillow() -> Any:
    try:
        import PIL.Image
    except ImportError as error:
        raise ImportError(
            'decoding images needs Pillow: pip install pillow, or the extra ".[images]".'
        ) from error
    return PIL.Image


@functools.cache
def _format_of(mode: str) -> Format:
    pixel = np.asarray(_pillow().new(mode, (1, 1)))
    form = Format(pa.from_numpy_dtype(pixel.dtype), pixel.shape[2] if pixel.ndim == 3 else 0)
    return form if mode in PLAIN_MODES else form._replace(meaning=mode)


@functools.cache
def _formats() -> tuple[str, ...]:
    _pillow().init()
    return tuple(name for name in _FORMATS if name in _pillow().OPEN)


def _open(data: bytes) -> "Image":
    # The first two need few of Pillow's modules.
    usual = data.startswith((b"\xff\xd8\xff", b"\x89PNG"))
    image: Image = _pillow().open(io.BytesIO(data), formats=_FORMATS[:2] if usual else _formats())
    return image


def _orientation(image: "Image") -> Any:
    try:
        return image.getexif().get(_ORIENTATION_TAG)
    except Exception:  # Viewers show an image whose metadata is damaged.
        return None


def _without_exif(data: bytes) -> bytes:
    """For the damage that Pillow trips over before it gets to the pixels."""
    if data.startswith(b"\x89PNG") and (name := data.find(b"eXIf")) >= 12:
        return data[: name - 4] + data[name + 8 + int.from_bytes(data[name - 4 : name]) :]
    if data.startswith(b"\xff\xd8"):
        return re.sub(rb"(?s)(?<=\xff\xe1..)Exif", b"None", data)
    if data[4:8] == b"ftyp":
        return re.sub(rb"(?s)(?<=infe.{8})Exif", b"None", data)
    return data


def _fitted(values: Values, mode: str, white: int | None) -> "Image":
    """Wide or signed values in the type of `mode`: scaled if they end at `white`, else exactly."""
    kind = np.asarray(_pillow().new(mode, (1, 1))).dtype
    if kind == np.uint8 and white is not None:
        fitted = (values.astype(np.uint32) * 256 // (white + 1)).astype(np.uint8)
    elif values.ndim == 3:
        gray = values[..., :3] @ _LUMA if values.shape[2] > 2 else values[..., 0]
        fitted = (gray if mode == "F" else np.rint(gray)).astype(kind)
    else:
        with np.errstate(invalid="ignore"):
            fitted = values.astype(kind)
        if not np.array_equal(fitted, values, equal_nan=True):
            raise _Refused(
                f"mode={mode!r} cannot hold its {values.dtype} values, which run from "
                f"{values.min()} to {values.max()}. Leave out mode, and scale them in map()."
            )
    image: Image = _pillow().fromarray(fitted)
    return image


def _converted(image: "Image", mode: str | None) -> "Image":
    if image.mode.startswith("I;16") and image.mode != "I;16":
        image = _pillow().fromarray(np.asarray(image).astype(np.uint16))
    if image.mode == "La":
        image = image.convert("LA")
    if mode is None or mode == image.mode:
        return image.convert("L") if image.mode == "1" else image
    if mode == "P":
        if image.mode != "L":
            raise _Refused(f"mode='P' gives indices, but this image's mode is {image.mode}.")
        return _pillow().frombytes("P", image.size, image.tobytes())  # type: ignore[no-any-return]
    if image.mode in ("I", "I;16", "F"):
        image = _fitted(np.asarray(image), mode, 65535 if image.mode == "I;16" else None)
    if image.mode == "P" and ("transparency" in image.info or mode == "I;16"):
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)


def _resized(values: Values, size: tuple[int, int]) -> Values:
    """Integers for which Pillow has no mode, each band by itself."""
    middle = 1 << 31 if values.dtype == np.uint32 else 0
    signed = (np.atleast_3d(values).astype(np.int64) - middle).astype(np.int32)
    bands = [
        _pillow().fromarray(band).resize(size[::-1], _pillow().Resampling.BILINEAR)
        for band in np.moveaxis(signed, 2, 0)
    ]
    resized: Values = np.dstack(bands).astype(np.int64) + middle
    return resized.astype(values.dtype).reshape(size + values.shape[2:])


def _padded(image: "Image") -> object:
    """RGB as Pillow holds it, without a copy unless the image lies in several blocks."""
    try:
        return image.__arrow_c_array__()[1]
    except ValueError:
        return image.tobytes("raw", "RGBX")


class Decoder(Portable):
    """Called for each image, from many threads. The engine resizes RGB, and Pillow the rest."""

    def __init__(self, size: tuple[int, int] | None, mode: str | None) -> None:
        _pillow()
        if mode is not None and mode not in _MODES:
            raise UsageError(f"mode must be one of {', '.join(_MODES)} or None, not {mode!r}.")
        self.size, self.mode = size, mode
        self.format = None if mode is None else _format_of(mode)
        self._first: dict[None, Kind] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self.size, self.mode)

    def slot(self) -> _core.Slot:
        return _core.image_codec(self)

    @property
    def kind(self) -> Kind | None:
        """That of the images so far, unless they are converted."""
        return self._first.get(None)

    def admit(self, kind: Kind) -> None:
        """Raises unless such an image may share a column with those so far."""
        first = self._first.setdefault(None, kind)
        if first.layout != kind.layout:
            has_indices = {first.name, kind.name} == {"P", "L"}
            raise SchemaError(
                f"an image's mode is {kind.name}, but another's is {first.name}. Pass mode='RGB', "
                "or another mode, to convert them all"
                + (", or mode='P' if the gray values are indices too." if has_indices else ".")
            )

    def __call__(self, data: bytes, most_pixels: int) -> Picture | Failure | int:
        """For an image that has too many pixels, gives their number."""
        try:
            return self._decode(data, most_pixels)
        except MemoryError:
            raise
        except (SchemaError, _Refused) as error:
            return Failure(isinstance(error, _Refused), str(error))
        except _pillow().DecompressionBombError as error:
            return Failure(
                True,
                f"{error} If the image is sound, raise both PIL.Image.MAX_IMAGE_PIXELS and "
                "with_options(max_image_pixels=...).",
            )
        except Exception as error:  # What a damaged file raises differs from format to format.
            return Failure(True, _explain(error, data))

    def _decode(self, data: bytes, most_pixels: int) -> Picture | int:
        try:
            image = _open(data)
        except Exception:
            image = _open(data := _without_exif(data))
        if image.width * image.height > most_pixels:
            return image.width * image.height
        decoded = self._pixels_of(image, data)
        if isinstance(decoded, np.ndarray):
            values = _resized(decoded, self.size) if self.size else decoded
            channels = values.shape[2] if values.ndim == 3 else 0
            form = Format(pa.from_numpy_dtype(values.dtype), channels)
            self._note(f"{max(channels, 1)} x {values.dtype}", form)
            return Picture(values.tobytes(), *form, values.shape[0], values.shape[1], False)
        image, form = decoded, _format_of(decoded.mode)
        if self.mode is None:
            self._note(image.mode, form)
        if image.mode == "RGB":
            return Picture(_padded(image), *form, image.height, image.width, True)
        if self.size:
            kernel = "NEAREST" if image.mode.startswith("P") else "BILINEAR"
            image = image.resize(self.size[::-1], _pillow().Resampling[kernel])
        return Picture(image.tobytes(), *form, image.height, image.width, False)

    def _note(self, name: str, form: Format) -> None:
        channels = form.channels if self.size else min(form.channels, 1)
        self.admit(Kind(name, (form.meaning, str(form.type), channels)))

    def _pixels_of(self, image: "Image", data: bytes) -> "Image | Values":
        """In the mode that is wanted. Values for which Pillow has no mode come as an array."""
        load = functools.partial(self._load, encoded_bytes=len(data))
        unusual = examine(image, data, load, lambda: _open(data))
        if unusual is None:
            return _converted(load(image), self.mode)
        is_narrow = self.format is not None and self.format.type == pa.uint8()
        if self.mode and (
            unusual.converts_to == "any" or (unusual.converts_to == "8 bits" and is_narrow)
        ):
            return _converted(load(image), self.mode)
        if unusual.read is None:
            fewer = "" if unusual.converts_to == "none" else " mode='RGB' gives 8-bit colour."
            raise _Refused(
                f"it has {unusual.what}, which Pillow cannot give as they are stored. "
                f"To have them, {OTHER_DECODER}.{fewer}"
            )
        values = unusual.read()
        if self.mode == "P":
            raise _Refused(f"mode='P' gives indices, but this image has {unusual.what}.")
        if self.mode:
            return _converted(_fitted(values, self.mode, unusual.white), self.mode)
        is_gray16 = values.ndim == 2 and values.dtype == np.uint16
        return _pillow().fromarray(values) if is_gray16 else values

    def _load(self, image: "Image", encoded_bytes: int) -> "Image":
        if self.size and image.format in ("JPEG", "MPO"):
            height, width = self.size
            lies_on_its_side = _orientation(image) in (5, 6, 7, 8)
            image.draft(None, (height, width) if lies_on_its_side else (width, height))
        needed = image.width * image.height * _PIXEL_BYTES
        # Beside Pillow's own there is a copy: converted, turned or handed over. Then the output.
        if needed >= _LARGE_IMAGE_BYTES and not _core.await_room(needed * (2 if self.size else 3)):
            raise CallStopped
        # In one piece, since each has to take the GIL again.
        image.decodermaxblock = max(encoded_bytes, 1 << 16)  # type: ignore[attr-defined]
        if image.format == "TIFF":  # Loading would follow these, and fail if they are damaged.
            for tag in _METADATA_TAGS:
                image.getexif().pop(tag, None)
        image.load()
        # Only now, since loading a TIFF turns it and removes the tag.
        if turn := _TURNS.get(_orientation(image)):
            image = image.transpose(_pillow().Transpose[turn])
        return image


def _explain(error: Exception, data: bytes) -> str:
    if not isinstance(error, _pillow().UnidentifiedImageError):
        return f"the image cannot be decoded: {ascii(str(error))[1:-1].rstrip('.')}."
    if not data:
        return "it is empty, not an image."
    if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\0\0\0\x0cjP", b"\xff\x4f")):
        return (
            "it is damaged, or has more bands or other types of values than Pillow reads. In that "
            f"case {OTHER_DECODER}."
        )
    return f"this is no image, or not one of {', '.join(_formats())}."
