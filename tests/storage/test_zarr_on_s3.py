import itertools
import threading
from collections import Counter

import numpy as np
import pytest
from zarr import codecs

import feedrail as fr
from formats.zarr.reference import assert_same, gather, numbers, read, write
from storage.servers import SECRET

VALUES = numbers(24, 4, 100)


@pytest.fixture
def store(bucket, tmp_path):
    """24 chunks."""
    write(tmp_path / "s.zarr", VALUES, "u", chunks=(4, 1, 100))
    return bucket.upload(tmp_path / "s.zarr")


def on(key, fault):
    return lambda request: fault if request.path.endswith(key) else None


def test_an_anonymous_reader_needs_only_get_and_no_listing(bucket, store):
    bucket.publish()
    options = {"anon": True, "client_kwargs": {"endpoint_url": bucket.proxy.url}}
    dataset = fr.read_zarr(store, "u", storage_options=options)
    assert_same(gather(dataset)["u"], VALUES)

    assert {(r.method, r.query) for r in bucket.proxy.requests} == {("GET", "")}
    objects = bucket.client.list_objects_v2(Bucket=bucket.name, Prefix="s.zarr/u/c")["Contents"]
    io = {"requests": 24, "bytes": sum(each["Size"] for each in objects), "retries": 0}
    assert dataset.stats().to_dict()["io"].items() >= io.items()


@pytest.mark.parametrize("batch_size", [1, 3, 4, 7, 100])
def test_each_touched_chunk_is_fetched_once_at_any_batch_size(bucket, tmp_path, batch_size):
    write(tmp_path / "s.zarr", VALUES, "u", chunks=(4, 1, 100))
    write(tmp_path / "s.zarr", np.arange(24), "label", chunks=(10,))
    store = bucket.upload(tmp_path / "s.zarr")
    dataset = fr.read_zarr(
        store, ["u", "label"], select=np.s_[:, 1:3], storage_options=bucket.options
    )
    found = gather(dataset.shuffle(window="chunk"), batch_size)

    assert_same(found["u"], VALUES[found["label"], 1:3])
    fetched = Counter(r.path.partition("s.zarr/")[2] for r in bucket.gets("/c/"))
    expected = [f"u/c/{i}/{j}/0" for i in range(6) for j in (1, 2)]
    assert fetched == Counter([*expected, "label/c/0", "label/c/1", "label/c/2"])


def test_requests_overlap_beyond_the_number_of_threads(bucket, store):
    # None is answered until twelve are waiting: the chunks of three steps.
    crowd = threading.Event()

    def fault(request):
        if len(bucket.gets("/c/")) >= 12:
            crowd.set()
        return "stall" if "/c/" in request.path and not crowd.is_set() else None

    bucket.proxy.fault = fault
    options = bucket.options | {"read_timeout": 1}
    dataset = fr.read_zarr(store, "u", storage_options=options).with_options(threads=1)
    assert_same(gather(dataset)["u"], VALUES)
    assert len({request.path for request in bucket.gets("/c/")[:12]}) == 12


def test_steps_that_wait_for_chunks_never_block_each_other(bucket, store):
    bucket.proxy.latency = 0.01
    for threads in (1, 2, 3):
        dataset = fr.read_zarr(store, "u", storage_options=bucket.options)
        assert_same(gather(dataset.with_options(threads=threads))["u"], VALUES)


def test_fetching_ahead_keeps_within_the_memory_limit(bucket, tmp_path):
    values = numbers(24, 4, 1 << 16)
    write(tmp_path / "s.zarr", values, chunks=(1, 1, 1 << 16), compressors=None)
    dataset = fr.read_zarr(bucket.upload(tmp_path / "s.zarr"), storage_options=bucket.options)
    dataset = dataset.with_options(memory_limit="8MiB")
    bucket.proxy.latency = 0.01
    assert_same(gather(dataset)["data"], values)
    assert dataset.stats().to_dict()["memory"]["peak_bytes"] <= 8 << 20


@pytest.mark.parametrize("fault", [500, 502, 503, 429, "reset", "cut", "stall"])
def test_a_failing_chunk_is_retried_then_raised_and_never_filled(bucket, store, fault):
    bucket.proxy.fault = on("c/2/1/0", fault)
    options = bucket.options | {"retries": 1, "read_timeout": 1}
    with pytest.raises(fr.StorageError, match=r"s\.zarr/u/c/2/1/0: .*after 2 attempts") as caught:
        read(store, "u", storage_options=options, on_error="skip")
    assert len(bucket.gets("c/2/1/0")) >= 2
    assert SECRET not in str(caught.value)


def test_only_a_definite_not_found_is_filled(bucket, store):
    bucket.client.delete_object(Bucket=bucket.name, Key="s.zarr/u/c/2/1/0")
    expected = VALUES.copy()
    expected[8:12, 1] = 0
    dataset = fr.read_zarr(store, "u", storage_options=bucket.options)
    assert_same(gather(dataset)["u"], expected)
    assert dataset.stats().to_dict()["io"]["missing_chunks"] == 1


def test_a_vanished_bucket_or_an_empty_object_is_not_an_absent_chunk(bucket, store):
    dataset = fr.read_zarr(store, "u", storage_options=bucket.options)
    bucket.put("s.zarr/u/c/0/0/0", b"")
    with pytest.raises(fr.DataError, match="c/0/0/0"):
        gather(dataset)
    bucket.proxy.fault = lambda request: "no bucket"
    with pytest.raises(fr.StorageError, match="no such bucket"):
        gather(dataset)


def test_a_store_in_a_bucket_that_does_not_exist_is_a_missing_path(bucket):
    bucket.proxy.fault = lambda request: "no bucket"
    with pytest.raises(FileNotFoundError, match="s.zarr: no such bucket"):
        fr.read_zarr(f"{bucket.url}/s.zarr", "u", storage_options=bucket.options).count()


def test_a_forbidden_chunk_raises_unless_that_is_said_to_mean_absent(bucket, store):
    # A bucket that may not be listed answers so for every key that it lacks.
    lacking = (".zarray", ".zattrs", "c/0/3/0")
    bucket.proxy.fault = lambda request: 403 if request.path.endswith(lacking) else None
    with pytest.raises(fr.StorageError, match="u/c/0/3/0: .*403.*forbidden_is_missing"):
        read(store, "u", storage_options=bucket.options)
    assert len(bucket.gets("c/0/3/0")) == 1

    expected = VALUES.copy()
    expected[:4, 3] = 0
    found = read(store, "u", storage_options=bucket.options, forbidden_is_missing=True)
    assert_same(found, expected)


def test_rejected_credentials_are_never_an_absent_chunk(bucket, store):
    bucket.proxy.fault = on("c/0/3/0", "bad key")
    with pytest.raises(fr.StorageError, match="InvalidAccessKeyId"):
        read(store, "u", storage_options=bucket.options, forbidden_is_missing=True)


def test_a_private_store_read_anonymously_is_denied_not_missing(bucket, store):
    bucket.proxy.fault = lambda request: 403
    with pytest.raises(fr.StorageError, match="access denied.*credentials"):
        read(store, "u", storage_options={"anon": True, "endpoint_url": bucket.proxy.url})


@pytest.mark.parametrize("fault", [503, "cut"])
@pytest.mark.parametrize("shards", [None, (8, 4, 100)])
def test_one_bad_reply_in_ten_changes_nothing_but_the_retries(bucket, tmp_path, fault, shards):
    write(tmp_path / "s.zarr", VALUES, chunks=(2, 1, 100), shards=shards)
    dataset = fr.read_zarr(bucket.upload(tmp_path / "s.zarr"), storage_options=bucket.options)
    dataset.schema()
    count, spoiled = itertools.count(), []

    def sometimes(request):
        if "/c/" in request.path and request.method == "GET" and next(count) % 10 == 0:
            spoiled.append(request)
            return fault

    bucket.proxy.fault = sometimes
    assert_same(gather(dataset)["data"], VALUES)
    assert dataset.stats().to_dict()["io"]["retries"] == len(spoiled) > 1


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize("location", ["start", "end"])
def test_shards_are_read_in_parts_and_each_index_once(bucket, tmp_path, location, checksum):
    values = numbers(16, 4, 1024)
    values[4:6] = 0
    sharding = codecs.ShardingCodec(
        chunk_shape=(2, 1, 1024),
        index_codecs=[codecs.BytesCodec(), codecs.Crc32cCodec()][: 1 + checksum],
        index_location=location,
    )
    write(tmp_path / "s.zarr", values, chunks=(8, 4, 1024), serializer=sharding, compressors=None)
    store = bucket.upload(tmp_path / "s.zarr")
    dataset = fr.read_zarr(store, select=np.s_[:, 2], storage_options=bucket.options)
    assert_same(gather(dataset)["data"], values[:, 2])

    chunk_bytes, index_bytes = 2 * 1024 * 4, 16 * 16 + 4 * checksum
    io = dataset.stats().to_dict()["io"]
    assert (io["bytes"], io["missing_chunks"]) == (7 * chunk_bytes + 2 * index_bytes, 1)
    assert len(bucket.gets("/c/")) == 7 + 2


def test_later_shards_are_looked_up_while_memory_allows_only_one_to_be_read(bucket, tmp_path):
    values = numbers(12, 1 << 18)
    write(tmp_path / "s.zarr", values, chunks=(2, 1 << 17), shards=(2, 1 << 18), compressors=None)
    options = bucket.options | {"read_timeout": 1, "retries": 2}
    dataset = fr.read_zarr(bucket.upload(tmp_path / "s.zarr"), storage_options=options)

    def looked_up():
        return [r.path for r in bucket.proxy.requests if r.method == "HEAD" and "/c/" in r.path]

    def fault(request):
        wants_chunks = request.method == "GET" and "/c/" in request.path
        return "stall" if wants_chunks and len(looked_up()) < 4 else None

    bucket.proxy.fault = fault
    assert_same(gather(dataset.with_options(memory_limit="4MiB", threads=1))["data"], values)
    assert len(looked_up()) == len(set(looked_up())) == 6


def test_neighbours_in_a_shard_are_one_request(bucket, tmp_path):
    write(tmp_path / "s.zarr", VALUES, chunks=(24, 1, 10), shards=(24, 4, 100))
    assert_same(read(bucket.upload(tmp_path / "s.zarr"), storage_options=bucket.options), VALUES)
    assert len(bucket.gets("/c/")) == 2


def test_a_shard_shorter_than_its_index_says_is_an_error(bucket, tmp_path):
    sharding = codecs.ShardingCodec(chunk_shape=(4, 4, 100), index_location="start")
    write(tmp_path / "s.zarr", VALUES, chunks=(24, 4, 100), serializer=sharding, compressors=None)
    shard = tmp_path / "s.zarr/c/0/0/0"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(fr.DataError, match="c/0/0/0: .*index.*inner chunk 5"):
        read(bucket.upload(tmp_path / "s.zarr"), storage_options=bucket.options)


def test_objects_far_larger_than_expected_read_whole(bucket, tmp_path):
    values = np.array(["x" * 3_000_000, "y"], np.dtypes.StringDType())
    write(tmp_path / "s.zarr", values, compressors=None, attributes={"long": "z" * 600_000})
    assert_same(read(bucket.upload(tmp_path / "s.zarr"), storage_options=bucket.options), values)
