"""A filter on what a path tells leaves the other files unopened."""

import numpy as np
import pyarrow.compute as pc
import pytest
from PIL import Image

import feedrail as fr

label, name, path = map(pc.field, ("label", "label_name", "path"))

ARRANGEMENTS = {
    "as it is": lambda ds: [ds],
    "shuffled": lambda ds: [ds.shuffle(seed=1)],
    "equal shards": lambda ds: [ds.shuffle(seed=1).shard(r, 2) for r in range(2)],
    "kept shards": lambda ds: [ds.shard(r, 2, remainder="keep") for r in range(2)],
}


def row_ids(datasets):
    return sorted(n for each in datasets for n in each.to_arrow()["row_id"].to_pylist())


@pytest.mark.ray_sample(every=5)
@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
@pytest.mark.parametrize(
    "condition",
    [
        label == 2,
        name.isin(["c2"]),
        pc.match_substring(path, "/c2/"),
        (label > 1) & (pc.field("row_id") > 5) & (name != "c3"),
    ],
    ids=["label", "name", "path", "with another column"],
)
def test_images_of_other_classes(tmp_path, condition, arrange, backend):
    for n in range(40):
        (tmp_path / f"c{n // 10}").mkdir(exist_ok=True)
        Image.fromarray(np.full((4, 4), n, "u1")).save(tmp_path / f"c{n // 10}" / f"{n:02}.png")
    images = fr.read_images(
        tmp_path, size=(4, 4), mode="L", labels=True, include_paths=True, include_row_ids=True
    )
    assert images.count() == 40
    for file in tmp_path.glob("c[013]/*"):
        file.unlink()
    assert row_ids(arrange(images.filter(expr=condition))) == list(range(20, 30))


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
@pytest.mark.parametrize(
    "condition", [pc.field("year") == 2, pc.match_substring(path, "year=2")], ids=["value", "path"]
)
def test_text_in_other_partitions(tmp_path, condition, arrange):
    for year in range(4):
        (tmp_path / f"year={year}").mkdir()
        rows = "".join(f"{year * 3000 + n},{'x' * 400}\n" for n in range(3000))
        (tmp_path / f"year={year}" / "rows.csv").write_text("row_id,text\n" + rows)
    table = fr.read_csv(tmp_path, include_paths=True)
    assert "year" in table.schema().names
    for file in tmp_path.glob("year=[013]/*"):
        file.unlink()
    assert row_ids(arrange(table.filter(expr=condition))) == list(range(6000, 9000))
