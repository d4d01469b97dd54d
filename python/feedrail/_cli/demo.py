"""`feedrail demo`: the main job, from writing TFRecords to a training loop's report."""

import argparse
import math
import tempfile
import time
from typing import Any

import numpy as np

from .._readers.memory import from_numpy
from .._readers.tfrecord import read_tfrecords
from .arguments import add_command, positive_integer
from .loop import add_loop_options, print_report, simulate_training

_VALUES = 1000
_EXAMPLES = """\
feedrail demo
feedrail demo --rows 50000 --step-time 0 --json"""


def add_parser(commands: Any) -> None:
    summary = "write TFRecords, train on them, and report where the loop waited"
    parser = add_command(commands, "demo", summary, _EXAMPLES)
    parser.description = (
        f"Writes rows of {_VALUES:,} random int64 as TFRecords in a temporary folder, and reads\n"
        "them back through a function into a simulated training loop."
    )
    parser.add_argument(
        "--rows", type=positive_integer, default=10_000, metavar="N", help="default: 10000"
    )
    add_loop_options(parser, step_time=0.005)
    parser.set_defaults(run=run)


def normalize(batch: dict[str, Any]) -> dict[str, Any]:
    return {"values": batch["values"].astype(np.float32) / 2**32}


def run(options: argparse.Namespace) -> None:
    values = np.random.default_rng(0).integers(-(2**32), 2**32, (options.rows, _VALUES))
    with tempfile.TemporaryDirectory(prefix="feedrail-demo-") as folder:
        start = time.perf_counter()
        from_numpy({"values": values}).write_tfrecords(folder)
        write_seconds = time.perf_counter() - start
        if not options.json:
            print(
                f"Wrote {options.rows:,} rows of {_VALUES:,} int64 in {write_seconds:.2f} s.\n",
                flush=True,
            )
        dataset = read_tfrecords(folder).map_batches(normalize)
        stats = simulate_training(dataset, options, math.ceil(options.rows / options.batch_size))
    print_report(stats, options, write_s=write_seconds)
