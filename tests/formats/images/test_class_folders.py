import pickle

import pytest

import feedrail as fr


@pytest.fixture
def pets(tmp_path):
    for name in ("Ant", "_rest", "cat", "_temporary", ".cache", "cat/_thumbnails"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.pgm").write_bytes(b"P2 1 1 255 9\n")
    for name in ("_none", "bee", "__MACOSX"):
        (tmp_path / name).mkdir()
    (tmp_path / "about.txt").symlink_to(tmp_path / "cat/a.pgm")
    return tmp_path


def classes(paths, labels=True):
    ds = pickle.loads(pickle.dumps(fr.read_images(paths, labels=labels)))
    return [(row["label"], row["label_name"]) for row in ds.take_all()]


@pytest.mark.ray_sample(every=3)
@pytest.mark.parametrize("pattern", ["", "*/*.pgm", "**/*.pgm"])
def test_empty_and_underscored_folders_keep_their_numbers(pets, pattern, backend):
    assert classes(pets / pattern) == [(0, "Ant"), (2, "_rest"), (4, "cat")]


def test_only_the_folders_that_are_asked_for_are_classes(pets):
    assert classes(pets / "[b-z]*/*") == [(1, "cat")]
    assert classes([pets / "Ant", pets / "bee", pets / "cat"]) == [(0, "Ant"), (2, "cat")]
    assert classes(pets, labels=["cat", "Ant"]) == [(1, "Ant"), (0, "cat")]
    assert classes(pets, labels=["cat", "Ant", "_rest"]) == [(1, "Ant"), (2, "_rest"), (0, "cat")]


def test_a_state_is_refused_only_if_a_new_folder_changes_a_number(pets):
    state = fr.read_images(pets, labels=True).iter_batches().state_dict()
    (pets / "zebra").mkdir()
    fr.read_images(pets, labels=True).iter_batches().load_state_dict(state)
    (pets / "bat").mkdir()
    with pytest.raises(fr.UsageError, match="files"):
        fr.read_images(pets, labels=True).iter_batches().load_state_dict(state)
