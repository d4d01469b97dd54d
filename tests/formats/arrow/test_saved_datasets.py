"""read_arrow on what Hugging Face `datasets` leaves on a disk."""

import importlib
import json
import shutil

import numpy as np
import pytest

import feedrail as fr
from feedrail._cli import main


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            patch.setenv(name, "1")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf")))
        import datasets

        datasets.disable_progress_bars()
        yield datasets


@pytest.fixture(scope="module")
def original(datasets, tmp_path_factory):
    features = datasets.Features(
        id=datasets.Value("int64"),
        label=datasets.ClassLabel(names=["no", "yes"]),
        grid=datasets.Array2D((2, 2), "int32"),
    )

    def split(ids):
        rows = {"id": ids, "label": [n % 2 for n in ids], "grid": [[[n, 0], [0, n]] for n in ids]}
        return datasets.Dataset.from_dict(rows, features)

    folder = tmp_path_factory.mktemp("saved")
    both = datasets.DatasetDict(train=split(list(range(9))), test=split([20, 21]))
    both.save_to_disk(folder, num_shards={"train": 3, "test": 1})
    train = datasets.load_from_disk(str(folder / "train"))
    train.shuffle(seed=0).map(lambda row: {"id": -1})
    assert len(list(folder.glob("train/cache-*.arrow"))) == 2
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "saved")


def ids(paths):
    return fr.read_arrow(paths).to_arrow()["id"].to_pylist()


def change_state(folder, change):
    state = json.loads((folder / "state.json").read_text())
    change(state)
    (folder / "state.json").write_text(json.dumps(state))


def test_a_split_has_its_rows_and_tensors_and_none_of_its_caches(saved, capsys):
    assert ids(saved / "train") == ids(f"{saved}/train/*.arrow") == list(range(9))
    grids = fr.read_arrow(saved / "test").take_batch(2)["grid"]
    assert np.array_equal(grids, [np.eye(2) * 20, np.eye(2) * 21])
    assert main(["inspect", str(saved / "train"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 9


def test_the_state_gives_the_files_and_their_order(datasets, saved):
    train = saved / "train"
    shutil.copy(train / "data-00000-of-00003.arrow", train / "data-00000-of-00001.arrow")
    change_state(train, lambda state: state["_data_files"].reverse())
    assert ids(train) == list(datasets.load_from_disk(str(train))["id"]) != list(range(9))
    (train / "data-00001-of-00003.arrow").unlink()
    with pytest.raises(FileNotFoundError, match=r"state\.json names the file 'data-00001"):
        ids(train)


def test_splits_are_mixed_only_on_request(saved):
    with pytest.raises(fr.UsageError, match=r"splits \['train', 'test'\].*saved/train"):
        ids(saved)
    assert ids([saved / "train", saved / "test"]) == [20, 21, *range(9)]


def test_nor_are_those_in_the_librarys_cache(datasets, tmp_path):
    for name in ("train", "test"):
        (tmp_path / f"{name}.txt").write_text(f"{name}\n")
    builder = importlib.import_module("datasets.packaged_modules.text.text").Text(
        cache_dir=str(tmp_path / "cache"),
        data_files={name: str(tmp_path / f"{name}.txt") for name in ("train", "test")},
    )
    builder.download_and_prepare()
    with pytest.raises(fr.UsageError, match=r"splits \['test', 'train'\]"):
        fr.read_arrow(builder.cache_dir).count()
    assert fr.read_arrow(f"{builder.cache_dir}/*-test*.arrow").take_all() == [{"text": "test"}]


def test_rows_that_old_versions_picked_by_indices_are_refused(saved):
    indices = {"_indices_data_files": [{"filename": "indices.arrow"}]}
    change_state(saved / "train", lambda state: state.update(indices))
    with pytest.raises(fr.DataError, match="file of indices"):
        ids(saved / "train")


def test_classes_that_are_numbered_differently_are_refused(datasets, saved):
    features = datasets.Features(label=datasets.ClassLabel(names=["yes", "no"]))
    datasets.Dataset.from_dict({"label": [0]}, features).save_to_disk(saved / "other")
    with pytest.raises(fr.SchemaError, match="class 0 of the ClassLabel 'label'"):
        ids([saved / "other", saved / "test"])
