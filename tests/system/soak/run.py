"""Repeats the workload, and fails unless what the process tree holds between rounds is flat."""

import argparse
import faulthandler
import gc
import sys
import tempfile
import time
from pathlib import Path

from system.soak import usage, workload

FEWEST_ROUNDS = 12
HUNG_AFTER_SECONDS = 300


def describe(held):
    return (
        f"{held.memory_mib:.1f} MiB, {held.threads} threads, {held.descriptors} descriptors, "
        f"{held.processes} processes"
    )


def soak(job, seconds):
    """The usage after each round."""
    samples = []
    start = time.monotonic()
    while time.monotonic() - start < seconds or len(samples) < FEWEST_ROUNDS:
        faulthandler.dump_traceback_later(HUNG_AFTER_SECONDS, exit=True)
        job.run_round(len(samples))
        gc.collect()
        samples.append(usage.measure())
        print(f"{time.monotonic() - start:6.0f} s: {describe(samples[-1])}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--step", type=float, default=0.02, help="seconds of sleep for each batch")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        workload.write_data(Path(folder))
        job = workload.Job(Path(folder), arguments.step)
        samples = soak(job, arguments.seconds)
    print(f"{len(samples)} rounds, {job.batches} batches, {usage.cpu_seconds():.0f} s of CPU")
    for name, held in zip(("first", "middle", "last"), usage.thirds(samples), strict=True):
        print(f"Median of the {name} third after the warm-up: {describe(held)}")
    if growing := usage.growing(samples):
        sys.exit(f"Not flat: {', '.join(growing)}.")
    print("Flat.")


if __name__ == "__main__":
    main()
