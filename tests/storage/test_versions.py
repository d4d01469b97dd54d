"""How files are told from later versions and from copies, whatever the server."""

import gzip
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import feedrail as fr
from formats.zarr.reference import numbers, write
from storage.mock_server import serve
from storage.web_mock import WebMock


def state_after_one_batch(dataset):
    with dataset.iter_batches(batch_size=1) as loader:
        next(iter(loader))
        return loader.state_dict()


def rest_of(dataset, state):
    loader = dataset.iter_batches(batch_size=1)
    loader.load_state_dict(state)
    return sum(1 for _ in loader)


def test_a_file_that_is_swapped_for_one_of_the_same_size_and_time_is_an_error(tmp_path):
    file, other = tmp_path / "a.npy", tmp_path / "other"
    np.save(file, np.arange(9, dtype="int32"))
    dataset = fr.read_numpy(file)
    dataset.schema()
    with other.open("wb") as sink:
        np.save(sink, np.arange(9, dtype="float32"))
    shutil.copystat(file, other)
    other.replace(file)
    with pytest.raises(fr.StorageError, match="a.npy: the file has changed"):
        dataset.take_all()


@pytest.mark.parametrize("changed", [0, 1, 199])
def test_a_state_knows_each_of_more_files_than_it_samples(tmp_path, changed):
    folder = tmp_path / "d"
    folder.mkdir()
    for number in range(200):
        (folder / f"{number:03}").write_bytes(b"old")
        os.utime(folder / f"{number:03}", (0, 0))
    state = state_after_one_batch(fr.read_binary_files(folder))
    shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    assert rest_of(fr.read_binary_files(tmp_path / "copy"), state) == 199

    (folder / f"{changed:03}").write_bytes(b"new")
    with pytest.raises(fr.UsageError, match="the content of .* has changed"):
        rest_of(fr.read_binary_files(folder), state)


def test_a_state_knows_a_file_that_is_longer_than_its_sample(tmp_path):
    values = numbers(5, 1 << 20)
    np.save(tmp_path / "a.npy", values)
    state = state_after_one_batch(fr.read_numpy(tmp_path / "a.npy"))
    np.save(tmp_path / "a.npy", values)
    assert rest_of(fr.read_numpy(tmp_path / "a.npy"), state) == 4

    values[2] += 1
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(fr.UsageError, match="the content of .*a.npy has changed"):
        rest_of(fr.read_numpy(tmp_path / "a.npy"), state)


def test_a_state_knows_the_chunks_of_an_array(tmp_path):
    write(tmp_path / "a", numbers(40, 4), chunks=(1, 4))
    state = state_after_one_batch(fr.read_zarr(tmp_path / "a"))
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert rest_of(fr.read_zarr(tmp_path / "copy"), state) == 39

    write(tmp_path / "a", numbers(40, 4) + 1, chunks=(1, 4), overwrite=True)
    with pytest.raises(fr.UsageError, match="has changed"):
        rest_of(fr.read_zarr(tmp_path / "a"), state)


def test_a_store_that_goes_before_its_chunks_are_read_is_not_filled(tmp_path):
    write(tmp_path / "a", numbers(4, 4), chunks=(1, 4))
    dataset = fr.read_zarr(tmp_path / "a")
    dataset.schema()
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(fr.StorageError, match="no absent chunk"):
        dataset.take_all()


def test_a_zipped_store_that_is_written_anew_is_an_error(tmp_path):
    write(tmp_path / "a", numbers(4, 4), chunks=(1, 4))
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a")
    dataset = fr.read_zarr(archive)
    dataset.take_all()
    with zipfile.ZipFile(archive, "a") as more:
        more.writestr("note", "")
    with pytest.raises(fr.StorageError, match="a.zip.*has changed"):
        dataset.take_all()


def test_saving_a_state_does_not_make_gzipped_chunks_seem_changed(tmp_path):
    site, values = WebMock(), numbers(8, 64)
    write(tmp_path, values, chunks=(1, 64), compressors=None)
    for file in filter(os.path.isfile, tmp_path.rglob("*")):
        site.put(str(file.relative_to(tmp_path)), gzip.compress(file.read_bytes()), "gzip")
    with serve(site) as url:
        loader = fr.read_zarr(url).iter_batches(batch_size=8)
        loader.state_dict()
        assert [batch["data"].tolist() for batch in loader] == [values.tolist()]


def test_files_of_an_archive_that_has_one_position_keep_their_bytes(tmp_path):
    contents = [bytes([number]) * 300_000 for number in range(40)]
    (tmp_path / "d").mkdir()
    for number, content in enumerate(contents):
        (tmp_path / f"d/{number:02}").write_bytes(content)
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "d", "d")
    dataset = fr.read_binary_files(f"tar://d::{tmp_path}/all.tar")
    for _ in range(4):
        assert [row["bytes"] for row in dataset.take_all()] == contents
