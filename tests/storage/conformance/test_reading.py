"""Reading, on every kind of store."""

import gzip
import io
import re

import numpy as np
import pytest

import feedrail as fr
from formats.zarr.reference import assert_same, gather
from storage.conformance.common import (
    CHUNKS,
    LINES,
    TEXT,
    column,
    ids,
    lines,
    on,
    parquet,
    zarr_files,
)
from storage.mock_server import Reply
from storage.stores import KINDS, SERVERS


@on(*KINDS)
def test_empty_files_are_read(store):
    store.fill({"d/1.txt": b"", "d/2.txt": b"2\n"})
    assert column(store.read(fr.read_binary_files, "d"), "bytes") == [b"", b"2\n"]
    assert column(store.read(fr.read_binary_files, "d/1.txt"), "bytes") == [b""]
    assert lines(store, "d") == ["2"]


@on(*KINDS)
def test_a_file_of_several_ranges_is_read_whole_and_in_parts(store):
    expected = np.arange(1_200_000)
    store.put("f.parquet", content := parquet(expected, row_group_size=250_000))
    assert column(store.read(fr.read_binary_files, "f.parquet"), "bytes") == [content]
    assert_same(gather(store.read(fr.read_parquet, "f.parquet"))["id"], expected)


@on(*KINDS)
@pytest.mark.parametrize("shards", [None, (4, 64)])
def test_zarr_is_read_and_an_absent_chunk_is_filled(store, tmp_path, shards):
    values = CHUNKS.copy()
    values[3:] = 0
    store.fill(zarr_files(tmp_path, values, shards=shards))
    assert_same(gather(store.read(fr.read_zarr, "z"))["data"], values)


@on(*SERVERS)
def test_a_range_costs_one_request(store):
    array = io.BytesIO()
    np.save(array, values := np.arange(3 << 20, dtype=np.float32).reshape(12, -1))
    store.put("f.npy", array.getvalue())
    served = []

    def gateway(call, fetch):
        reply = fetch()
        served.append((call.method, reply.status, len(reply.body)))
        return reply

    store.intercept(gateway)
    dataset = store.read(fr.read_numpy, "f.npy")
    dataset.schema()
    served.clear()
    assert_same(gather(dataset)["data"], values)
    methods, statuses, sizes = zip(*served, strict=True)
    assert (set(methods), set(statuses)) == ({"GET"}, {206})
    assert sum(sizes) == values.nbytes
    assert 1 < len(served) == dataset.stats().to_dict()["io"]["requests"]


@on(*SERVERS)
@pytest.mark.parametrize("reply_is", ["short", "whole"])
def test_short_and_ignored_ranges_give_the_right_rows(store, tmp_path, reply_is):
    array = io.BytesIO()
    np.save(array, CHUNKS)
    files = {"f.txt": TEXT, "f.npy": array.getvalue()}
    files |= {"f.parquet": parquet(range(30_000), row_group_size=10_000)}
    store.fill(files := files | zarr_files(tmp_path, CHUNKS, shards=(4, 64)))
    changed = []

    def gateway(call, fetch):
        status, headers, body = reply = fetch()
        if status != 206 or call.method != "GET":
            return reply
        changed.append(call)
        first, _, size = map(int, re.findall(r"\d+", headers.pop("Content-Range")))
        if reply_is == "whole":
            return Reply(200, headers, next(files[k] for k in files if call.path.endswith(k)))
        body = body[: max(len(body) // 2, 200)]
        headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{size}"
        return Reply(206, headers, body)

    store.intercept(gateway)
    assert lines(store, "f.txt") == LINES
    assert ids(store, "f.parquet") == list(range(30_000))
    assert_same(gather(store.read(fr.read_numpy, "f.npy"))["data"], CHUNKS)
    assert_same(gather(store.read(fr.read_zarr, "z"))["data"], CHUNKS)
    assert changed


@on(*SERVERS)
@pytest.mark.parametrize("path", ["d", "d/f"])
def test_a_content_encoding_gives_every_row_or_an_error_that_names_it(store, path):
    store.put("d/f", gzip.compress(TEXT), "gzip")
    assert lines(store, path) == LINES
    assert store.read(fr.read_csv, path, header=False).count() == len(LINES)
    with pytest.raises((fr.Error, OSError), match="d/f.*Content-Encoding"):
        store.read(fr.read_binary_files, path).take_all()
