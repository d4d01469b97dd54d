"""The simulated training loop that `demo` and `profile` share."""

import argparse
import contextlib
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from .. import _core
from .._dataset import Dataset
from .._report.progress import is_wanted
from .._report.stats import Stats
from .arguments import positive_integer
from .terminal import say, say_json

_LONGEST_STEP = 3600


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) <= _LONGEST_STEP:
        raise argparse.ArgumentTypeError(f"must be from 0 to {_LONGEST_STEP} seconds, not {text!r}")
    return value


def add_loop_options(parser: argparse.ArgumentParser, *, step_time: float) -> None:
    parser.add_argument(
        "--batch-size",
        type=positive_integer,
        default=256,
        metavar="N",
        help="rows in a batch (default: 256)",
    )
    parser.add_argument(
        "--step-time",
        type=seconds,
        default=step_time,
        metavar="S",
        help=f"seconds that a training step takes (default: {step_time:g})",
    )
    parser.add_argument("--json", action="store_true", help="print the statistics as JSON")


def simulate_training(
    dataset: Dataset,
    options: argparse.Namespace,
    batches: int | None = None,
    *,
    watch: Callable[[Any], None] | None = None,
    bar: bool = True,
) -> Stats:
    """`watch` is given each batch after its step."""
    loader = dataset.with_options(progress=False).iter_batches(batch_size=options.batch_size)
    hide = not (bar and is_wanted(None))
    if batches is None and not hide:
        with contextlib.suppress(TypeError):  # Only running can tell.
            batches = len(loader)
    with (
        loader,
        tqdm(iter(loader), "training", batches, False, unit=" batches", disable=hide) as each,
    ):
        for batch in each:
            if options.step_time:
                time.sleep(options.step_time)
            if watch:
                watch(batch)
    return loader.stats()


def print_report(stats: Stats, options: argparse.Namespace, **facts: Any) -> None:
    kernels = _core.describe_kernels()
    if options.json:
        say_json({**stats.to_dict(), "kernels": kernels, **facts})
    else:
        say(*str(stats).split("\n"), f"Kernels: {kernels}")
