"""Runs a read or a write again and again, each time with a fault at the next storage call."""

import collections
import faulthandler
import itertools
import os
import shutil
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa

import feedrail as fr
from formats.conformance.formats import FORMATS, Zarr, as_matrix, as_table
from system.faults.injectors import Fault

WIDTH = 40
HUNG_AFTER_SECONDS = 60
ARROW_DROPS_THE_REASON = ("error closing file", "error stat()ing file", "non-directory entry")


class ShardedZarr(Zarr):
    def write(self, folder, counts, width):
        import zarr

        rows = range(sum(counts))
        for name, values in (("id", np.array(rows)), ("text", as_matrix(rows, width))):
            chunks, shards = ((count, *values.shape[1:]) for count in (counts[0] // 2, counts[0]))
            settings = {"chunks": chunks, "shards": shards, "config": {"write_empty_chunks": True}}
            zarr.create_array(str(folder), name=name, data=values, fill_value=7, **settings)
        return folder


READABLE = {form.name: form for form in [*FORMATS, ShardedZarr("sharded zarr", fr.read_zarr, None)]}


class Outcome(NamedTuple):
    where: str
    result: object
    error: Exception | None


class Sweep:
    def __init__(self, injector, folder):
        self.injector = injector
        self.folder = folder
        self.points = collections.Counter()  # by the name of the call
        self.problems = []

    def outcomes(self, fault, action, prepare=lambda: None):
        """Ends with the first run that makes too few calls to meet the fault, and must succeed."""
        for point in itertools.count():
            prepare()
            result = error = None
            faulthandler.dump_traceback_later(HUNG_AFTER_SECONDS, exit=True)
            self.injector.arm(fault, point)
            try:
                result = action()
            except Exception as raised:
                error = raised.with_traceback(None)
            call = self.injector.disarm()
            faulthandler.cancel_dump_traceback_later()
            outcome = Outcome(f"{fault.name} at call {point} ({call})", result, error)
            if error is not None:
                self._check_error(outcome, fault if call else None)
            yield outcome
            if not call:
                return
            self.points[call] += 1

    def expect(self, condition, outcome, complaint):
        if not condition:
            self.problems.append(f"{outcome.where}: {complaint}; the error was {outcome.error!r}")

    def _check_error(self, outcome, fault):
        self.expect(fault not in (None, Fault.SHORT), outcome, "nothing had failed")
        text = str(outcome.error)
        places = (self.folder, self.folder.parent / "metadata")  # where Iceberg's log would be
        self.expect(any(str(place) in text for place in places), outcome, "the error names no path")
        if fault == Fault.END_OF_FILE:  # which can look just like a damaged file
            self.expect(isinstance(outcome.error, fr.Error), outcome, "not one of our errors")
            return
        causes = {Fault.FULL_DISK: "No space left", Fault.TIME_OUT: "timed out"}
        self.expect(isinstance(outcome.error, fr.StorageError), outcome, "not a StorageError")
        reasons = (causes.get(fault, "Input/output error"), *ARROW_DROPS_THE_REASON)
        self.expect(any(reason in text for reason in reasons), outcome, "no cause is given")


def sweep_reading(injector_class, folder, form_name, rows, faults):
    sweep = Sweep(injector_class(folder), folder)
    form = READABLE[form_name]

    def read(on_error):
        dataset = form.read(folder, on_error=on_error, **sweep.injector.options)
        dataset = dataset.with_options(threads=1)
        return dataset.to_arrow(), dataset.count() if on_error == "raise" else rows

    for fault, on_error in faults:
        for outcome in sweep.outcomes(fault, lambda on_error=on_error: read(on_error)):
            if outcome.error is None:
                table, count = outcome.result
                numbers = form.numbers(table) if len(table) else []
                is_right = numbers == list(range(rows)) and count == rows
                sweep.expect(
                    is_right, outcome, f"{on_error} gave {len(numbers)} rows, and counted {count}"
                )
            elif fault == Fault.TIME_OUT:
                sweep.expect(False, outcome, "it was not retried")
    return sweep.points, sweep.problems


OLD, NEW, LATER = list(range(4)), list(range(4, 10)), list(range(10, 14))


def _visible(kind, folder):
    """The ids that a reader finds."""
    if not folder.exists():
        return []
    table = getattr(fr, f"read_{kind}")(folder).to_arrow()
    return sorted(READABLE["csv"].numbers(table)) if len(table) else []


def sweep_writing(injector_class, folder, kind, settings, mode, faults):
    sweep = Sweep(injector_class(folder / "data"), folder / "data")
    before = [] if mode == "error" else OLD
    after = OLD + NEW if mode == "append" else NEW

    def write(rows, path, **options):
        tables = [as_table(half, WIDTH) for half in (rows[:2], rows[2:])]
        tables = [
            table.append_column("part", pa.array([len(table)] * len(table))) for table in tables
        ]
        dataset = fr.from_arrow(tables).with_options(threads=1)
        getattr(dataset, f"write_{kind}")(path, **settings, **options)

    def restore():
        shutil.rmtree(sweep.folder, ignore_errors=True)
        if before:
            shutil.copytree(folder / "old", sweep.folder, copy_function=os.link)

    def files():
        return {path.name for path in sweep.folder.rglob("*") if path.is_file()}

    def check(fault, outcome):
        found, text = _visible(kind, sweep.folder), str(outcome.error)
        if outcome.error is None or "The new rows are published" in text:
            sweep.expect(found == after, outcome, f"it was published, and readers find {found}")
        elif "may have been published, all or none" in text:
            sweep.expect(found in (before, after), outcome, f"readers find {found}")
            sweep.expect(fault in (Fault.LASTING, Fault.FULL_DISK), outcome, "it could have told")
        else:
            sweep.expect(found == before, outcome, f"it failed, and readers find {found}")
            is_clean = files() == old_files or fault == Fault.LASTING
            sweep.expect(is_clean, outcome, f"it left {files() - old_files}")
        if outcome.error is None and mode == "overwrite":
            sweep.expect(not files() & old_files, outcome, "it succeeded, and left old files")
        if any(sweep.folder.glob("_feedrail*")):
            check_clearing(outcome, found)

    def check_clearing(outcome, found):
        """The next write removes what this one left, and changes none of the rows by that."""
        write(LATER, sweep.folder, mode="append")
        later = _visible(kind, sweep.folder)
        sweep.expect(later == found + LATER, outcome, f"after an append, readers find {later}")
        write(OLD, sweep.folder, mode="overwrite")
        is_clean = len(files()) == file_count and not any(sweep.folder.glob("_feedrail*"))
        sweep.expect(is_clean, outcome, f"the next overwrite left {files()}")

    write(OLD, folder / "old")
    file_count = len(list((folder / "old").rglob("part-*")))
    restore()
    old_files = files()
    for fault in faults:
        options = {"mode": mode, **sweep.injector.options}
        for outcome in sweep.outcomes(
            fault, lambda options=options: write(NEW, sweep.folder, **options), restore
        ):
            check(fault, outcome)
    return sweep.points, sweep.problems


def sweep_caching(injector_class, folder, remote, is_warm, faults):
    """The faults are in the cache's folder, which is too small for all of the data."""
    cache = folder / "cache"
    sweep = Sweep(injector_class(cache), cache)
    form = READABLE["zarr"]
    form.write(folder / "data", (3, 3), WIDTH)

    def read():
        dataset = form.read(folder / "data", **remote(folder).options)
        options = {"threads": 1, "cache_dir": cache, "cache_limit": "1MiB" if is_warm else "20KiB"}
        return form.numbers(dataset.with_options(**options).to_arrow())

    def prepare():
        shutil.rmtree(cache, ignore_errors=True)
        if is_warm:
            read()

    for fault in faults:
        for outcome in sweep.outcomes(fault, read, prepare):
            is_right = outcome.error is not None or outcome.result == list(range(6))
            sweep.expect(is_right, outcome, f"it gave {outcome.result}")
            sweep.expect(read() == list(range(6)), outcome, "the cache is spoilt")
    return sweep.points, sweep.problems


def sweep_spilling(injector_class, folder, faults):
    sweep = Sweep(injector_class(folder), folder)
    rows = fr.from_arrow([as_table(range(n, n + 40), 2000) for n in (0, 40)])

    def materialize():
        return rows.with_options(memory_limit="64KiB").materialize().to_arrow()

    with mock.patch.dict(os.environ, TMPDIR=str(folder)):
        for fault in faults:
            for outcome in sweep.outcomes(fault, materialize):
                if outcome.error is None:
                    sweep.expect(outcome.result.equals(rows.to_arrow()), outcome, "wrong rows")
                left = sum(path.stat().st_size for path in folder.iterdir())
                sweep.expect(left == 0, outcome, "rows are left on disk")
    return sweep.points, sweep.problems
