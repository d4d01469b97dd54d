import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr


@pytest.fixture
def stored(bucket, tmp_path):
    """Four row groups of many small pages, as a dataset, a table and a size in bytes."""
    rng, rows = np.random.default_rng(0), 80_000
    columns = {f"x{i}": rng.random(rows) for i in range(6)}
    table = pa.table(columns | {"id": np.arange(rows), "kind": rng.choice(["a", "b"], rows)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=20_000, data_page_size=4000)
    content = (tmp_path / "a.parquet").read_bytes()
    bucket.put("a.parquet", content)
    ds = fr.read_parquet(f"{bucket.url}/a.parquet", storage_options=bucket.options)
    ds.schema()
    bucket.proxy.requests.clear()
    return ds, table, len(content)


def fetched(bucket):
    return sum(
        request.range[1] - request.range[0] + 1 for request in bucket.gets() if request.range
    )


def test_a_row_group_is_one_request_and_a_pruned_one_is_none(bucket, stored):
    ds, table, size = stored
    assert ds.filter(expr=pc.field("id") >= 40_000).to_arrow().equals(table[40_000:])
    assert len(bucket.gets()) == 2 and fetched(bucket) < 0.51 * size


def test_xgboost_fetches_each_byte_once(bucket, stored):
    ds, table, size = stored
    matrix = fr.xgboost.dmatrix(ds, label_column="x0", sketch_rows=1000, nthread=1)
    assert matrix.num_row() == len(table) and fetched(bucket) <= size


@pytest.mark.parametrize("page_index", [False, True])
def test_a_shuffle_fetches_the_pages_of_its_pieces(bucket, tmp_path, page_index):
    rng, rows = np.random.default_rng(0), 8192
    table = pa.table({"id": np.arange(rows), "blob": [rng.bytes(1024) for _ in range(rows)]})
    pages = {"max_rows_per_page": 256, "use_dictionary": ["id"], "write_page_index": page_index}
    pq.write_table(table, tmp_path / "a.parquet", **pages)
    content = (tmp_path / "a.parquet").read_bytes()
    bucket.put("a.parquet", content)
    ds = fr.read_parquet(f"{bucket.url}/a.parquet", storage_options=bucket.options)
    bucket.proxy.requests.clear()
    ds.schema()
    assert len(bucket.gets()) == 1
    found = ds.shuffle(seed=0, window=2048).to_arrow()
    assert found.equals(fr.read_parquet(tmp_path).shuffle(seed=0, window=2048).to_arrow())
    assert found.sort_by("id").equals(table)
    # Each of the 32 pieces may ask for the dictionary of 64 KiB before one of them has it.
    assert fetched(bucket) < 1.15 * len(content) + 32 * 2**16
