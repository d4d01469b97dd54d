"""Thousands of columns."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids

COLUMNS, ROWS = 4200, 130


@pytest.mark.parametrize("kind", ["parquet", "tfrecords", "csv", "json"])
def test_a_wide_table_comes_in_blocks_of_many_rows_and_shuffles_whole(tmp_path, kind):
    values = np.arange(ROWS)[:, None] + 10**9 * np.arange(COLUMNS)
    table = pa.table({f"column{c:04}": values[:, c] for c in range(COLUMNS)})
    getattr(fr.from_arrow(table), f"write_{kind}")(tmp_path)
    dataset = getattr(fr, f"read_{kind}")(tmp_path, override_num_blocks=1)

    assert len(next(iter(dataset.iter_batches(batch_size=None)))["column0000"]) >= 60
    batches = dataset.shuffle().iter_batches(batch_size=128)
    found = np.concatenate([np.stack(list(batch.values()), axis=1) for batch in batches])
    np.testing.assert_array_equal(found[np.argsort(found[:, 0])], values)


def test_the_order_is_the_same_however_columns_are_chosen(tmp_path):
    zeros = np.zeros(6000)
    table = pa.table({"id": np.arange(6000)} | {f"x{c}": zeros for c in range(2100)})
    pq.write_table(table, tmp_path / "wide.parquet", row_group_size=2000)
    narrowed = fr.read_parquet(tmp_path, columns=["id"])
    selected = fr.read_parquet(tmp_path).select_columns(["id"])
    assert all_ids(narrowed.shuffle(window=2000)) == all_ids(selected.shuffle(window=2000))
