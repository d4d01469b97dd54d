"""What the tests that must hold on every kind of store share."""

import functools
import io
import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from formats.zarr.reference import numbers, write
from support import all_ids

ODD_NAMES = ["a b", "a+b", "a%20b", "100%", "a#b", "a?b", "a&amp;b", "a-b", "a", "Z", "é", "猫"]
LINES = [f"{number:0600}" for number in range(300)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
CHUNKS = numbers(8, 64)

cached_or_not = pytest.mark.parametrize("cached", [False, True], ids=["direct", "cached"])


def on(*kinds):
    return pytest.mark.parametrize("store", kinds, indirect=True)


def parquet(ids, **settings):
    """Files of equally many rows have the same size."""
    sink, table = io.BytesIO(), pa.table({"id": ids})
    pq.write_table(table, sink, compression=None, use_dictionary=False, **settings)
    return sink.getvalue()


def zarr_files(folder, values, **settings):
    """The keys and contents of the uncompressed array `z`, with one row in each chunk."""
    chunks = (1, values.shape[1])
    write(folder / "z", values, chunks=chunks, compressors=None, overwrite=True, **settings)
    files = sorted(file for file in (folder / "z").rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def column(dataset, name):
    return dataset.to_arrow()[name].to_pylist()


def lines(store, path, **arguments):
    return column(store.read(fr.read_text, path, **arguments), "text")


def ids(store, path="out", **arguments):
    return sorted(all_ids(store.read(fr.read_parquet, path, **arguments)))


def is_listing(request):
    return bool(re.search("list-type|comp=list", request.query)) or request.path.endswith("/")


def once_for_each_method(fault, applies):
    """A `Proxy.fault`, and the set of the methods that have met it."""
    met = set()

    def inject(request):
        if applies(request) and request.method not in met:
            met.add(request.method)
            return fault

    return inject, met


def assert_only_parts(store):
    part = re.compile(r"([^._][^/]*/)+part-[^/]*\.parquet")
    assert [key for key in store.listing() if not part.fullmatch(key)] == []


@functools.cache
def large_table():
    """20 MB that do not compress."""
    return pa.table({"id": np.frombuffer(random.Random(0).randbytes(20_000_000), "int64")})
