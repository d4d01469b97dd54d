"""Reading Zarr arrays."""

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .. import _core
from .._arguments import arguments_of, choice, explains_ray_arguments
from .._dataset import Dataset
from .._errors import UsageError
from .._plan.planned import Portable
from .._storage import Path, Root

_FAR = 2**62  # Beyond any axis.

# These make Python objects, not bytes, and "pickle" would run the store's code.
_OBJECT_CODECS = ("pickle", "json", "json2", "msgpack", "msgpack2", "vlen-array", "categorize")

# The settings in which a filter names its decoded and its encoded type.
_FILTER_TYPES = {
    "astype": ("decode_dtype", "encode_dtype"),
    "delta": ("dtype", "astype"),
    "fixedscaleoffset": ("dtype", "astype"),
    "quantize": ("dtype", "astype"),
}


@explains_ray_arguments
def read_zarr(
    store: Path,
    arrays: str | Sequence[str] | Mapping[str, str] | None = None,
    *,
    select: Any = None,
    consolidated: bool | None = None,
    missing_chunks: Literal["fill", "raise"] = "fill",
    forbidden_is_missing: bool = False,
    decode_cf: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    include_paths: bool = False,
    include_row_ids: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = 100,
    override_num_blocks: int | None = None,
) -> Dataset:
    """Reads Zarr arrays, version 2 or 3, with a row for each index of their first axis.

    Args:
        store: The path or URL of a group or an array, or the path of a local zip file.
        arrays: A path inside the store ("snapshots/u" gives the column `u`), a list of them, or a
            dict of column name to path. None if `store` is itself an array: the column `data`.
        select: A NumPy basic index over all axes, the first included, such as `np.s_[:, 0:8]`;
            or a dict of column name to index. Chunks outside it are never read.
        consolidated: Whether to take the metadata from the root's consolidated copy. By default
            an array's own is used, which cannot be out of date.
        missing_chunks: "fill" reads an absent chunk as the fill value; "raise" makes it an error.
        forbidden_is_missing: Take HTTP 403 to mean an absent chunk, as it does in a bucket that
            may not be listed.
        decode_cf: Apply `_FillValue`, `missing_value`, `scale_factor` and `add_offset` as xarray
            does. Missing values become NaN.
        on_error: "skip" drops the rows that a damaged chunk has a part in, warns and counts.

    The other arguments are those of `read_tfrecords`.
    """

    options = arguments_of(
        read_zarr, locals(), "store", "arrays", "select", "storage_options", "filesystem"
    )
    choice("consolidated", consolidated, (None, True, False))
    columns = _columns(arrays)
    own = dict(select) if isinstance(select, Mapping) else {}
    if unknown := own.keys() - dict(columns):
        raise UsageError(f"select names {unknown.pop()!r}, which is none of the columns.")
    return Dataset._make(
        "read",
        reader="read_zarr",
        files=Root(store, storage_options, filesystem),
        arrays=[
            {"column": name, "path": path, "select": _index(own.get(name))}
            for name, path in columns
        ],
        select=[] if isinstance(select, Mapping) else _index(select),
        other_codecs=_OtherCodecs(),
        **options,
    )


class _OtherCodecs(Portable):
    def slot(self) -> _core.Slot:
        return _core.zarr_codecs(_find_codec)


def _columns(arrays: Any) -> list[tuple[str, str]]:
    if arrays is None:
        return [("data", "")]
    named = isinstance(arrays, Mapping)
    paths = list(arrays) if isinstance(arrays, list | tuple) else [arrays]
    pairs = list(arrays.items()) if named else [("", path) for path in paths]
    if not pairs:
        raise UsageError("arrays is empty. Name at least one.")
    if not all(isinstance(text, str) for pair in pairs for text in pair):
        raise TypeError(
            f"arrays must be a path, a list of them, or a dict of column to path, not {arrays!r}."
        )
    return [
        (name if named else path.rstrip("/").rpartition("/")[2] or "data", path)
        for name, path in pairs
    ]


def _index(select: Any) -> list[dict[str, Any]]:
    if select is None:
        return []
    try:
        return [_item(item) for item in (select if isinstance(select, tuple) else [select])]
    except TypeError:
        raise TypeError(
            "select must be a NumPy basic index, made of slices, integers, ... and None, such as "
            f"np.s_[:, 0:8], not {select!r}."
        ) from None


def _item(item: Any) -> dict[str, Any]:
    if item is None or item is Ellipsis:
        return {"kind": "new_axis" if item is None else "ellipsis"}
    if not isinstance(item, slice):
        return {"kind": "integer", "start": _position(item)}
    given = {"start": item.start, "stop": item.stop, "step": item.step}
    return {name: _position(value) for name, value in given.items() if value is not None}


def _position(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError
    return max(-_FAR, min(_FAR, operator.index(value)))


def _find_codec(settings: str) -> Callable[[Any], bytes | str] | str:
    """A numcodecs decoder for the engine. Both this and the decoder return text for a failure."""
    config = json.loads(settings)
    name = config["id"]
    if name in _OBJECT_CODECS:
        return "it makes Python objects, which are not supported."
    try:
        import numcodecs
        from numcodecs.compat import ensure_bytes
    except ImportError:
        return "it is not built in. If numcodecs has it, run: pip install numcodecs"
    order = config.pop("feedrail:byte_order", None)  # the engine's kEncodedByteOrder
    if order == ">" and name not in (*_FILTER_TYPES, "packbits"):
        return "it is not known to take big-endian elements."
    try:
        if order and name in _FILTER_TYPES:
            decoded, encoded = _FILTER_TYPES[name]
            stored = np.dtype(config.get(encoded) or config[decoded])
            config[encoded] = stored.newbyteorder(order).str
            config[decoded] = np.dtype(config[decoded]).newbyteorder("<").str
        codec = numcodecs.get_codec(config)
    except Exception as error:
        return f"numcodecs says {type(error).__name__}: {error}"

    def decode(encoded: Any) -> bytes | str:
        try:
            return bytes(ensure_bytes(codec.decode(encoded.to_pybytes())))
        except Exception as error:
            return f"damaged {name} data ({type(error).__name__}: {error})."

    return decode
