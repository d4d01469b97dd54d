import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="session")
def frame():
    """Numbers with missing values, a category that matters, and a label."""
    rng, rows = np.random.default_rng(0), 6000
    a, b = rng.standard_normal((2, rows), np.float32)
    cities = np.array(["Oslo", "Bern", "Lima", "Apia", "Doha", None], object)
    city = rng.integers(0, 6, rows)
    city[: rows // 3] %= 2  # the first file knows only two
    score = a - b * b + 3 * (city % 2) - 0.5 + rng.logistic(0, 0.3, rows)
    b[rng.random(rows) < 0.1] = np.nan
    columns = {"a": a, "b": b, "n": rng.integers(0, 9, rows), "city": pd.Categorical(cities[city])}
    return pd.DataFrame(columns | {"label": (score > 0).astype(int)})


@pytest.fixture(scope="session")
def folder(frame, tmp_path_factory):
    """`frame` in three files, each with a dictionary of its own."""
    path = tmp_path_factory.mktemp("rows")
    for file in range(3):
        part = frame[2000 * file : 2000 * file + 2000]
        table = pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata()
        city = table["city"].cast(pa.string()).dictionary_encode()
        pq.write_table(
            table.set_column(3, "city", city), path / f"{file}.parquet", row_group_size=700
        )
    return path


@pytest.fixture
def params():
    return {"objective": "binary:logistic", "max_depth": 4, "nthread": 1}


@pytest.fixture(scope="session")
def queries():
    """40 queries of 5 to 60 rows, each with one weight."""
    rng = np.random.default_rng(1)
    qid = np.repeat(np.arange(40), rng.integers(5, 60, 40))
    x, y = rng.standard_normal((2, len(qid)), np.float32)
    label = np.digitize(x + rng.normal(0, 0.5, len(qid)), [0, 1])
    return pd.DataFrame({"x": x, "y": y, "qid": qid, "w": 1.0 + qid % 3, "label": label})
