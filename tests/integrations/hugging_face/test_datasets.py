"""`from_arrow` gives the rows that iterating a Hugging Face dataset gives."""

import pickle

import numpy as np
import pytest

import feedrail as fr
from support import all_ids, flat, ids


@pytest.fixture(scope="module")
def hf(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
            patch.setenv(name, "1")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hf")))
        import datasets

        datasets.disable_progress_bars()
        yield datasets


@pytest.fixture(scope="module")
def stored(hf, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("stored"))
    rows = [{"id": n, "text": f"t{n}", "tokens": [n] * (n % 3), "label": n % 2} for n in range(50)]
    made = hf.Dataset.from_list(rows).cast_column("label", hf.ClassLabel(names=["no", "yes"]))
    made.save_to_disk(folder, num_shards=3)
    return hf.load_from_disk(folder)


VIEWS = {
    "whole": lambda rows: rows,
    "range": lambda rows: rows.select(range(10, 30)),
    "picked": lambda rows: rows.select([40, 3, 3, 17]),
    "none": lambda rows: rows.select([]),
    "shuffled": lambda rows: rows.shuffle(1).select(range(20)),
    "sorted": lambda rows: rows.sort("id", reverse=True),
    "filtered": lambda rows: rows.filter(lambda row: row["label"], keep_in_memory=True),
    "split": lambda rows: rows.train_test_split(0.2, seed=1)["test"],
    "some columns": lambda rows: rows.shuffle(2).with_format(None, columns=["text"]),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_the_rows_are_those_selected_in_their_order(stored, view, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("feedrail._readers.foreign._MOST_COPIED_BYTES", 0)
        monkeypatch.setattr("feedrail._readers.foreign._GATHERED_ROWS", 8)
    given = VIEWS[view](stored)
    dataset = fr.from_arrow(given)
    assert dataset.take_all() == pickle.loads(pickle.dumps(dataset)).take_all() == list(given)
    assert dataset.columns() == (["text"] if view == "some columns" else stored.column_names)


def test_the_format_of_the_given_dataset_is_neither_used_nor_changed(stored):
    given = stored.with_format("pandas")
    assert fr.from_arrow(given).take_all() == list(stored)
    assert given.format["type"] == "pandas"


def test_arrays_of_fixed_shape_become_tensors(hf):
    values = np.arange(12, dtype="float32").reshape(3, 2, 2)
    features = hf.Features(
        fixed=hf.Array2D((2, 2), "float32"), ragged=hf.Array2D((None, 1), "int8")
    )
    columns = {
        "fixed": [values[0].tolist(), None, values[2].tolist()],
        "ragged": [[[1]], [], [[2], [3]]],
    }
    dataset = fr.from_arrow(hf.Dataset.from_dict(columns, features).select([2, 1, 0]))
    values[1] = np.nan
    np.testing.assert_array_equal(dataset.take_batch()["fixed"], values[::-1], strict=True)
    assert dataset.to_arrow()["ragged"].to_pylist() == columns["ragged"][::-1]


def test_an_iterable_dataset_is_read_only_when_needed(stored):
    seen = []
    given = stored.to_iterable_dataset(3).map(
        lambda row: {"twice": seen.append(1) or 2 * row["id"]}
    )
    dataset = fr.from_arrow(given)
    assert not seen
    assert dataset.take_all() == dataset.take_all() == list(given)


def test_a_transform_or_a_dict_of_splits_is_refused_with_a_remedy(hf, stored):
    with pytest.raises(TypeError, match="from_torch"):
        fr.from_arrow(stored.with_transform(lambda batch: batch))
    with pytest.raises(TypeError, match="'train'"):
        fr.from_arrow(hf.DatasetDict(train=stored))


def test_images_that_are_files_of_their_own_decode_once_embedded(hf, tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5\n2 1\n255\n\x01\x02")
    data = hf.Dataset.from_dict({"image": [str(tmp_path / "a.pgm")]})
    data = data.cast_column("image", hf.Image())
    with pytest.raises(fr.SchemaError, match="embed_table_storage"):
        fr.from_arrow(data).decode_images().take_all()
    embedded = data.with_format("arrow").map(hf.table.embed_table_storage, batched=True)
    assert fr.from_arrow(embedded).decode_images().take(1)[0]["image"].tolist() == [[1, 2]]


def test_ranks_share_the_shards_of_an_iterable_dataset(stored):
    given = stored.select_columns(["id", "label"]).to_iterable_dataset(3)
    dataset = fr.from_arrow(given.filter(lambda row: row["label"]))
    shares = [all_ids(dataset.shard(rank, 3, remainder="keep")) for rank in range(3)]
    assert all(shares) and sorted(flat(shares)) == list(range(1, 50, 2))


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: rows.take(20),
        lambda rows: rows.skip(20),
        lambda rows: rows.shuffle(1, buffer_size=10),
        lambda rows: rows.map(lambda row, place: {"place": place}, with_indices=True),
        lambda rows: rows.map(lambda rows: rows, batched=True, batch_size=8, drop_last_batch=True),
    ],
)
def test_an_iterable_dataset_whose_steps_span_shards_keeps_its_rows(stored, view):
    given = view(stored.to_iterable_dataset(3))
    assert fr.from_arrow(given).take_all() == list(given)


def test_an_iterable_dataset_finishes_an_epoch_of_ordering_1_as_one_split(stored):
    dataset = fr.from_arrow(stored.to_iterable_dataset(3))
    loader = dataset._then("with_options", ordering=1).iter_batches(batch_size=30)
    batches = iter(loader)
    next(batches)
    resumed = dataset.iter_batches()
    resumed.load_state_dict(loader.state_dict())
    assert flat(ids(resumed)) == list(range(30, 50))
