"""Files that change, on every kind of store."""

import json
import re
import time

import numpy as np
import pytest

import feedrail as fr
from formats.zarr.reference import numbers
from storage.conformance.common import CHUNKS, cached_or_not, column, on, parquet, zarr_files
from storage.stores import KINDS

replaced_or_deleted = pytest.mark.parametrize("change", ["replaced", "deleted"])


def change_file(store, key, change, content):
    assert len(content) == len(store.get(key)) and content != store.get(key)
    time.sleep(0.02)  # A file's time of modification moves in ticks.
    if change == "replaced":
        store.put(key, content)
    else:
        store.delete(key)


def small_loader(dataset, cache):
    """One that cannot fetch far ahead."""
    dataset = dataset.with_options(memory_limit="1MiB", threads=1, cache_dir=cache or None)
    return dataset.iter_batches(batch_size=None, prefetch_batches=1)


def assert_fails_on(key, batches):
    with pytest.raises(OSError, match=re.escape(key)) as caught:
        list(batches)
    assert isinstance(caught.value, fr.StorageError | FileNotFoundError)


@on(*KINDS)
@cached_or_not
@replaced_or_deleted
def test_a_file_that_changes_during_an_epoch_is_an_error(store, tmp_path, cached, change):
    old, new = parquet(np.zeros(20_000)), parquet(np.ones(20_000))
    store.fill({f"d/{number:02}.parquet": old for number in range(24)})
    dataset = store.read(fr.read_parquet, "d", on_error="skip")
    with small_loader(dataset, cached and tmp_path / "cache") as loader:
        batches = iter(loader)
        next(batches)
        change_file(store, "d/23.parquet", change, new)
        assert_fails_on("d/23.parquet", batches)


@on(*KINDS)
def test_a_file_that_is_replaced_while_it_is_read_is_an_error(store):
    old, new = (parquet(np.full(500_000, value), row_group_size=20_000) for value in (1, 2))
    store.put("f.parquet", old)
    with small_loader(store.read(fr.read_parquet, "f.parquet"), None) as loader:
        batches = iter(loader)
        next(batches)
        change_file(store, "f.parquet", "replaced", new)
        assert_fails_on("f.parquet", batches)


@on(*KINDS)
@pytest.mark.parametrize("value", [1, "text", [1, 2]], ids=["flat", "text", "nested"])
def test_a_stores_failure_keeps_its_kind_on_its_way_through_parquet(store, value):
    store.put("f.parquet", parquet([value] * 100))
    dataset = store.read(fr.read_parquet, "f.parquet", on_error="skip")
    assert len(dataset.take_all()) == 100
    store.delete("f.parquet")
    with pytest.raises(FileNotFoundError, match=r"f.parquet: the file was removed [a-z ]+\.$"):
        dataset.take_all()


@on(*KINDS)
@cached_or_not
@replaced_or_deleted
@pytest.mark.parametrize("layout", ["folder", "file", "chunks", "shards"])
def test_a_file_that_changes_between_epochs_is_an_error(store, tmp_path, cached, change, layout):
    if layout in ("folder", "file"):
        key, new = "d/2.txt", b"new\n"
        store.fill({"d/1.txt": b"old\n", key: b"old\n"})
        dataset = store.read(fr.read_text, "d" if layout == "folder" else key)
    else:
        key, shards = "z/c/1/0", (4, 64) if layout == "shards" else None
        store.fill(zarr_files(tmp_path, CHUNKS, shards=shards))
        new = zarr_files(tmp_path, -CHUNKS, shards=shards)[key]
        dataset = store.read(fr.read_zarr, "z")
    loader = dataset.with_options(cache_dir=tmp_path / "cache" if cached else None).iter_batches()
    assert list(loader)
    change_file(store, key, change, new)
    assert_fails_on(key, loader)


@on(*KINDS)
@cached_or_not
def test_a_shard_that_is_replaced_while_it_is_read_is_an_error(store, tmp_path, cached):
    values = numbers(32, 40_000)
    store.fill(zarr_files(tmp_path, values, shards=values.shape))
    new = zarr_files(tmp_path, -values, shards=values.shape)["z/c/0/0"]
    with small_loader(store.read(fr.read_zarr, "z"), cached and tmp_path / "cache") as loader:
        batches = iter(loader)
        next(batches)
        change_file(store, "z/c/0/0", "replaced", new)
        assert_fails_on("z/c/0/0", batches)


@on(*KINDS)
def test_a_new_dataset_reads_the_new_content_past_the_cache(store, tmp_path):
    for content in ("old", "new"):
        time.sleep(0.02)
        store.put("d/f.txt", content.encode())
        dataset = store.read(fr.read_text, "d").with_options(cache_dir=tmp_path / "cache")
        assert column(dataset, "text") == [content]


@on(*KINDS)
@pytest.mark.parametrize("reader", [fr.read_parquet, fr.read_csv])
def test_a_state_follows_the_content_of_the_files_and_not_their_place(store, disk, reader):
    def encode(first):
        values = range(first, first + 10)
        text = "\n".join(["id", *map(str, values)]).encode()
        return parquet(values) if reader is fr.read_parquet else text

    def resume(place, path):
        loader = place.read(reader, path).iter_batches(batch_size=5)
        loader.load_state_dict(state)
        return [value for batch in loader for value in batch["id"].tolist()]

    for place, folder in [(store, "d"), (store, "copy"), (disk, "elsewhere")]:
        place.fill({f"{folder}/{first}": encode(first) for first in (10, 20, 30)})
    with store.read(reader, "d").iter_batches(batch_size=5) as loader:
        next(iter(loader))
        state = json.loads(json.dumps(loader.state_dict()))

    assert resume(store, "copy") == resume(disk, "elsewhere") == list(range(15, 40))
    change_file(store, "d/20", "replaced", encode(70))
    with pytest.raises(fr.UsageError, match="files"):
        resume(store, "d")
