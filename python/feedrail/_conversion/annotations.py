"""What pandas and Hugging Face say about a table in its schema's metadata."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from .arrays import from_flat


def drop_outdated(metadata: dict[bytes, bytes], name: str, old: pa.Array, new: pa.Array) -> None:
    """Removes what may not be true of a column once a function has replaced it."""
    if old.type != new.type:
        metadata.pop(b"pandas", None)  # by which pyarrow would bring the type back
    if b"ClassLabel" in metadata.get(b"huggingface", b"") and not new.equals(old):
        said = _parsed(metadata[b"huggingface"])
        features = said.get("info", {}).get("features", {})
        if "ClassLabel" in json.dumps(features.get(name)):
            del features[name]
            metadata[b"huggingface"] = json.dumps(said).encode()


def with_range_index(table: pa.Table) -> pa.Table:
    """A named index of evenly spaced integers as a column, as any other is already."""
    for index in _parsed((table.schema.metadata or {}).get(b"pandas")).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *table.column_names):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == table.num_rows:
                numbers = np.arange(values.start, values.stop, values.step, dtype=np.int64)
                return table.append_column(str(index["name"]), from_flat(numbers))
    return table


def _parsed(text: bytes | None) -> dict[str, Any]:
    try:
        said = json.loads(text or b"{}")
    except ValueError:
        return {}
    return said if isinstance(said, dict) else {}
