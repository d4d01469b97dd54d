"""A README and the like are no data, and all else in a folder is."""

import pickle
import warnings

import pytest

import feedrail as fr

FORMATS = pytest.mark.parametrize("kind", ["parquet", "tfrecords", "csv", "json"])
SIGNED = pytest.mark.parametrize("kind", ["parquet", "tfrecords"])
NOTES = {
    "README.md": "# Rows\n\nid,more\n",
    "LICENSE": "Do as you like.\n",
    "LICENSE-MIT": "",
    "docs/README.dataset.txt": "Exported today\n",
    "dataset_info.json": '{"id": 99}\n',
    "load.py": "import this\n",
}


def add(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def ids(ds):
    return sorted(row["id"] for row in ds.take_all())


def write(kind, folder, rows=4):
    getattr(fr.range(rows, override_num_blocks=rows), f"write_{kind}")(folder)
    return getattr(fr, f"read_{kind}"), sorted(folder.iterdir())


@FORMATS
@pytest.mark.ray_sample(every=8)
@pytest.mark.parametrize("options", [{}, {"on_error": "skip", "max_errors": 1}])
def test_notes_give_no_rows_no_error_and_no_warning(tmp_path, kind, options, backend):
    read, _ = write(kind, tmp_path)
    add(tmp_path, NOTES)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for ds in (read(tmp_path, **options), read(tmp_path / "*", **options).shuffle()):
            assert ids(ds) == ids(pickle.loads(pickle.dumps(ds))) == [0, 1, 2, 3]
            assert ds.count() == 4 and ds.columns() == ["id"]


@FORMATS
def test_data_is_read_whatever_its_name(tmp_path, kind):
    names = ["000000_0", "license-r-00001", "part-2.c000", "readme.dat", "authors.txt"]
    read, files = write(kind, tmp_path, len(names))
    for file, name in zip(files, names, strict=True):
        file.rename(tmp_path / name)
    add(tmp_path, {"README.txt": "Five files\n"})
    assert ids(read(tmp_path)) == [0, 1, 2, 3, 4]


@SIGNED
def test_a_signature_outranks_a_name(tmp_path, kind):
    read, files = write(kind, tmp_path)
    files[0].rename(tmp_path / "README")
    files[1].rename(tmp_path / "rows.json")
    add(tmp_path, {"LICENSE": "Do as you like.\n", "labels.txt": "cat\n"})
    assert ids(read(tmp_path)) == [0, 1, 2, 3]


@SIGNED
@pytest.mark.parametrize("name", ["000001_0", "more.{kind}", "more.csv"])
def test_a_file_that_may_have_been_data_is_still_an_error(tmp_path, kind, name):
    read, _ = write(kind, tmp_path)
    add(tmp_path, {**NOTES, name.format(kind=kind): "overwritten by something else\n"})
    with pytest.raises(fr.DataError, match=name.format(kind=kind)):
        read(tmp_path).take_all()


@SIGNED
def test_notes_alone_are_an_error_without_advice_to_skip(tmp_path, kind):
    add(tmp_path, {"README.md": "Data to follow.\n"})
    with pytest.raises(fr.DataError, match=r"README\.md is no") as raised:
        getattr(fr, f"read_{kind}")(tmp_path).take_all()
    assert "on_error" not in str(raised.value)


def test_text_that_is_asked_for_is_read(tmp_path):
    def lines(paths):
        return [row["text"] for row in fr.read_text(paths).take_all()]

    add(tmp_path, {"README.md": "about\n", "corpus.txt": "corpus\n", "script.py": "code\n"})
    assert lines(tmp_path) == ["corpus", "code"]
    assert lines(tmp_path / "*.md") == ["about"]
    assert lines([tmp_path / "README.md", tmp_path / "*.txt"]) == ["about", "corpus"]
    add(tmp_path, {"guide.md": "guide\n"})
    assert lines(tmp_path / "*.md") == ["about", "guide"]
    assert fr.read_binary_files(tmp_path).count() == 4


def test_images_without_an_ending_may_have_a_readme(tmp_path):
    add(tmp_path, {"README": "One pixel.\n", "0001": "P2 1 1 255 9\n"})
    assert [row["image"].tolist() for row in fr.read_images(tmp_path).take_all()] == [[[9]]]
