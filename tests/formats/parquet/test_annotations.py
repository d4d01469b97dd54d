"""pandas' indexes and Hugging Face's class labels, which are kept in the files' metadata."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids, flat, ids

INDEXES = [
    pd.RangeIndex(100, 150, 5, name="id"),
    pd.Index([7, 3, 900], name="id"),
    pd.RangeIndex(-1, -29, -3, name="id"),
]
IDS = [each for index in INDEXES for each in index]


@pytest.fixture
def indexed(tmp_path):
    for number, index in enumerate(INDEXES):
        frame = pd.DataFrame({"twice": 2 * index.to_numpy()}, index)
        frame.to_parquet(tmp_path / f"{number}.parquet", row_group_size=4)
    return tmp_path


@pytest.mark.parametrize("splits", [None, 15])
def test_a_named_range_index_is_a_column(indexed, splits, backend):
    dataset = fr.read_parquet(indexed, override_num_blocks=splits)
    assert dataset.to_arrow().to_pydict() == {"twice": [2 * each for each in IDS], "id": IDS}
    assert all_ids(dataset.select_columns(["id"])) == IDS
    assert all_ids(fr.read_parquet(indexed, schema=pa.schema({"id": pa.int16()}))) == IDS


@pytest.mark.parametrize(("low", "high", "read"), [(120, 126, 2), (-13, -9, 2), (150, 800, 1)])
def test_a_range_index_rules_out_row_groups(indexed, low, high, read):
    within = (pc.field("id") >= low) & (pc.field("id") < high)
    dataset = fr.read_parquet(indexed).filter(expr=within)
    assert all_ids(dataset) == [each for each in IDS if low <= each < high]
    assert f"{read} of 7 splits" in dataset.explain()


def test_a_range_index_stays_with_its_rows_in_shards_and_after_resuming(indexed):
    found = []
    for rank in range(2):
        dataset = fr.read_parquet(indexed).shuffle(seed=3).shard(rank, 2, remainder="keep")
        with dataset.iter_batches(batch_size=3) as loader:
            found.append(next(iter(loader)))
            state = loader.state_dict()
        with dataset.iter_batches(batch_size=3) as loader:
            loader.load_state_dict(state)
            found += loader
    assert sorted(flat(ids(found))) == sorted(IDS)
    assert flat(ids(found, "twice")) == [2 * each for each in flat(ids(found))]


def test_an_unnamed_range_only_fills_the_column_that_other_files_have(tmp_path):
    frame = pd.DataFrame({"x": range(5)})
    frame[2:].to_parquet(tmp_path / "a.parquet")
    assert fr.read_parquet(tmp_path).schema().names == ["x"]
    frame.iloc[[0, 4, 1]].to_parquet(tmp_path / "b.parquet")
    assert all_ids(fr.read_parquet(tmp_path), "__index_level_0__") == [2, 3, 4, 0, 4, 1]


def test_a_range_of_another_length_is_left_over_from_another_table(tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame({"x": range(10)}, INDEXES[0]))
    pq.write_table(table[4:], tmp_path / "a.parquet")
    assert fr.read_parquet(tmp_path).schema().names == ["x"]


def test_written_files_keep_only_what_pandas_may_still_believe(tmp_path):
    columns = {"n": pd.array([2**60 + 1, None, 3], "Int64"), "was": pd.array([1, 2, 3], "Int64")}
    table = pa.Table.from_pandas(pd.DataFrame(columns, pd.RangeIndex(7, 10, name="row")))
    table = table.set_column(1, "was", [[0.5, 1.5, 2.5]]).take([2, 0, 1])
    fr.from_arrow(table).select_columns(["n", "was"]).write_parquet(tmp_path / "out")
    expected = pd.DataFrame({"n": pd.array([3, 2**60 + 1, None], "Int64"), "was": [2.5, 0.5, 1.5]})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), expected)


def class_label(*names):
    return {"_type": "ClassLabel", "names": list(names)}


def with_features(columns, features):
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


NESTINGS = {
    "label": (lambda feature: feature, lambda value: value),
    "label.tag": (lambda feature: {"tag": feature}, lambda value: {"tag": value}),
    "label.kind": (
        lambda feature: {"_type": "List", "feature": {"kind": [feature]}},
        lambda value: [{"kind": [value]}],
    ),
}


@pytest.mark.parametrize("path", NESTINGS)
def test_files_that_number_their_classes_differently_are_refused(tmp_path, path):
    feature, value = NESTINGS[path]

    def put(name, *names):
        columns = {"id": [0], "label": [value(1)]}
        table = with_features(columns, {"label": feature(class_label(*names))})
        pq.write_table(table, tmp_path / f"{name}.parquet")

    put("a", "cat", "dog")
    put("b", "cat", "dog", "eel")
    schema = fr.read_parquet(tmp_path).schema()
    assert fr.read_parquet(tmp_path).to_arrow()["label"].to_pylist() == [value(1)] * 2
    put("c", "cat", "dog", "fox")
    message = f"class 2 of the ClassLabel '{path}' is 'eel' in .*b.parquet but 'fox' in .*c.parquet"
    for options in {}, {"schema": schema}, {"on_error": "skip"}:
        with pytest.raises(fr.SchemaError, match=message):
            fr.read_parquet(tmp_path, **options).to_arrow()
    assert all_ids(fr.read_parquet(tmp_path, columns=["id"])) == [0, 0, 0]


def test_so_are_datasets_until_their_labels_are_renumbered():
    pets, more, flipped = (
        fr.from_arrow(with_features({"label": [1]}, {"label": class_label(*names)}))
        for names in (["cat", "dog"], ["cat", "dog", "eel"], ["dog", "cat"])
    )
    assert pets.union(more).count() == 2
    for join in [
        lambda: pets.union(flipped),
        lambda: pets.rename_columns({"label": "y"}).union(flipped.rename_columns({"label": "y"})),
        lambda: fr.from_arrow([pets.to_arrow(), flipped.to_arrow()]),
    ]:
        with pytest.raises(fr.SchemaError, match="class 0 of the ClassLabel .* is 'cat' in one"):
            join().take_all()
    renumbered = flipped.with_column("label", pc.scalar(1) - pc.field("label"))
    assert pets.union(renumbered).take_all() == [{"label": 1}, {"label": 0}]


def test_written_files_keep_only_the_features_that_fit_their_columns(tmp_path):
    current = {
        "label": class_label("no", "yes"),
        "tags": {"_type": "List", "feature": {"_type": "Value", "dtype": "float64"}},
        "image": {"_type": "Image"},
        "pair": {"z": class_label("a"), "b": class_label("b")},
    }
    stale = {"gone": class_label("a"), "cast": class_label("a"), "decoded": {"_type": "Image"}}
    columns = {"label": [1], "tags": [[0.5]], "image": [{"bytes": b"", "path": ""}]}
    columns |= {"pair": [{"z": 0, "b": 0}], "cast": ["a"], "decoded": [[1]]}
    fr.from_arrow(with_features(columns, current | stale)).write_parquet(tmp_path / "out")
    written = json.loads(pq.read_table(tmp_path / "out").schema.metadata[b"huggingface"])
    assert written == {"info": {"features": current}}
    assert list(written["info"]["features"]["pair"]) == ["z", "b"]
