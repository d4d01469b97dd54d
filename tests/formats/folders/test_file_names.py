import os

import pytest

import feedrail as fr

PIXEL = b"P2 1 1 255 9\n"


def save(root, *names):
    for name in names:
        path = root / os.fsdecode(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(PIXEL)


@pytest.mark.parametrize("read", [fr.read_images, fr.read_binary_files, fr.read_text])
def test_a_name_that_is_not_utf8_is_read_but_never_given_as_another(tmp_path, read):
    save(tmp_path, "é.pgm".encode(), "é.pgm".encode("latin-1"))
    assert len(read(tmp_path).take_all()) == 2
    with pytest.raises(fr.DataError, match="the path is not UTF-8"):
        read(tmp_path, include_paths=True).take_all()


def test_two_folders_never_make_one_class(tmp_path):
    save(tmp_path, "é/a.pgm".encode(), "é/a.pgm".encode("latin-1"))
    with pytest.raises(fr.DataError, match="class folder is not UTF-8"):
        fr.read_images(tmp_path, labels=True).take_all()
