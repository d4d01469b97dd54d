"""Dates with one reading are dates, and those with two stay text."""

import datetime as dt
import random

import pyarrow as pa
import pytest

import feedrail as fr


def table_of(cells, name="day"):
    return f"n,{name}\n" + "".join(f'1,"{cell}"\n' for cell in cells)


def days_in(path, name="day", **options):
    return fr.read_csv(path, **options).to_arrow()[name].to_pylist()


DATES = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%-m-%-d", "%d.%m.%Y", "%-d.%-m.%Y", "%d/%m/%Y", "%d-%m-%Y"]
DATES += ["%-m/%-d/%Y", "%m-%d-%Y", "%-d %b %Y", "%b %-d, %Y", "%B %d %Y", "%d-%b-%Y", "%d%b%Y"]
DATES += ["%A, %-d %B %Y", "%Y-%b-%d"]
TIMES = ["", " %H:%M", " %-H:%M:%S", ", %-I:%M:%S %p", "T%H:%M:%S.%f", " %H:%M:%S %z", " %H:%M UTC"]


@pytest.mark.parametrize("date", DATES)
def test_a_spelling_reads_as_strptime_reads_it(date, save):
    rng = random.Random(date)
    zone = dt.timezone(-dt.timedelta(hours=3, minutes=30))
    start = dt.datetime(1950, 1, 1, tzinfo=zone)
    moments = [start + dt.timedelta(seconds=rng.uniform(0, 3e9)) for _ in range(60)]
    for time in TIMES:
        cells = [moment.strftime(date + time) for moment in moments]
        form = (date + time).replace("%-", "%").replace("UTC", "%z")
        expected = [dt.datetime.strptime(cell.replace("UTC", "Z"), form) for cell in cells]
        assert days_in(save(table_of(cells))) == [
            each if time else each.date() for each in expected
        ]


@pytest.mark.parametrize(
    "cells",
    [["1st Mar 2024", "SEPT. 2nd, 2024"], ["2024-03-01", "2 September 2024"]],
)
def test_spellings_with_one_reading_may_be_mixed(cells, save):
    assert days_in(save(table_of(cells))) == [dt.date(2024, 3, 1), dt.date(2024, 9, 2)]


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2024", "03/04/2024"],
        ["01.02.2024 10:00"],
        ["13/02/2024", "02/13/2024", "01/02/2024"],
        ["24.12.2024", "01/02/2024"],
        ["24/12/24", "25/12/24"],
        ["24-Dec-24"],
    ],
)
@pytest.mark.ray_sample(every=6)
def test_dates_with_two_readings_stay_text_with_a_message(cells, save, backend):
    path = save(table_of(cells))
    with pytest.warns(UserWarning, match="column 'day' stays text.*date_format="):
        assert days_in(path) == cells
    assert days_in(path, column_types={"day": pa.string()}) == cells
    assert fr.read_csv(path).select_columns("n").to_arrow().num_rows == len(cells)


@pytest.mark.parametrize(
    "name,cells",
    [
        ("x", ["1.2.3", "10.11.12", "3.12.1"]),
        ("x", ["2024.1.1", "2024.10.12"]),
        ("x", ["1.13.2020", "2.1.2021"]),
        ("x", ["4821-11-3", "1033-1-12"]),
        ("x", ["31/04/2024"]),
        ("x", ["Mar 2024", "1 Mar"]),
        ("x", ["1 Mar 2024 10:00 EST"]),
        ("x", ["1 Marble 2024"]),
        ("slot", ["2024-01-01 10:00-11:00", "2024-01-01 23:00-00:00"]),
        ("slot", ["24.12.2024 9:00-10:00"]),
        ("app_version", ["2024.10.12", "2024.11.10"]),
        ("orderID", ["14-11-2019"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_versions_and_codes_keep_their_text(name, cells, save):
    assert days_in(save(table_of(cells, name)), name) == cells


@pytest.mark.parametrize("other", [["12/24/2024", "01/02/2024"], ["01/02/2024"]])
def test_one_file_does_not_settle_the_order_in_another(other, save):
    save(table_of(["24/12/2024"]), "d/a.csv")
    folder = save(table_of(other), "d/b.csv").parent
    with pytest.warns(UserWarning, match="date_format="):
        assert days_in(folder) == ["24/12/2024", *other]
    with pytest.raises(fr.SchemaError, match="'01/02/2024'.*date_format="):
        days_in(folder, column_types={"day": pa.date32()})


def test_files_that_agree_give_dates(save):
    save(table_of(["24/12/2024", "01/02/2024"]), "d/a.csv")
    save(table_of(["05/05/2024"]), "d/b.csv")
    folder = save(table_of(["03/04/2024", "13/04/2024"]), "d/c.csv").parent
    months = [12, 2, 5, 4, 4]
    assert [day.month for day in days_in(folder)] == months
    assert [t.month for t in days_in(folder, column_types={"day": pa.timestamp("s")})] == months


def test_a_file_that_the_sample_leaves_out_may_have_the_other_order(save, tmp_path):
    for n in range(1030):
        save(table_of(["01/02/2024" if n == 5 else "24/12/2024"]), f"d/{n:04}.csv")
    with pytest.warns(UserWarning, match="not every file"):
        assert days_in(tmp_path / "d")[5] == "01/02/2024"


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_the_other_order_beyond_the_sample_stops_the_run(on_error, save):
    row = "24/12/2024," + "x" * 988 + "\n"
    path = save("day,pad\n" + row * 200 + "12/24/2024,x\n" + row * 18_000)
    with pytest.raises(fr.Error, match="line 202: .*'12/24/2024'.*day first.*date_format="):
        days_in(path, on_error=on_error)


@pytest.mark.parametrize(
    "form,cells",
    [
        ("%d/%m/%Y", ["01/02/2024", "12/24/2024"]),
        ("%Y/%d/%m", ["2024/01/02", "2024/12/24"]),
        ("%Y-%d-%m", ["2024-01-02", "2024-12-24"]),
    ],
)
def test_no_other_order_is_mixed_with_that_of_a_format(form, cells, save):
    assert days_in(save(table_of(cells)), date_format=form) == cells
