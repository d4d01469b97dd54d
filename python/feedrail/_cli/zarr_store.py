"""What a Zarr store's metadata says of its arrays, for `inspect`."""

import contextlib
import json
import math
import re
from typing import Any

import numpy as np

from .. import _core
from .._errors import DataError
from .._storage import Root

Document = dict[str, Any]


class Store:
    def __init__(self, path: str, storage_options: dict[str, Any]) -> None:
        self._root = Root(path, storage_options, None)

    def exists(self) -> bool:
        return _core.is_zarr_store(self._root.storage, self._root.path)

    def arrays(self, wanted: list[str] | None) -> dict[str, Document]:
        """The metadata of these arrays, or of all, by path. A store that is an array has ""."""
        paths = [path.strip("/") for path in wanted or ()]
        found = _core.zarr_arrays(self._root.storage, self._root.path, paths)
        return {path: json.loads(found[path]) or {} for path in paths or found}


def describe(path: str, node: Document) -> dict[str, Any]:
    """The same facts for either version. With shards, `chunks` are those inside them."""
    try:
        chunks, shards = node.get("chunks"), None
        if "chunk_grid" in node:
            chunks, codecs = node["chunk_grid"]["configuration"].get("chunk_shape"), node["codecs"]
        else:
            codecs = [*(node.get("filters") or ()), *filter(None, [node.get("compressor")])]
        names = []
        while codecs:
            codec, *codecs = codecs
            name = codec if isinstance(codec, str) else codec.get("name") or codec["id"]
            if name == "sharding_indexed":
                inner = codec["configuration"]
                shards, chunks = shards or chunks, inner["chunk_shape"]
                codecs = [*inner["codecs"], *codecs]
            elif name != "bytes":
                names.append(str(name))
        kind = node.get("data_type") or node["dtype"]
        dtype, decoded_bytes = str(kind["name"] if isinstance(kind, dict) else kind), None
        if re.fullmatch(r"[<>|][biufc]\d+|bool|(u?int|float|complex)\d+", dtype):
            with contextlib.suppress(TypeError):  # A width that NumPy lacks.
                dtype = np.dtype(dtype).name
                decoded_bytes = math.prod(map(int, node["shape"])) * np.dtype(dtype).itemsize
        return {
            "path": path,
            "zarr_format": node.get("zarr_format"),
            "shape": node["shape"],
            "dtype": dtype,
            "decoded_bytes": decoded_bytes,
            "chunks": chunks,
            "shards": shards,
            "codecs": names,
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        raise DataError(f"the metadata of the Zarr array {path or '/'!r} is malformed.") from None
