"""Narrow races, made certain by a filesystem that lets other writes happen within one call."""

import contextlib
import errno
import signal
import threading
from pathlib import Path

import pytest

import feedrail as fr
from storage.writers import PATIENCE_SECONDS, DiskFolder, Write, writes_read
from system.faults.injectors import ObjectStore, Remote


class Stepping(Remote):
    """Runs `meanwhile` once, before the first such call with `part` in its path."""

    def __init__(self, call, part, meanwhile):
        super().__init__(None)
        self._step, self._meanwhile = (call, part), meanwhile
        self.has_stepped = False

    def call(self, name, work, *arguments):
        call, part = self._step
        if not self.has_stepped and name == call and part in str(arguments[:1]):
            self.has_stepped = True
            self._meanwhile()
        return super().call(name, work, *arguments)


class SteppingObjectStore(Stepping, ObjectStore):
    pass


@pytest.fixture
def folder(tmp_path):
    folder = DiskFolder(tmp_path)
    folder.write(0, "error", True)
    return folder


def succeeds(write, folder, filesystem):
    try:
        write.to(folder.path, filesystem=filesystem)
    except fr.StorageError as error:
        return "The new rows are published" in str(error)
    finally:
        assert filesystem.has_stepped
    return True


def rows_or_complaint(folder):
    """For use within a filesystem's call, where the engine would catch the failure."""
    try:
        return folder.read()
    except AssertionError as error:
        return error


def test_a_read_that_a_whole_overwrite_overtakes_is_not_empty(folder):
    filesystem = Stepping("list", "part=", lambda: folder.write(10, "overwrite", True))
    assert writes_read(folder.path, filesystem=filesystem) == {10}


def test_a_read_does_not_find_an_append_without_the_overwrite_before_it(folder):
    def overwrite_and_append():
        folder.write(10, "overwrite", True)
        folder.write(1, "append", True)

    (folder.local / "part=3").mkdir()
    filesystem = Stepping("list", "part=", overwrite_and_append)
    assert writes_read(folder.path, filesystem=filesystem) in ({10}, {1, 10})


@pytest.mark.parametrize(
    ("mode", "is_elsewhere"), [("overwrite", False), ("overwrite", True), ("append", True)]
)
def test_an_outcome_that_is_slowly_written_is_not_taken_for_abandoned(folder, mode, is_elsewhere):
    has_ended = threading.Event()

    def write_second():
        filesystem = Stepping("delete", "_feedrail-writing-", has_ended.wait)
        with contextlib.suppress(FileExistsError):
            Write(2, mode).to(folder.path, filesystem=filesystem)

    def pause():
        if is_elsewhere:
            folder.disown_claims()
        second.start()
        second.join(2.5)

    second = threading.Thread(target=write_second, daemon=True)
    try:
        assert succeeds(Write(1), folder, Stepping("close", "_feedrail-outcome-", pause))
    finally:
        has_ended.set()
    second.join()
    assert folder.read() == ({1, 2} if mode == "append" else {2})


def test_a_write_that_is_overtaken_before_it_has_a_staging_folder_shows_no_row(folder):
    seen = []

    class Watched(Stepping):
        def mv(self, source, target):
            super().mv(source, target)
            seen.append(rows_or_complaint(folder))

    def overwrite():
        folder.disown_claims()
        folder.write(2)

    is_published = succeeds(Write(1), folder, Watched("makedirs", "_feedrail-staging-", overwrite))
    assert all(found == {2} for found in seen), seen
    assert folder.read() == ({1} if is_published else {2})


def test_a_write_whose_reply_is_lost_and_that_another_settles_knows_that_it_is_published(folder):
    class LosingReply(Remote):
        has_stepped = False

        def put_whole(self, path, content):
            super().put_whole(path, content)
            if "outcome" in Path(path).name and not self.has_stepped:
                self.has_stepped = True
                folder.disown_claims()
                folder.write(2, "append")
                raise OSError(errno.EIO, "the reply was lost")

    is_published = succeeds(Write(1, "append"), folder, LosingReply(None))
    assert folder.read() == ({0, 1, 2} if is_published else {0, 2})


def test_an_upload_that_outlasts_ctrl_c_and_the_next_write_stays_hidden(folder):
    may_land, has_landed = threading.Event(), threading.Event()

    def press_ctrl_c():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_land.wait(PATIENCE_SECONDS)

    class Late(SteppingObjectStore):
        def put_whole(self, path, content):
            super().put_whole(path, content)
            if may_land.is_set():
                has_landed.set()

    with pytest.raises(KeyboardInterrupt):
        Write(1).to(folder.path, filesystem=Late("close", "/part-", press_ctrl_c))
    Write(2).to(folder.path, filesystem=ObjectStore(None))
    may_land.set()
    assert has_landed.wait(PATIENCE_SECONDS)
    assert folder.read() == {2}


def test_a_new_file_under_the_name_of_a_replaced_one_is_not_deleted(tmp_path):
    def fail():
        raise OSError(errno.EIO, "the file cannot be deleted")

    folder = DiskFolder(tmp_path)
    folder.put("train.parquet", b"replaced")
    assert succeeds(Write(1), folder, Stepping("delete", "train.parquet", fail))
    folder.put("train.parquet", b"written since by another program")
    folder.write(2, "append")
    assert "train.parquet" in folder.names()
