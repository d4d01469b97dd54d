"""A failure at any storage call gives the right data or a clear error. See sweeps.py."""

import itertools
import os

import pytest

from support import run_script
from system.faults import sweeps
from system.faults.injectors import Disk, Fault, ObjectStore, Remote

# `make faults` sets it. Otherwise the cases are a sample, though each still fails every call.
EXHAUSTIVE = bool(os.environ.get("FEEDRAIL_ALL_FAULTS"))

STREAMED = [
    name for name in sweeps.READABLE if name not in ("binary", "images") and "zarr" not in name
]
MODES = ("error", "append", "overwrite")

WRITERS = {
    "tfrecord": ("tfrecords", {}),
    "tfrecord.gz": ("tfrecords", {"compression": "gzip"}),
    "parquet": ("parquet", {}),
    "partitioned parquet": ("parquet", {"partition_cols": "part"}),
    "csv": ("csv", {}),
    "csv.zst": ("csv", {"compression": "zstd"}),
    "json": ("json", {}),
}
WRITE_FAULTS = {
    Disk: [Fault.ONCE, Fault.LASTING, Fault.FULL_DISK, Fault.SHORT],
    Remote: [Fault.ONCE, Fault.LASTING, Fault.FULL_DISK, Fault.LOST_REPLY],
    ObjectStore: [Fault.ONCE, Fault.LASTING, Fault.FULL_DISK, Fault.LOST_REPLY],
}


@pytest.mark.parametrize("storage", [Disk, Remote])
@pytest.mark.parametrize("form", sweeps.READABLE)
def test_a_read_gives_every_row_or_a_storage_error(sweep, tmp_path, form, storage):
    folder = sweeps.READABLE[form].write(tmp_path / "data", (2, 2), sweeps.WIDTH)
    faults = [(Fault.ONCE, "skip"), (Fault.END_OF_FILE, "raise")]
    if EXHAUSTIVE:
        passing = Fault.SHORT if storage is Disk else Fault.TIME_OUT
        faults += [(Fault.ONCE, "raise"), (Fault.LASTING, "skip"), (passing, "skip")]
    points = sweep(sweeps.sweep_reading, storage, folder, form, 4, faults)
    assert points["pread" if storage is Disk else "get"] >= 2 * len(faults)


@pytest.mark.parametrize("storage", [Disk, Remote])
@pytest.mark.parametrize("form", STREAMED if EXHAUSTIVE else ["tfrecord.gz", "parquet"])
def test_a_failure_in_the_middle_of_a_file_is_not_taken_for_its_end(sweep, tmp_path, form, storage):
    folder = sweeps.READABLE[form].write(tmp_path / "data", (160,), 32 << 10)
    faults = [(Fault.ONCE, "skip"), (Fault.END_OF_FILE, "skip")]
    assert sweep(sweeps.sweep_reading, storage, folder, form, 160, faults).total() > 0


def write_cases():
    if EXHAUSTIVE:
        return list(itertools.product(WRITERS, MODES, WRITE_FAULTS))
    pairs = itertools.product(MODES, WRITE_FAULTS)
    return [(writer, *pair) for writer, pair in zip(itertools.cycle(WRITERS), pairs)]


@pytest.mark.parametrize(("writer", "mode", "storage"), write_cases())
def test_a_write_publishes_all_or_keeps_the_old_data(sweep, tmp_path, writer, mode, storage):
    faults = WRITE_FAULTS[storage]
    points = sweep(sweeps.sweep_writing, storage, tmp_path, *WRITERS[writer], mode, faults)
    assert points["write"] > 0 and points["close"] > 0


@pytest.mark.parametrize("is_warm", [False, True], ids=["filling", "reading"])
def test_a_failing_cache_never_changes_the_rows(sweep, tmp_path, is_warm):
    faults = [Fault.ONCE, Fault.FULL_DISK]
    faults += [Fault.LASTING, Fault.SHORT, Fault.END_OF_FILE] if EXHAUSTIVE else []
    points = sweep(sweeps.sweep_caching, Disk, tmp_path, Remote, is_warm, faults)
    assert points["pread" if is_warm else "pwrite"] > 0


def test_a_failing_spill_gives_the_rows_or_a_storage_error(sweep, tmp_path):
    assert sweep(sweeps.sweep_spilling, Disk, tmp_path, WRITE_FAULTS[Disk])["write"] > 0


def test_the_systems_limit_on_file_size_is_named_and_leaves_the_old_data(tmp_path):
    source = """
        import os, resource, sys, feedrail as fr
        fr.range(3).write_parquet(sys.argv[1])
        before = os.listdir(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for kind in ("tfrecords", "parquet", "csv", "json"):
            try:
                getattr(fr.range(10_000), f"write_{kind}")(sys.argv[1], mode="overwrite")
            except fr.StorageError as error:
                print("File too large" in str(error) and os.listdir(sys.argv[1]) == before)
    """
    assert run_script(source, tmp_path).split() == ["True"] * 4
