"""map_batches(batch_size=n) gets n rows in every call but the last."""

import pyarrow.compute as pc
import pytest

import feedrail as fr
from support import all_ids
from support.numbered import files

pytestmark = pytest.mark.usefixtures("backend")

BEFORE = {
    "small files": lambda rows: rows,
    "filter": lambda rows: rows.filter(lambda row: row["id"] % 3),
    "expression": lambda rows: rows.filter(expr=pc.field("id") > 90),
    "other batches": lambda rows: rows.map_batches(lambda b: {"id": b["id"][1:]}, batch_size=10),
    "flat_map": lambda rows: rows.flat_map(lambda row: [row] * (row["id"] % 3)),
    "shuffle": lambda rows: rows.shuffle(window=100),
    "union": lambda rows: rows.union(fr.range(33)).repeat(2),
    "shard": lambda rows: rows.shard(1, 2),
}


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.ray_sample(every=3)
def test_every_call_but_the_last_is_full(tmp_path, before):
    dataset = BEFORE[before](files(tmp_path, [5, 0, 150, 1, 1, 30] * 3)())
    sized = dataset.map_batches(lambda b: {**b, "n": [len(b["id"])] * len(b["id"])}, batch_size=64)
    rows, table = all_ids(dataset), sized.to_arrow()
    last = len(rows) % 64
    assert table["id"].to_pylist() == rows
    assert table["n"].to_pylist() == [64] * (len(rows) - last) + [last] * last
