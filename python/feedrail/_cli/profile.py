"""`feedrail profile`: the demo's loop and report, on the user's own data."""

import argparse
from typing import Any

from .arguments import PATH_HELP, add_command, add_reading_options, positive_integer
from .loop import add_loop_options, print_report, simulate_training
from .opening import opened
from .throughput import Throughput

_EXAMPLES = """\
feedrail profile data/train --batch-size 512 --step-time 0.02
feedrail profile photos --option size=224,224 --batches 100 --json
feedrail profile s3://bucket/data.zarr --anon --array snapshots/u --select ':, 0:8' \\
    --batch-size 38 --step-time 0.05"""


def add_parser(commands: Any) -> None:
    summary = "read your data into a simulated training loop, and report where it waited"
    parser = add_command(commands, "profile PATH", summary, _EXAMPLES)
    add = parser.add_argument
    add("path", metavar="PATH", help=PATH_HELP)
    add_loop_options(parser, step_time=0)
    add("--batches", type=positive_integer, metavar="N", help="stop after so many batches")
    add("--each-batch", action="store_true", help="print each batch's rate, as is done for Zarr")
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    with opened(options) as source:
        dataset = source.read(options)
        if options.batches:
            dataset = dataset.limit(min(options.batches * options.batch_size, 2**62))
        each = source.format == "zarr" or options.each_batch
        meter = Throughput(options.step_time, keep_each=each, print_each=each and not options.json)
        stats = simulate_training(dataset, options, watch=meter.add, bar=not meter.print_each)
    if not options.json:
        print(meter.summary())
    print_report(stats, options, format=source.format, throughput=meter.to_dict())
