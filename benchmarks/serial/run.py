"""How many cores one loader could use before a single thread or a lock holds it back.

Each workload runs with 32 threads, so that its queues are as long as on a machine of that size. The
CPU time of a batch, divided by the part of it that one thread or one mutex takes, is the ceiling.
It leaves out what only more cores show: memory bandwidth, and cache lines that move between them.
"""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness.driver import Contender, Worker, parse_options
from benchmarks.harness.report import Report
from benchmarks.parquet.run import parquet_input
from benchmarks.tfrecord.run import tfrecord_input
from benchmarks.zarr.run import zarr_input

THREADS = 32
SERIAL_PARTS = {"loop": "the loop's thread", "thread": "another thread", "lock": "a mutex"}


def cases(options):
    """Title, plan, path, batch size, and the batches of a few epochs."""
    records, _ = tfrecord_input(options, "integers")
    table, _ = parquet_input(options)
    arrays, _ = zarr_input(options)
    return [
        ("TFRecord", "tfrecord", records, 256, 1200),
        ("TFRecord, shuffled", "tfrecord shuffled", records, 256, 1200),
        ("Parquet, batch 4096", "parquet", table, 4096, 2000),
        ("Parquet, batch 256", "parquet", table, 256, 32_000),
        ("Parquet, shuffled row-major", "parquet shuffled", table, 256, 32_000),
        ("Zarr, zstd", "zarr", arrays / "zstd", 38, 128),
        ("Zarr, Blosc", "zarr", arrays / "blosc", 38, 128),
    ]


def measure(options, env, **arguments):
    contender = Contender("Feedrail", "benchmarks.serial.with_feedrail", peer=False, env=env)
    with Worker(contender, options) as worker:
        runs = [worker.call("measure", **arguments).value for _ in range(options.repeats)]
    return {name: [run[name] for run in runs] for name in runs[0]}


def main():
    options = parse_options(__doc__)
    with Report("serial", options) as report, tempfile.TemporaryDirectory() as scratch:
        counter = Path(scratch, "lock_times.so")
        compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-O2", "-shared", "-fPIC"]
        subprocess.run(
            [*compiler, Path(__file__).with_name("lock_times.cc"), "-o", counter], check=True
        )
        for title, plan, path, batch_size, batches in cases(options):
            case = {"plan": plan, "path": path, "batch_size": batch_size, "batches": batches}
            times = measure(options, {}, threads=THREADS, **case)
            preload = {"LD_PRELOAD": str(counter)}
            times |= measure(options, preload, threads=THREADS, locks=True, **case)
            samples = {"Feedrail": times["all"]}
            samples |= {name: times[part] for part, name in SERIAL_PARTS.items()}
            report.add(f"{title}, µs of CPU a batch", samples, {})
            serial = max(statistics.median(times[part]) for part in SERIAL_PARTS)
            ceiling = statistics.median(times["all"]) / serial
            report.add(f"{title}, ceiling in cores", {"Feedrail": [ceiling]}, {})


if __name__ == "__main__":
    main()
