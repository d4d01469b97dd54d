"""The folders that a killed or failed write of version 0.1.0 leaves can be read and written."""

from typing import NamedTuple

import pytest

import feedrail as fr
from storage.writers import DiskFolder, S3Folder, Write
from system.faults.injectors import Remote

TOKEN = "06400000000000abcdef"
WRITING, PUBLISHING = f"_feedrail-writing-{TOKEN}", f"_feedrail-publishing-{TOKEN}"
STAGING = f"_feedrail-staging-{TOKEN}"


class State(NamedTuple):
    """Write 1 was to replace write 0, and each has three files."""

    storage: str
    records: list[str]
    staged: int = 0
    in_place: int = 0
    old: int = 3
    rows: set[int] | None = None  # The writes that a reader finds. None if it refuses the folder.


STATES = {
    "disk, begun": State("disk", [STAGING], rows={0}),
    "disk, writing": State("disk", [STAGING], staged=2, rows={0}),
    "disk, about to move": State("disk", [STAGING, PUBLISHING], staged=3, rows={0}),
    "disk, moving": State("disk", [STAGING, PUBLISHING], staged=1, in_place=2, rows={0}),
    "disk, moved": State("disk", [STAGING, PUBLISHING], in_place=3),
    "disk, deleting": State("disk", [STAGING, PUBLISHING], in_place=3, old=1),
    "disk, deleted": State("disk", [STAGING, PUBLISHING], in_place=3, old=0),
    "disk, failed to delete": State("disk", [PUBLISHING], in_place=3, old=1),
    "disk, failed to move and to undo": State("disk", [PUBLISHING], in_place=1),
    "disk, all but tidied": State("disk", [STAGING], in_place=3, old=0, rows={1}),
    "s3, begun": State("s3", [WRITING], rows={0}),
    "s3, writing": State("s3", [WRITING], in_place=2, rows={0}),
    "s3, about to publish": State("s3", [WRITING, PUBLISHING], in_place=3, rows={0}),
    "s3, published": State("s3", [PUBLISHING], in_place=3),
    "s3, deleting": State("s3", [PUBLISHING], in_place=3, old=1),
    "s3, deleted": State("s3", [PUBLISHING], in_place=3, old=0),
    "s3, withdrawn but for its marker": State("s3", [PUBLISHING], rows={0}),
}


@pytest.fixture
def left_in(request, tmp_path):
    def leave(state):
        if state.storage == "disk":
            folder = DiskFolder(tmp_path)
        else:
            server, bucket = map(request.getfixturevalue, ("server", "bucket"))
            folder = S3Folder(server, bucket.name)
        folder.write(0)
        for name in folder.names()[state.old :]:
            folder.delete(name)
        for name in state.records:
            (folder.local / name).mkdir() if name == STAGING else folder.put(name, b"")
        source = DiskFolder(tmp_path)
        source.write(1)
        for i, name in enumerate(source.names()[: state.in_place + state.staged]):
            place = f"part-{TOKEN}-{i:05}.parquet" if i < state.in_place else f"{STAGING}/{i}.tmp"
            folder.put(place, source.get(name))
        return folder

    return leave


@pytest.mark.parametrize("name", STATES)
def test_what_it_left_is_read_whole_or_refused_and_can_be_overwritten(left_in, name):
    state = STATES[name]
    folder = left_in(state)
    if state.rows is None:
        with pytest.raises(fr.DataError, match="0.1.0") as refusal:
            folder.read()
        assert state.in_place == 3 or "are whole" not in str(refusal.value)
    else:
        assert folder.read() == state.rows
        folder.write(2, "append")
        assert folder.read() == state.rows | {2}
    with pytest.raises(FileExistsError, match="already holds data"):
        folder.write(3, "error")
    folder.check_overwriting(may_keep_records=WRITING in state.records)


def test_its_marker_does_not_spoil_an_overwrite_that_cannot_delete_it(left_in):
    class KeepingMarker(Remote):
        def rm_file(self, path):
            if path.endswith(PUBLISHING):
                raise PermissionError(path)
            super().rm_file(path)

    folder = left_in(STATES["disk, deleting"])
    Write(2).to(folder.path, filesystem=KeepingMarker(None))
    assert folder.read() == {2}
