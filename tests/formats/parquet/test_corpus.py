"""Files by other writers read as pyarrow reads them."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr

CORPUS = Path(os.environ.get("FEEDRAIL_CORPUS", Path(__file__).parents[4] / "shared/corpus"))
HUGE = CORPUS / "parquet-testing/data/large_string_map.brotli.parquet"
FAR = CORPUS / "parquet-testing/data/int96_from_spark.parquet"  # pyarrow overflows
FILES = sorted(path for path in CORPUS.rglob("*.parquet*") if path not in (HUGE, FAR))

pytestmark = pytest.mark.skipif(not FILES, reason="the corpus is absent")


def comparable(column):
    """Floats by their bits, since NaN equals nothing."""
    column = column.combine_chunks()
    return (
        column.view(pa.binary(column.type.byte_width))
        if pa.types.is_floating(column.type)
        else column
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_file_reads_as_in_pyarrow_or_fails_as_there(path):
    try:
        expected = pq.ParquetFile(path, page_checksum_verification=True).read()
    except (pa.ArrowException, OSError):
        with pytest.raises(fr.DataError, match=path.name):
            fr.read_parquet(path).to_arrow()
        return
    assert "corrupt-checksum" not in path.name
    for splits in None, 7:  # The second enters the row groups in their middle.
        found = fr.read_parquet(path, override_num_blocks=splits).to_arrow()
        assert found.schema.equals(expected.schema)
        for name in expected.column_names:
            assert comparable(found[name]).equals(comparable(expected[name])), name


@pytest.mark.parametrize(
    "name",
    [
        "binary_truncated_min_max",
        "fixed_length_decimal_legacy",
        "floating_orders_nan_count",
        "int32_with_null_pages",
        "nan_in_stats",
        "single_nan",
    ],
)
def test_odd_statistics_lose_no_row(name):
    path = CORPUS / f"parquet-testing/data/{name}.parquet"
    table = pq.read_table(path)
    for field in (field for field in table.schema if field.type != pa.float16()):
        column = pc.field(field.name)
        for value in table[field.name].unique()[:3]:
            for predicate in column == value, column != value, ~(column <= value):
                found = fr.read_parquet(path).filter(expr=predicate).count()
                assert found == table.filter(predicate).num_rows, predicate


def test_sparks_latest_times_keep_their_dates():
    times = ["2024-01-01T20:34:56.123456", "2024-01-01T01", "9999-12-31T03", "2024-12-30T23"]
    expected = np.array([*times, "NaT", "290000-12-30T23"], "M8[us]")
    found = fr.read_parquet(FAR).to_arrow()["a"].to_numpy()
    np.testing.assert_array_equal(found, expected, strict=True)


def test_a_column_of_over_two_gigabytes_reads_row_by_row():
    sizes = [
        pc.binary_length(batch["arr"].chunk(0).keys).to_pylist()
        for batch in fr.read_parquet(HUGE).iter_batches(batch_size=None, batch_format="pyarrow")
    ]
    assert sizes == [[2**30], [2**30]]
