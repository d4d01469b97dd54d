"""Servers that fail or refuse, of every kind."""

import io
import threading
import time
import traceback

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from formats.zarr.reference import assert_same, gather
from storage.conformance.common import (
    CHUNKS,
    LINES,
    TEXT,
    assert_only_parts,
    cached_or_not,
    ids,
    is_listing,
    large_table,
    lines,
    on,
    once_for_each_method,
    zarr_files,
)
from storage.mock_server import Reply
from storage.stores import OBJECT_STORES, SERVERS
from support import eventually


@on(*SERVERS)
@pytest.mark.parametrize("fault", [429, 503, "reset", "cut", "stall"])
@pytest.mark.parametrize("request_is", ["listing", "read"])
def test_a_failed_listing_or_read_is_retried(store, request_is, fault):
    store.put("d/f.txt", TEXT)
    applies = is_listing if request_is == "listing" else lambda request: "f.txt" in request.path
    store.proxy.fault, met = once_for_each_method(fault, applies)
    assert lines(store, "d", storage_options={"read_timeout": 0.5}) == LINES
    assert "GET" in met


@on(*OBJECT_STORES)
@pytest.mark.parametrize("fault", [429, 503, "reset"])
def test_each_request_of_a_write_is_retried(store, fault):
    store.write(fr.range(9).write_parquet, "out")
    seen = set()

    def first_time(request):
        if request not in seen and request.method != "GET":
            seen.add(request)
            return fault

    store.proxy.fault = first_time
    store.write(fr.range(5).write_parquet, "out", mode="overwrite")
    store.proxy.fault = lambda request: None
    assert ids(store) == list(range(5))
    assert_only_parts(store)
    assert any(request.method == "PUT" for request in seen)


@on(*OBJECT_STORES)
@pytest.mark.parametrize("size", ["small", "large"])
def test_a_write_survives_the_loss_of_replies_to_requests_that_took_effect(store, size):
    store.write(fr.range(9).write_parquet, "out")
    seen = set()

    def gateway(call, fetch):
        reply, request = fetch(), (call.method, call.target)
        if call.method in ("GET", "HEAD") or request in seen:
            return reply
        seen.add(request)
        return None

    store.intercept(gateway)
    table = large_table() if size == "large" else pa.table({"id": [1, 2]})
    store.write(fr.from_arrow(table).write_parquet, "out", mode="overwrite")
    (key,) = store.listing()
    assert pq.read_table(io.BytesIO(store.get(key))).equals(table)
    assert seen


@on(*OBJECT_STORES)
def test_a_stalled_upload_times_out_and_is_retried(store):
    first, retried, waits = threading.Lock(), threading.Event(), []

    def gateway(call, fetch):
        if call.body.startswith(b"PAR1"):
            if first.acquire(blocking=False):
                waits.append(retried.wait(20))
                return None
            retried.set()
        return fetch()

    store.intercept(gateway)
    store.write(fr.range(5).write_parquet, "out", storage_options={"read_timeout": 0.5})
    assert eventually(lambda: waits) and waits == [True]
    assert ids(store) == list(range(5))


@on(*SERVERS)
@pytest.mark.parametrize("fault", [503, "stall"])
def test_a_read_gives_up_after_its_retries_and_is_never_skipped(store, fault):
    store.fill({"d/1.txt": b"1\n", "d/2.txt": b"2\n"})
    settings = {"on_error": "skip", "storage_options": {"retries": 1, "read_timeout": 0.5}}
    dataset = store.read(fr.read_binary_files, "d", **settings)
    dataset.schema()
    store.proxy.requests.clear()
    store.proxy.fault = lambda r: fault if r.method == "GET" and "2.txt" in r.path else None
    with pytest.raises(fr.StorageError, match="d/2.txt"):
        dataset.take_all()
    assert sum(r.method == "GET" and "2.txt" in r.path for r in store.proxy.requests) == 2


@on(*SERVERS)
def test_a_failing_listing_is_not_an_empty_folder(store):
    store.put("d/f.txt", b"1\n")
    store.proxy.fault = lambda request: 503 if is_listing(request) else None
    with pytest.raises(fr.StorageError, match="503") as caught:
        lines(store, "d", storage_options={"retries": 1})
    assert not isinstance(caught.value, FileNotFoundError)


@on(*SERVERS)
def test_retry_after_is_honoured(store):
    store.put("f.txt", b"1\n")
    times = []

    def gateway(call, fetch):
        if call.method != "GET" or not call.path.endswith("f.txt"):
            return fetch()
        times.append(time.monotonic())
        return Reply(429, {"Retry-After": 1}) if len(times) == 1 else fetch()

    store.intercept(gateway)
    assert lines(store, "f.txt") == ["1"]
    assert times[1] - times[0] >= 1


@on(*SERVERS)
@cached_or_not
@pytest.mark.parametrize("shards", [None, (4, 64)], ids=["chunks", "shards"])
@pytest.mark.parametrize("epochs", [0, 1])
def test_rejected_credentials_never_become_fill_values(store, tmp_path, cached, shards, epochs):
    store.fill(zarr_files(tmp_path, CHUNKS, shards=shards))
    dataset = store.read(fr.read_zarr, "z", forbidden_is_missing=True, on_error="skip")
    dataset = dataset.with_options(cache_dir=tmp_path / "cache" if cached else None)
    dataset.schema()
    for _ in range(epochs):
        assert_same(gather(dataset)["data"], CHUNKS)
    store.revoke()
    with pytest.raises(fr.StorageError, match="z/c/"):
        gather(dataset)


@on(*SERVERS)
@pytest.mark.parametrize("fault", ["revoked", "echo", 404, 500, "reset"])
def test_no_error_holds_a_secret(store, fault):
    def echo(call, _):
        text = f"{store.secret} {call.target} {call.headers}"
        return Reply(400, {}, f"<Error><Code>Bad</Code><Message>{text}</Message></Error>".encode())

    store.put("d/f.txt", b"1\n")
    if fault == "revoked":
        store.revoke()
    elif fault == "echo":
        store.intercept(echo)
    else:
        store.proxy.fault = lambda request: fault
    once = {"storage_options": {"retries": 0}}
    for action in (
        lambda: lines(store, "d/f.txt", **once),
        lambda: lines(store, "d/*", **once),
        lambda: store.write(fr.range(1).write_csv, "out", **once),
        lambda: lines(store, "d", storage_options={"secrte": store.secret}),
    ):
        with pytest.raises((fr.Error, OSError)) as caught:
            action()
        assert store.secret not in "".join(traceback.format_exception(caught.value))
