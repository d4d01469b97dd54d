"""INT96 timestamps, and Spark's legacy calendar."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import feedrail as fr

FAR = [dt.datetime(9999, 12, 31, 23, 59, 59, 999999), None, dt.datetime(1, 1, 1, 0, 0, 0, 1)]
NEAR = [dt.datetime(1969, 12, 31, 23, 59, 59, 5), dt.datetime(2024, 6, 1, 12)]
NANOS = pa.array([1_700_000_000_123_456_789, -1, None, 2**63 - 1, 1 - 2**63], pa.timestamp("ns"))
SPARK = "org.apache.spark."
LEGACY = {SPARK + "version": "3.5.1", SPARK + "legacyDateTime": "", SPARK + "legacyINT96": ""}


def as_int96(path, columns, metadata=None, **options):
    table = pa.table(columns, metadata=metadata)
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, **options)
    return path


def column(dataset, name="t"):
    return dataset.to_arrow()[name].combine_chunks()


@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("stored_schema", [True, False])
def test_int96_has_the_finest_unit_that_reaches_its_dates(tmp_path, dictionary, stored_schema):
    options = {"use_dictionary": dictionary, "store_schema": stored_schema, "row_group_size": 2}
    as_int96(tmp_path / "a.parquet", {"t": NEAR * 2 + NEAR[:1], "fine": NANOS}, **options)
    assert column(fr.read_parquet(tmp_path)) == pa.array(NEAR * 2 + NEAR[:1], pa.timestamp("ns"))
    as_int96(tmp_path / "b.parquet", {"t": NEAR + FAR, "fine": NANOS}, **options)
    dataset = fr.read_parquet(tmp_path, override_num_blocks=8)
    assert column(dataset)[5:] == pa.array(NEAR + FAR, pa.timestamp("us"))
    assert column(dataset, "fine") == pa.concat_arrays([NANOS, NANOS])
    late = dataset.filter(expr=pc.field("t") > dt.datetime(3000, 1, 1))
    assert column(late).to_pylist() == FAR[:1]


def test_int96_within_lists_structs_and_maps(tmp_path, backend):
    far, fine = pa.array(FAR), NANOS[:3]
    sure = pa.field("sure", pa.timestamp("ns"), nullable=False)
    tags = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0], pa.int8()), ["a", "b"])
    table = pa.table(
        {
            "list": pa.array([FAR, None, []]),
            "struct": pa.StructArray.from_arrays([far, fine, tags], ["far", "fine", "tag"]),
            "map": pa.MapArray.from_arrays([0, 1, 1, 3], ["a", "b", "c"], far),
            "absent": pa.array([{"sure": NEAR[1]}, None, None], pa.struct([sure])),
        }
    )
    found = fr.read_parquet(as_int96(tmp_path / "a.parquet", table)).to_arrow()
    assert found.to_pylist() == table.to_pylist()


def test_a_schema_chooses_the_unit_and_loses_nothing(tmp_path):
    def read(values, kind):
        path = as_int96(tmp_path / "a.parquet", {"t": values})
        return column(fr.read_parquet(path, schema=pa.schema({"t": kind})))

    assert read(FAR, pa.timestamp("us")).to_pylist() == FAR
    assert read(NANOS, pa.int64()) == NANOS.cast(pa.int64())
    assert read(FAR[:1], pa.string()).to_pylist() == ["9999-12-31 23:59:59.999999"]
    for values, kind in (FAR, pa.timestamp("ns")), (FAR, pa.int64()), (NANOS, pa.timestamp("us")):
        with pytest.raises(fr.SchemaError, match=r"a\.parquet.*column 't'.*INT96"):
            read(values, kind)


def test_nanoseconds_beside_far_dates_are_an_error(tmp_path):
    as_int96(tmp_path / "a.parquet", {"t": FAR})
    as_int96(tmp_path / "b.parquet", {"t": NANOS})
    with pytest.raises(fr.SchemaError, match=r"b\.parquet.*nanoseconds"):
        fr.read_parquet(tmp_path, on_error="skip").to_arrow()


def test_a_far_date_that_the_sample_missed_is_an_error_that_inferring_from_all_mends(tmp_path):
    many = {"t": pa.repeat(pa.scalar(NEAR[1]), 4_500_000)}
    for name, columns in ("a", many), ("b", {"t": FAR}), ("c", many):
        as_int96(tmp_path / f"{name}.parquet", columns, row_group_size=4_500_000)
    with pytest.raises(fr.SchemaError, match=r"b\.parquet.*infer='all'"):
        column(fr.read_parquet(tmp_path))
    assert fr.read_parquet(tmp_path, infer="all").schema().field("t").type == pa.timestamp("us")


def julian_day(year, month, day):
    """Days since 1970 of a date in the Julian calendar, by counting."""
    months = [31, 29 if year % 4 == 0 else 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    return -719164 + 365 * (year - 1) + (year - 1) // 4 + sum(months[: month - 1]) + day - 1


DATES = [dt.date(y, m, d) for y in range(1, 1582, 33) for m, d in ((1, 1), (2, 28), (3, 1))]
DATES += [dt.date(1582, 10, 4)]
STORED = [julian_day(*date.timetuple()[:3]) for date in DATES]
for modern in dt.date(1582, 10, 15), dt.date(2024, 2, 29):
    DATES.append(modern)
    STORED.append((modern - dt.date(1970, 1, 1)).days)
NOONS = [dt.datetime.combine(date, dt.time(12, 0, 0, 1000), dt.UTC) for date in DATES]


def legacy_table(metadata):
    days = pa.array(STORED, pa.int32()).cast(pa.date32())
    millis = np.array(STORED) * 86_400_000 + 43_200_001
    times = pa.array(millis * 1000, pa.timestamp("us", "UTC"))
    pairs = pa.StructArray.from_arrays([days, times], ["d", "t"])
    columns = {
        "d": days,
        "t": times,
        "ms": pa.array(millis, pa.timestamp("ms", "UTC")),
        "nested": pa.ListArray.from_arrays(range(len(days) + 1), pairs),
    }
    return pa.table(columns, metadata=metadata)


@pytest.mark.parametrize("marks", [LEGACY, {SPARK + "version": "2.4.8"}], ids=["marked", "old"])
@pytest.mark.parametrize("dictionary", [True, False])
def test_legacy_dates_and_times_keep_their_names(tmp_path, marks, dictionary):
    pq.write_table(legacy_table(marks), tmp_path / "a.parquet", use_dictionary=dictionary)
    assert fr.read_parquet(tmp_path, override_num_blocks=4).to_arrow().to_pydict() == {
        "d": DATES,
        "t": NOONS,
        "ms": NOONS,
        "nested": [[{"d": d, "t": t}] for d, t in zip(DATES, NOONS, strict=True)],
    }


@pytest.mark.parametrize(
    ("marks", "dates", "int96"),
    [
        ({}, False, False),
        ({"version": "10.0.0"}, False, False),
        ({"version": "3.0.3"}, False, True),
        ({"version": "3.1.0"}, False, False),
        ({"version": "3.5.1", "legacyINT96": ""}, False, True),
        ({"version": "3.5.1", "legacyDateTime": ""}, True, False),
    ],
    ids=str,
)
def test_the_marks_tell_which_columns_are_legacy(tmp_path, marks, dates, int96):
    table = legacy_table(None).select(["d", "t"])[3:]
    as_int96(tmp_path / "a.parquet", table.to_pydict(), {SPARK + k: v for k, v in marks.items()})
    found = fr.read_parquet(tmp_path).to_arrow()
    assert found["d"].to_pylist() == (DATES[3:] if dates else table["d"].to_pylist())
    times = found["t"].cast(pa.timestamp("us", "UTC")).to_pylist()
    assert times == (NOONS[3:] if int96 else table["t"].to_pylist())


def test_times_without_a_zone_were_never_legacy(tmp_path):
    table = pa.table({"t": [dt.datetime(1000, 1, 1)]}, metadata=LEGACY)
    pq.write_table(table, tmp_path / "a.parquet")
    assert column(fr.read_parquet(tmp_path)).to_pylist() == [dt.datetime(1000, 1, 1)]


@pytest.mark.parametrize(
    ("zone", "standard", "of_the_day"),
    [
        ("America/Los_Angeles", -28800, -28378),
        ("PST", -28800, -28378),
        ("Australia/Sydney", 36000, 36292),
        ("GMT+05:30", 19800, 19800),
    ],
)
def test_legacy_times_keep_the_clock_time_of_the_writers_zone(tmp_path, zone, standard, of_the_day):
    # The first is still in February in UTC, where the calendars are a day closer.
    clocks = np.array(["1000-03-01T01", "1850-06-01T12", "1950-06-01T12"], "M8[s]").astype(int)
    stored = [julian_day(1000, 3, 1) * 86400 + 3600 - standard, clocks[1] - standard, clocks[2]]
    times = pa.array(np.array(stored) * 1000, pa.timestamp("ms", "UTC"))
    table = pa.table({"t": times}, metadata=LEGACY | {SPARK + "timeZone": zone})
    pq.write_table(table, tmp_path / "a.parquet")
    found = column(fr.read_parquet(tmp_path)).cast(pa.int64()).to_numpy() // 1000
    assert found.tolist() == [*(clocks[:2] - of_the_day), clocks[2]]


def test_an_unknown_zone_matters_only_to_early_times(tmp_path):
    table = legacy_table(LEGACY | {SPARK + "timeZone": "Mars/Olympus"})
    pq.write_table(table[-1:], tmp_path / "a.parquet")
    assert column(fr.read_parquet(tmp_path)).to_pylist() == NOONS[-1:]
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(fr.SchemaError, match="column 't'.*Mars/Olympus"):
        column(fr.read_parquet(tmp_path))


def test_statistics_lose_no_legacy_row_and_still_rule_out_others(tmp_path):
    pq.write_table(legacy_table(LEGACY), tmp_path / "a.parquet", row_group_size=1)
    dataset = fr.read_parquet(tmp_path)
    for name, values in ("d", DATES), ("t", NOONS):
        for value in values[::29] + values[-3:]:
            assert column(dataset.filter(expr=pc.field(name) == value), name).to_pylist() == [value]
        assert f"1 of {len(DATES)} splits" in dataset.filter(expr=pc.field(name) == value).explain()


def test_written_files_do_not_carry_the_legacy_marks(tmp_path):
    table = pa.table({"d": DATES}, metadata=LEGACY | {"owner": "me"})
    fr.from_arrow(table).write_parquet(tmp_path / "out")
    assert column(fr.read_parquet(tmp_path / "out"), "d").to_pylist() == DATES
    (path,) = (tmp_path / "out").glob("*.parquet")
    assert pq.read_schema(path).metadata == {b"owner": b"me"}
    assert set(pq.read_metadata(path).metadata) == {b"owner", b"ARROW:schema"}
