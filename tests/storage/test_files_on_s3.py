import functools
import io
import itertools
import json
import os
import pickle

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from formats.zarr.reference import assert_same, gather, numbers, read, write
from storage.servers import KEY, SECRET, Proxy, folder_server

FORMATS = pytest.mark.parametrize("kind", ["parquet", "tfrecords"])


def parquet_bytes(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def ids(dataset):
    return gather(dataset)["id"].tolist()


def refuse_to_publish(request):
    return 403 if request.method == "DELETE" or "_feedrail-outcome" in request.path else None


@FORMATS
def test_files_are_written_and_read_back_in_each_mode(bucket, kind):
    options = {"storage_options": bucket.options}
    path = f"{bucket.url}/out"

    def put(rows, **mode):
        getattr(fr.range(rows, override_num_blocks=3), f"write_{kind}")(path, **options, **mode)
        return sorted(ids(getattr(fr, f"read_{kind}")(path, **options)))

    assert put(1000) == list(range(1000))
    with pytest.raises(FileExistsError, match=path):
        put(5)
    assert put(5, mode="append") == sorted([*range(5), *range(1000)])
    assert put(7, mode="overwrite") == list(range(7))
    assert all(kind[:8] in key and "/_" not in key for key in bucket.objects())
    assert not [r for r in bucket.proxy.requests if r.method == "PUT" and ".tmp" in r.path]


def test_files_of_an_unfinished_write_stay_hidden_and_go_with_the_next_overwrite(bucket):
    path, options = f"{bucket.url}/out", {"storage_options": bucket.options}
    fr.range(5).write_parquet(path, **options)
    # Its files arrive, but nothing that would publish them does.
    bucket.proxy.fault = refuse_to_publish
    with pytest.raises(fr.StorageError, match=path):
        fr.range(9).write_parquet(path, mode="append", **options)
    bucket.proxy.fault = lambda request: None

    assert sum(key.endswith(".parquet") for key in bucket.objects()) == 2
    assert ids(fr.read_parquet(path, **options)) == list(range(5))
    fr.range(3).write_parquet(path, mode="overwrite", **options)
    assert len(bucket.objects()) == 1


def test_a_partitions_own_folder_hides_them_too(bucket):
    path, options = f"{bucket.url}/out/site=a", {"storage_options": bucket.options}
    rows = fr.from_items([{"id": 1, "year": 2024}])
    rows.write_parquet(path, partition_cols=["year"], **options)
    bucket.proxy.fault = refuse_to_publish
    with pytest.raises(fr.StorageError, match=path):
        rows.write_parquet(path, partition_cols=["year"], mode="append", **options)
    bucket.proxy.fault = lambda request: None

    assert sum(key.endswith(".parquet") for key in bucket.objects()) == 2
    assert ids(fr.read_parquet(f"{path}/year=2024", **options)) == [1]


def test_a_glob_of_one_level_lists_no_further_unless_it_names_a_folder(bucket):
    for i, key in enumerate(["train-0.parquet", "other/1.parquet", "val-0/2.parquet"]):
        bucket.put(key, parquet_bytes(pa.table({"id": [i]})))
    reader = functools.partial(fr.read_parquet, storage_options=bucket.options)

    assert ids(reader(f"{bucket.url}/train-*")) == [0]
    listings = [r.query for r in bucket.proxy.requests if "list-type" in r.query]
    assert listings and all("delimiter" in query or "train-" in query for query in listings)
    assert ids(reader(f"{bucket.url}/val-*")) == [2]


@FORMATS
def test_a_failing_server_is_never_skipped_as_damaged_data(bucket, kind):
    path, options = f"{bucket.url}/out", {"storage_options": bucket.options | {"retries": 0}}
    getattr(fr.range(50_000), f"write_{kind}")(path, **options)
    dataset = getattr(fr, f"read_{kind}")(path, on_error="skip", **options)
    dataset.schema()
    bucket.proxy.fault = lambda request: 500
    with pytest.raises(fr.StorageError, match="gave up"):
        ids(dataset)


def test_tfrecords_are_fetched_once_in_large_ranges(bucket):
    values = np.random.default_rng(0).random((3000, 1000), "float32")
    path, options = f"{bucket.url}/out", {"storage_options": bucket.options}
    fr.from_numpy({"x": values}).write_tfrecords(path, **options)
    dataset = fr.read_tfrecords(path, override_num_blocks=2, **options)
    assert_same(gather(dataset)["x"], values)
    io = dataset.stats().to_dict()["io"]
    assert io["requests"] <= 8
    assert io["bytes"] < 1.03 * values.nbytes


def test_a_failed_write_leaves_the_old_data_and_nothing_else(bucket):
    def fail_late(batch):
        if batch["id"][-1] == 999:
            raise RuntimeError("late")
        return batch

    path, options = f"{bucket.url}/out", {"storage_options": bucket.options}
    fr.range(5).write_parquet(path, **options)
    before = bucket.objects()
    with pytest.raises(RuntimeError, match="late"):
        failing = fr.range(1000, override_num_blocks=10).map_batches(fail_late)
        failing.write_parquet(path, mode="overwrite", **options)
    assert bucket.objects() == before
    assert ids(fr.read_parquet(path, **options)) == list(range(5))


@FORMATS
@pytest.mark.parametrize("fault", [503, "reset"])
def test_one_bad_reply_in_ten_changes_nothing_written_or_read(bucket, kind, fault):
    count = itertools.count()
    bucket.proxy.fault = lambda request: fault if next(count) % 10 == 3 else None
    columns = {"id": np.arange(3000), "x": np.random.default_rng(0).random((3000, 800), "float32")}
    path, options = f"{bucket.url}/out", {"storage_options": bucket.options}
    getattr(fr.from_numpy(columns), f"write_{kind}")(path, **options)
    found = gather(getattr(fr, f"read_{kind}")(path, **options))
    for name, values in columns.items():
        assert_same(found[name], values)


def test_folders_globs_and_lists_skip_markers_and_need_no_head_per_file(bucket):
    for i in range(4):
        bucket.put(f"d/k={i % 2}/{i}.parquet", parquet_bytes(pa.table({"id": [i]})))
    bucket.put("d/_SUCCESS", b"")
    reader = functools.partial(fr.read_parquet, storage_options=bucket.options)

    assert ids(reader(f"{bucket.url}/d/")) == [0, 2, 1, 3]
    assert not [r for r in bucket.proxy.requests if r.method == "HEAD" and ".parquet" in r.path]
    assert ids(reader(f"{bucket.url}/d/*/[12].parquet")) == [2, 1]
    paths = [f"{bucket.url}/d/k=1/3.parquet", f"{bucket.url}/d/k=0/0.parquet"]
    assert gather(reader(paths, include_paths=True))["path"].tolist() == sorted(paths)
    with pytest.raises(FileNotFoundError, match=f"{bucket.url}/absent"):
        reader(f"{bucket.url}/absent").count()


def test_neighbouring_parquet_columns_are_one_request_and_others_are_not_fetched(bucket):
    rng = np.random.default_rng(0)
    table = pa.table({f"c{i}": rng.random(20_000) for i in range(20)})
    bucket.put("wide.parquet", parquet_bytes(table, use_dictionary=False))
    columns = [f"c{i}" for i in (0, 1, 2, 3, 10, 11, 12)]
    dataset = fr.read_parquet(
        f"{bucket.url}/wide.parquet", columns=columns, storage_options=bucket.options
    )
    assert dataset.to_arrow().equals(table.select(columns))
    statistics = dataset.stats().to_dict()["io"]
    assert len(bucket.gets("wide.parquet")) == 1 + 2
    assert statistics["bytes"] < 7.1 * 160_000


def test_a_file_that_shrinks_or_goes_after_listing_is_an_error(bucket):
    content = parquet_bytes(pa.table({"id": range(10_000)}))
    bucket.put("f.parquet", content)
    dataset = fr.read_parquet(f"{bucket.url}/f.parquet", storage_options=bucket.options)
    dataset.schema()
    bucket.put("f.parquet", content[:5000])
    with pytest.raises(fr.StorageError, match="f.parquet: the file has changed.*complete.$"):
        ids(dataset)
    bucket.client.delete_object(Bucket=bucket.name, Key="f.parquet")
    with pytest.raises(OSError, match="removed after"):
        ids(dataset)


def test_credentials_come_from_the_environment_or_a_given_filesystem(bucket, script):
    bucket.put("d/f.parquet", parquet_bytes(pa.table({"id": [4, 5]})))
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    env = os.environ | keys | {"AWS_ENDPOINT_URL": bucket.proxy.url}
    done = script("print(fr.read_parquet(url).take_all())", url=f"{bucket.url}/d", env=env)
    assert done.stdout.strip() == "[{'id': 4}, {'id': 5}]", done.stderr

    s3 = pyarrow.fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, endpoint_override=bucket.proxy.url
    )
    subtree = pyarrow.fs.SubTreeFileSystem(bucket.name, s3)
    for path, filesystem in [(f"{bucket.name}/d", s3), (f"{bucket.url}/d", s3), ("d", subtree)]:
        dataset = fr.read_parquet(path, filesystem=filesystem)
        assert ids(pickle.loads(pickle.dumps(dataset))) == [4, 5]


def test_credentials_appear_nowhere(bucket):
    bucket.put("f.parquet", parquet_bytes(pa.table({"id": [1, 2]})))
    dataset = fr.read_parquet(f"{bucket.url}/f.parquet", storage_options=bucket.options)
    loader = dataset.iter_batches(batch_size=1)
    list(loader)
    statistics = loader.stats()
    shown = [dataset, repr(dataset), dataset.explain(), loader, statistics, statistics.to_dict()]
    shown += [json.dumps(loader.state_dict())]
    bucket.proxy.fault = lambda request: 403
    for path, options in [
        (bucket.url, bucket.options),
        (bucket.url, bucket.options | {"secrte": SECRET}),
        (f"s3://{KEY}:{SECRET}@{bucket.name}/f.parquet", {"endpoint_url": bucket.proxy.url}),
    ]:
        with pytest.raises((fr.StorageError, ValueError)) as caught:
            fr.read_parquet(path, storage_options=options).count()
        shown.append(caught.value)
    assert not [text for text in map(str, shown) if SECRET in text or KEY in text]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("s3://b/k", {"anonymous": True}, "'anonymous'.*anon"),
        ("s3://b/k", {"client_kwargs": {"verify": False}}, "verify"),
        ("s3://b/k", {"key": "k"}, "both"),
        ("s3://b/k", {"retries": -1}, "retries"),
        (["s3://b/k", "/local"], None, "same storage"),
        ("/local", {"anon": True}, "local"),
        ("nonesuch://x", None, "nonesuch"),
    ],
)
def test_bad_storage_options_are_refused_by_name(path, options, message):
    with pytest.raises(ValueError, match=message):
        fr.read_parquet(path, storage_options=options).count()


@FORMATS
def test_any_fsspec_filesystem_is_written_and_read(kind, tmp_path):
    url = f"memory://{tmp_path.name}/out"
    getattr(fr.range(500), f"write_{kind}")(url)
    reader = getattr(fr, f"read_{kind}")
    memory = fsspec.filesystem("memory")
    wrapped = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(memory))
    assert ids(reader(url)) == list(range(500))
    for filesystem in (memory, wrapped):
        assert ids(reader(f"/{tmp_path.name}/out", filesystem=filesystem)) == list(range(500))


def test_other_arrow_filesystems_are_written_and_read(tmp_path):
    filesystem = pyarrow.fs._MockFileSystem()
    fr.range(50).write_parquet("out", filesystem=filesystem)
    assert ids(fr.read_parquet("out", filesystem=filesystem)) == list(range(50))

    values = numbers(8, 4)
    values[:2] = 0
    write(tmp_path, values, "plain", chunks=(2, 2))
    write(tmp_path, values, "sharded", chunks=(2, 2), shards=(2, 4))
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        key = "z" / file.relative_to(tmp_path)
        filesystem.create_dir(str(key.parent))
        with filesystem.open_output_stream(str(key)) as stream:
            stream.write(file.read_bytes())
    for name in ("plain", "sharded"):
        assert_same(read("z", name, filesystem=filesystem), values)


def test_http_is_read_in_ranges_with_retries_and_hides_its_query(bucket, tmp_path):
    values = numbers(12, 4)
    values[4:8] = 0
    write(tmp_path / "s.zarr", values, chunks=(2, 2), shards=(4, 4))
    bucket.upload(tmp_path / "s.zarr")
    bucket.put("f.parquet", parquet_bytes(pa.table({"id": range(100)})))
    bucket.publish()
    base = f"{bucket.proxy.url}/{bucket.name}"
    faults = iter([503, "cut"])
    bucket.proxy.fault = lambda r: next(faults, None) if r.range and "/c/0" in r.path else None

    dataset = fr.read_zarr(f"{base}/s.zarr?pass=hunter2", forbidden_is_missing=True)
    assert_same(gather(dataset)["data"], values)
    assert dataset.stats().to_dict()["io"]["retries"] == 2
    files = fr.read_parquet(f"{base}/f.parquet?pass=hunter2", include_paths=True)
    assert set(gather(files)["path"]) == {f"{base}/f.parquet"}
    assert "hunter2" not in f"{files!r} {files.explain()} {dataset!r} {dataset.explain()}"

    # fsspec calls any failure to describe a file "not found". It must not become the fill value.
    bucket.proxy.fault = lambda request: 500 if "/c/2" in request.path else None
    with pytest.raises(fr.StorageError, match="s.zarr/c/2/0: .*500") as caught:
        url = f"{base}/s.zarr?pass=hunter2"
        read(url, forbidden_is_missing=True, storage_options={"retries": 1})
    assert "hunter2" not in str(caught.value)


def test_a_web_server_that_ignores_ranges_gives_the_right_bytes(tmp_path):
    values = numbers(8, 4)
    write(tmp_path / "s.zarr", values, chunks=(2, 2), shards=(4, 4))
    pq.write_table(pa.table({"id": range(50_000)}), tmp_path / "f.parquet", row_group_size=20_000)
    with folder_server(tmp_path) as port, Proxy(port) as proxy:
        assert_same(read(f"{proxy.url}/s.zarr"), values)
        assert ids(fr.read_parquet(f"{proxy.url}/f.parquet")) == list(range(50_000))
        assert ids(fr.read_parquet(f"{proxy.url}/*.parquet")) == list(range(50_000))
        with pytest.raises(FileNotFoundError, match="absent"):
            fr.read_parquet(f"{proxy.url}/absent").count()


def test_local_files_are_read_by_url_and_through_local_filesystems(tmp_path):
    folder = tmp_path / "a b"
    fr.range(5).write_parquet(folder.as_uri())
    assert ids(fr.read_parquet(f"file://{folder}")) == list(range(5))
    for filesystem in (pyarrow.fs.LocalFileSystem(), fsspec.filesystem("file")):
        assert ids(fr.read_parquet(folder, filesystem=filesystem)) == list(range(5))


def test_partition_folders_on_a_web_server_become_columns(tmp_path):
    for year in (2023, 2024):
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table({"id": [1]}), tmp_path / f"year={year}" / "f.parquet")
    with folder_server(tmp_path) as port:
        rows = fr.read_parquet(f"http://127.0.0.1:{port}/").take_all()
    assert rows == [{"id": 1, "year": 2023}, {"id": 1, "year": 2024}]
