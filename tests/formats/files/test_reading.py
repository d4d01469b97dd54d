import itertools
import os
import threading

import fsspec.implementations.memory
import pyarrow as pa
import pytest

import feedrail as fr


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_each_file_is_a_row_with_its_own_path(tmp_path):
    contents = {"a b.GZ": b"\x1f\x8b", "empty": b"", "sub/c": os.urandom(5 << 20), "z": b"\0"}
    write(tmp_path, contents | {"_SUCCESS": b"", ".hidden": b"x"})
    assert fr.read_binary_files(tmp_path, include_paths=True).take_all() == [
        {"bytes": content, "path": str(tmp_path / name)} for name, content in contents.items()
    ]


def test_small_files_share_a_split_and_a_large_one_has_its_own(tmp_path):
    write(tmp_path, {f"a{n:03}": b"x" for n in range(300)} | {"b": bytes(5 << 20), "c": b"y"})
    blocks = fr.read_binary_files(tmp_path).iter_batches(batch_size=None)
    assert [len(block["bytes"]) for block in blocks] == [300, 1, 1]


def test_an_empty_folder_has_no_rows(tmp_path):
    ds = fr.read_binary_files(tmp_path)
    assert ds.shuffle().take_all() == [] and ds.schema() == pa.schema({"bytes": pa.binary()})


def test_a_file_of_2_gib_makes_the_column_large(tmp_path):
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(2**31)
    assert fr.read_binary_files(tmp_path).schema().types == [pa.large_binary()]


def test_only_the_files_that_are_needed_are_read(tmp_path):
    ds = fr.read_binary_files(
        write(tmp_path, {f"{n:03}": bytes(100) for n in range(200)}), include_paths=True
    )
    for part in (ds.shuffle().shard(1, 4), ds.train_test_split(0.1)[1]):
        rows = len(part.take_all())
        assert part.stats().to_dict()["io"]["bytes"] == 100 * rows > 0
    paths = ds.select_columns("path")
    assert len(paths.take_all()) == 200 and paths.stats().to_dict()["io"]["requests"] == 0


def test_a_split_has_the_same_sides_as_that_of_files_of_one_row(tmp_path):
    def sides(ds):
        train, test = ds.train_test_split(0.5, seed=3)
        return [side.take_all() for side in (*train.train_test_split(0.5), test)]

    write(tmp_path, {f"{n:03}": b"%d" % n for n in range(90)})
    lines = fr.read_text(tmp_path).map(lambda row: {"bytes": row["text"].encode()})
    files = fr.read_binary_files(tmp_path, override_num_blocks=3)
    assert sides(files) == sides(lines)


def test_a_file_that_changed_after_listing_is_an_error(tmp_path):
    ds = fr.read_binary_files(write(tmp_path, {"a": b"1", "b": b"2"}))
    assert ds.count() == 2
    (tmp_path / "b").write_bytes(b"longer")
    with pytest.raises(fr.StorageError, match="/b"):
        ds.take_all()
    (tmp_path / "b").unlink()
    with pytest.raises(FileNotFoundError, match="/b"):
        ds.take_all()


def test_remote_files_of_one_split_are_fetched_together():
    together, calls = threading.Barrier(8, timeout=30), itertools.count()

    class Slow(fsspec.implementations.memory.MemoryFileSystem):
        def cat_file(self, *arguments, **options):
            next(calls)
            together.wait()
            return super().cat_file(*arguments, **options)

    store = Slow()
    store.pipe({f"/overlapped/{n}": b"%d" % n for n in range(8)})
    ds = fr.read_binary_files("/overlapped", filesystem=store).with_options(threads=1)
    assert [row["bytes"] for row in ds.take_all()] == [b"%d" % n for n in range(8)]
    assert next(calls) == 8
    store.rm("/overlapped", recursive=True)
