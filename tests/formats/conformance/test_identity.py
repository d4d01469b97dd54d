"""A row's number in the source, and its side of a split, whatever else the plan does."""

import shutil

import pyarrow.compute as pc
import pytest

import feedrail as fr
from formats.conformance.formats import FORMATS
from formats.conformance.rows import SMALL, Stored

BUILT_IN = [form for form in FORMATS if form.name != "records"]
FILE_FORMATS = [form for form in FORMATS if form.name != "zarr"]


def held_out(stored, dataset=None):
    dataset = stored.read() if dataset is None else dataset
    return set(stored.numbers(dataset.train_test_split(0.3, seed=5)[1]))


@pytest.mark.ray_sample(every=6)
@pytest.mark.parametrize("form", BUILT_IN, ids=lambda form: form.name)
def test_row_ids_are_the_rows_numbers(large, backend):
    whole, recut = (large.read(include_row_ids=True, override_num_blocks=n) for n in (None, 7))
    train, _ = whole.train_test_split(0.3)
    for dataset in (
        recut.filter(expr=pc.field("row_id") > 140),
        whole.shuffle(seed=1, window=32).shard(1, 3),
        train.limit(100).shuffle(seed=1, window=32).shard(0, 2, remainder="keep"),
    ):
        table = dataset.to_arrow()
        assert table.num_rows > 10
        assert table["row_id"].to_pylist() == large.form.numbers(table)


@pytest.mark.ray_sample(every=6)
def test_a_side_does_not_depend_on_the_cut(large, backend):
    test = held_out(large)
    assert 35 < len(test) < 85
    assert held_out(large, large.read(override_num_blocks=7)) == test
    assert held_out(large, large.read().shuffle(seed=2, window=32)) == test
    assert held_out(large, large.read().limit(160)) == {n for n in test if n < 160}

    train, _ = large.read().train_test_split(0.3, seed=5)
    inner, held = train.train_test_split(0.5, seed=5)
    shards = [held.shuffle(seed=3, window=32).shard(r, 3, remainder="keep") for r in range(3)]
    parts = [list(test), large.numbers(inner), *map(large.numbers, shards)]
    assert all(parts) and sorted(n for part in parts for n in part) == large.all


@pytest.mark.parametrize("form", FILE_FORMATS, ids=lambda form: form.name)
def test_a_side_survives_another_file_and_a_move(small, tmp_path):
    test = held_out(small)
    moved = Stored(small.form, shutil.copytree(small.folder, tmp_path / "elsewhere"), small.all)
    small.form.save(moved.folder / "a first part", range(100, 107), SMALL.width)
    assert 0 < len(test) < 36 and {n for n in held_out(moved) if n < 100} == test
    files = sorted(path for path in moved.folder.glob("part*") if path.is_file())
    for paths in [files, f"{moved.folder}/part*"] if files else []:
        assert held_out(moved, small.form.read(paths)) == test


def lines(path, numbers):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f'{{"id": {n}, "fill": "{"x" * 500}"}}\n' for n in numbers))
    return path


def ids(dataset, column="id"):
    return dataset.to_arrow()[column].to_pylist()


def test_listed_files_of_one_name_are_told_apart(tmp_path):
    files = [lines(tmp_path / f"day{n:03}" / "rows.jsonl", [n]) for n in range(100)]
    test = ids(fr.read_json(files).train_test_split(0.5)[1])
    assert 30 < len(test) < 70
    assert ids(fr.read_json(files[10:]).train_test_split(0.5)[1]) == [n for n in test if n >= 10]


def test_both_copies_of_a_file_are_split_alike(tmp_path):
    file = lines(tmp_path / "rows.jsonl", range(300))
    once = ids(fr.read_json(file).train_test_split(0.5)[1])
    twice = fr.read_json([file, file], override_num_blocks=5)
    assert ids(twice.train_test_split(0.5)[1]) == once * 2


def test_a_skipped_record_keeps_its_number(tmp_path):
    file = lines(tmp_path / "rows.jsonl", range(2000))
    sound = ids(fr.read_json(file).train_test_split(0.5)[1])
    file.write_text(file.read_text().replace('{"id": 7', '{"id"; 7'))
    damaged = fr.read_json(file, on_error="skip", max_errors=None, include_row_ids=True)
    with pytest.warns(match="kipp"):
        table = damaged.train_test_split(0.5)[1].shuffle(seed=1, window=64).to_arrow()
    assert table["row_id"] == table["id"]
    assert sorted(table["id"].to_pylist()) == [n for n in sound if str(n)[0] != "7"]


def test_rows_in_memory_go_by_their_number():
    sides = [
        ids(dataset.train_test_split(0.2, seed=1)[1])
        for dataset in (
            fr.range(1000),
            fr.range(1000, override_num_blocks=13),
            fr.from_items([{"id": n} for n in range(1000)]),
        )
    ]
    assert 150 < len(sides[0]) < 250 and sides[0] == sides[1] == sides[2]
    numbered = fr.range(1000, include_row_ids=True).shuffle(seed=1).shard(2, 3)
    assert ids(numbered, "row_id") == ids(numbered)


def test_a_column_row_id_is_not_replaced():
    with pytest.raises(fr.SchemaError, match="already has one"):
        fr.from_items([{"row_id": 5}], include_row_ids=True).take()
