"""Local folders with symbolic links in them."""

import pytest

import feedrail as fr
from support import all_ids


@pytest.fixture
def raw(tmp_path):
    fr.range(3).write_parquet(tmp_path / "raw")
    (tmp_path / "data").mkdir()
    return tmp_path / "raw"


def test_links_to_files_and_folders_are_read(raw, tmp_path):
    (tmp_path / "data/folder").symlink_to(raw)
    (tmp_path / "data/one.parquet").symlink_to(next(raw.iterdir()))
    assert all_ids(fr.read_parquet(tmp_path / "data")) == [0, 1, 2] * 2


@pytest.mark.parametrize("pattern", ["data", "data/*.parquet", "*/b.parquet"])
def test_a_link_without_its_target_is_an_error_and_not_fewer_rows(raw, tmp_path, pattern):
    (tmp_path / "data/a.parquet").symlink_to(next(raw.iterdir()))
    (tmp_path / "data/b.parquet").symlink_to(tmp_path / "unmounted/b.parquet")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet: the link's target is missing"):
        fr.read_parquet(tmp_path / pattern).count()
    assert fr.read_parquet(tmp_path / "data/a*").count() == 3


def test_so_is_one_in_the_place_of_a_folder(raw, tmp_path):
    (tmp_path / "2023").symlink_to(tmp_path / "unmounted")
    with pytest.raises(FileNotFoundError, match="2023: the link's target is missing"):
        fr.read_parquet(tmp_path / "*/*.parquet").count()


def test_a_folder_that_cannot_be_listed_matters_only_if_it_could_hold_wanted_files(raw):
    for name in ("lost+found", ".Trash"):
        (raw / name).mkdir()
        (raw / name / "again").symlink_to(raw / name)
    assert fr.read_parquet(raw / "*.parquet").count() == 3
    with pytest.raises(fr.StorageError, match=r"lost\+found/again leads back to a folder"):
        fr.read_parquet(raw).count()
    (raw / "lost+found/again").unlink()
    assert fr.read_parquet(raw).count() == 3


def test_overwriting_deletes_nothing_behind_a_link(raw, tmp_path):
    out = tmp_path / "data"
    (out / "extra").symlink_to(raw)
    with pytest.raises(FileExistsError, match="extra is a link to a folder"):
        fr.range(5).write_parquet(out, mode="overwrite")
    assert [path.name for path in out.iterdir()] == ["extra"]

    (out / "extra").unlink()
    (out / "old.parquet").symlink_to(next(raw.iterdir()))
    (out / "broken.parquet").symlink_to(tmp_path / "absent")
    fr.range(5).write_parquet(out, mode="overwrite")
    assert all_ids(fr.read_parquet(out)) == list(range(5))
    assert all_ids(fr.read_parquet(raw)) == [0, 1, 2]
