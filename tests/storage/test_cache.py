import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedrail as fr
from formats.zarr.reference import assert_same, gather, numbers, write

VALUES = numbers(16, 4096)


def upload(bucket, tmp_path, values=VALUES, shards=None):
    path = tmp_path / "s.zarr"
    write(path, values, chunks=(1, 4096), shards=shards, compressors=None, overwrite=True)
    return fr.read_zarr(bucket.upload(path), storage_options=bucket.options)


def entries(folder):
    return list(folder.rglob("*.entry"))


@pytest.mark.parametrize("shards", [None, (4, 4096)])
def test_a_second_epoch_downloads_nothing_unless_an_object_has_changed(bucket, tmp_path, shards):
    dataset = upload(bucket, tmp_path, shards=shards).with_options(cache_dir=tmp_path / "cache")
    assert_same(gather(dataset)["data"], VALUES)
    bucket.proxy.requests.clear()
    assert_same(gather(dataset)["data"], VALUES)
    assert bucket.gets("/c/") == []

    upload(bucket, tmp_path, -VALUES, shards)  # the same sizes
    with pytest.raises(fr.StorageError, match="c/0/0: the file has changed"):
        gather(dataset)
    anew = fr.read_zarr(f"{bucket.url}/s.zarr", storage_options=bucket.options)
    assert_same(gather(anew.with_options(cache_dir=tmp_path / "cache"))["data"], -VALUES)


@pytest.mark.parametrize("kind", ["parquet", "tfrecords"])
def test_files_are_cached_across_datasets(bucket, tmp_path, kind):
    path, options = f"{bucket.url}/out", {"storage_options": bucket.options}
    getattr(fr.from_numpy({"x": numbers(3000, 1024)}), f"write_{kind}")(path, **options)
    for _ in range(2):
        dataset = getattr(fr, f"read_{kind}")(path, **options).with_options(cache_dir=tmp_path)
        assert_same(gather(dataset)["x"], numbers(3000, 1024))
    assert dataset.stats().to_dict()["io"]["bytes"] == 0


def test_entries_that_a_dying_process_left_half_written_are_fetched_again(bucket, tmp_path):
    dataset = upload(bucket, tmp_path).with_options(cache_dir=tmp_path / "cache")
    gather(dataset)
    cut, hollow, flipped = [e for e in entries(tmp_path) if e.stat().st_size > 10_000][:3]
    cut.write_bytes(cut.read_bytes()[:1000])
    hollow.write_bytes(bytes(hollow.stat().st_size))
    flipped.write_bytes(b"\x01" + flipped.read_bytes()[1:])
    next(tmp_path.rglob("ledger")).write_bytes(b"\x01")

    for downloads in (3, 0):
        bucket.proxy.requests.clear()
        assert_same(gather(dataset)["data"], VALUES)
        assert len(bucket.gets("/c/")) == downloads


def test_processes_share_a_cache_within_its_limit(bucket, tmp_path, script):
    upload(bucket, tmp_path)
    cache, limit = tmp_path / "cache", 120_000
    cache.mkdir()
    (cache / "mine.entry").write_text("not the cache's")

    def rank(seed):
        source = """
            data = fr.read_zarr(url, storage_options=options).shuffle(seed, window="chunk")
            loader = data.with_options(cache_dir=cache, cache_limit=limit).iter_batches()
            print({sum(b["data"].sum(dtype="float64") for b in loader).item() for _ in range(3)})
        """
        settings = {"url": f"{bucket.url}/s.zarr", "options": bucket.options}
        return script(source, seed=seed, cache=str(cache), limit=limit, **settings)

    with ThreadPoolExecutor(3) as pool:
        for done in pool.map(rank, range(3)):
            assert done.stdout.strip() == f"{{{VALUES.sum(dtype=np.float64)}}}", done.stderr
    assert limit / 2 < sum(entry.stat().st_size for entry in entries(cache)) <= limit
    assert (cache / "mine.entry").exists()


def test_an_unusable_cache_folder_is_an_error(bucket, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(fr.StorageError, match="cache_dir .*file"):
        gather(upload(bucket, tmp_path).with_options(cache_dir=tmp_path / "file"))


def test_an_entry_for_an_object_has_the_key_that_the_first_release_gave_it(bucket, tmp_path):
    bucket.put("f", b"content")
    dataset = fr.read_binary_files(f"{bucket.url}/f", storage_options=bucket.options)
    dataset.with_options(cache_dir=tmp_path).take_all()
    head = bucket.client.head_object(Bucket=bucket.name, Key="f")
    version = f"{head['ETag']}{head['LastModified']:%Y-%m-%dT%H:%M:%SZ}"
    (entry,) = entries(tmp_path)
    assert re.search(rf"{bucket.url}/f \d+ 7 {version} 0\+7$".encode(), entry.read_bytes())
