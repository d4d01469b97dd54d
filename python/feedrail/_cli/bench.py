"""`feedrail bench startup`: the time until a number of workers have each run once."""

import argparse
import contextlib
import itertools
import json
import math
import os
import random
import statistics
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

from .. import __version__, _core
from .._backends.ray.shares import even_share
from .._errors import UsageError, WorkerError
from .._functions.workers.modules import locate
from .._functions.workers.resources import visible_gpus
from .._plan.planned import BACKENDS
from .._storage.saving import replace_file
from . import bench_job, bench_local

_DESCRIPTION = """\
Measures the time until N process workers have each run once, for every combination of
{tasks, actors}, {cold, warm}, {import torch, no import}, {GPU, none} and
{runtime environment, none}, in random order. A cold measurement is a new job's first run; warm
ones are later runs inside one job, each with new workers.

With --backend ray the workers are Ray's, and each job goes through the job submission API of the
cluster at $RAY_ADDRESS, or else of the one on this machine. Its log is copied to stderr.
"""

_EXAMPLES = """\
examples:
  feedrail bench startup
  feedrail bench startup --workers 64 --measurements 5 --output startup.json
  feedrail bench startup --only actors import_torch
  RAY_ADDRESS=http://head:8265 feedrail bench startup --backend ray
"""


class Configuration(NamedTuple):
    actors: bool
    warm: bool
    torch: bool
    gpu: bool
    runtime_env: bool

    @property
    def name(self) -> str:
        return "-".join(pair[on] for pair, on in zip(_LABELS, self, strict=True))


class Site(NamedTuple):
    """Where the jobs run: this machine, or a Ray cluster."""

    name: str
    nodes: list[dict[str, float]]  # each one's "CPU" and "GPU"
    has_torch: bool
    run: Callable[[str, bench_job.Job], Generator[str, None, None]]  # a named job's output


_LABELS = (
    ("tasks", "actors"),
    ("cold", "warm"),
    ("no_import", "import_torch"),
    ("no_gpu", "with_gpu"),
    ("no_runtime_env", "with_runtime_env"),
)


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser("bench", help="measure Feedrail on this machine or a Ray cluster")
    startup = parser.add_subparsers(required=True, metavar="BENCHMARK").add_parser(
        "startup",
        help="time the start of process workers",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = startup.add_argument
    add("--backend", choices=BACKENDS, default="local", help="default: local")
    add("--workers", type=int, default=8, metavar="N", help="workers per run (default: 8)")
    add("--measurements", type=int, default=3, metavar="N", help="per configuration (default: 3)")
    add("--cpus", type=float, metavar="N", help="CPUs to divide among the workers (default: all)")
    add("--gpus", type=int, metavar="N", help="GPUs to divide among the workers (default: all)")
    add(
        "--only",
        nargs="+",
        default=[],
        choices=[label for pair in _LABELS for label in pair],
        metavar="LABEL",
        help="run only the configurations whose names have all these parts",
    )
    add("--output", type=Path, metavar="FILE", help="JSON results (default: $TEST_OUTPUT_JSON)")
    add("--json", action="store_true", help="print the results as JSON, not as a table")
    startup.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    for name in ("workers", "measurements"):
        if getattr(options, name) < 1:
            raise UsageError(f"--{name} must be at least 1")
    everything = itertools.starmap(Configuration, itertools.product((False, True), repeat=5))
    chosen = [each for each in everything if set(options.only) <= set(each.name.split("-"))]
    if not chosen:
        raise UsageError(f"--only: no configuration is all of {', '.join(options.only)}")
    site = _ray_cluster() if options.backend == "ray" else _this_machine(options)
    _complete_options(options, site)
    skipped = {each.name: why for each in chosen if (why := _reason_to_skip(each, options, site))}
    runnable = [each for each in chosen if each.name not in skipped]
    jobs = [each for each in runnable for _ in range(1 if each.warm else options.measurements)]
    random.shuffle(jobs)

    times: dict[str, list[float]] = {}
    _save(_results(times, skipped), options.output)  # fails now if it cannot be written
    with tqdm(total=len(runnable) * options.measurements, disable=None, leave=False) as progress:
        for configuration in jobs:
            progress.set_description(configuration.name)
            with contextlib.closing(_run_job(configuration, options, site)) as measurements:
                for seconds in measurements:
                    times.setdefault(configuration.name, []).append(seconds)
                    _save(_results(times, skipped), options.output)
                    progress.update()
    if options.json:
        print(json.dumps(_results(times, skipped), indent=2))
    else:
        _print_table([each.name for each in chosen], times, skipped, options.workers)


def _this_machine(options: argparse.Namespace) -> Site:
    machine: dict[str, float] = {"CPU": _core.cores(), "GPU": len(visible_gpus())}
    return Site(
        "this process",
        [machine],
        locate("torch") is not None,
        lambda name, job: bench_local.run(name, job, options.gpus),
    )


def _ray_cluster() -> Site:
    """A first job describes the cluster, of which only the job server may be within reach."""
    from .bench_ray import Submitter

    submitter, prefix = Submitter(), bench_job.DESCRIBE_PREFIX
    lines = [
        line for line in submitter.run("describe", bench_job.DESCRIBE) if line.startswith(prefix)
    ]
    if not lines:
        raise WorkerError("the log of the job that describes the Ray cluster is incomplete")
    found = json.loads(lines[0].removeprefix(prefix))
    if found["version"] != __version__:
        raise WorkerError(
            f"the Ray cluster has Feedrail {found['version']}, but this is {__version__}. Install "
            "one version on both."
        )
    return Site(
        "the Ray cluster",
        found["nodes"],
        found["torch"],
        lambda name, job: submitter.run(name, json.dumps(job._asdict())),
    )


def _complete_options(options: argparse.Namespace, site: Site) -> None:
    """Fills in the defaults that depend on the site, and checks the options against it."""
    cores, gpus = (int(sum(node[kind] for node in site.nodes)) for kind in ("CPU", "GPU"))
    options.cpus = cores if options.cpus is None else options.cpus
    options.gpus = gpus if options.gpus is None else options.gpus
    if not 0 < options.cpus <= cores:
        raise UsageError(f"--cpus must be above 0 and at most {cores}, which {site.name} has")
    if options.gpus < 0 or 0 < gpus < options.gpus:
        raise UsageError(f"--gpus must be between 0 and {gpus}, which {site.name} has")
    options.gpus = min(options.gpus, gpus)
    if options.output is None and (path := os.environ.get("TEST_OUTPUT_JSON")):
        options.output = Path(path)


def _reason_to_skip(
    configuration: Configuration, options: argparse.Namespace, site: Site
) -> str | None:
    if configuration.gpu and options.gpus == 0:
        return "no GPU"
    if configuration.torch and not site.has_torch:
        return "torch is not installed"
    return None


def _shares(options: argparse.Namespace, site: Site, with_gpu: bool) -> tuple[float, float]:
    """Each worker's CPUs and GPUs."""
    workers, gpus = options.workers, 0.0
    if with_gpu:
        gpus = options.gpus // workers or 1 / math.ceil(workers / options.gpus)
    if options.backend == "local":
        return options.cpus / workers, gpus
    # A worker must fit on one node, and Ray counts in ten-thousandths.
    while gpus > 1 and not even_share(site.nodes, workers, gpus):
        gpus -= 1
    cpus = min(options.cpus / workers, even_share(site.nodes, workers, gpus))
    return math.floor(cpus * 1e4) / 1e4, math.floor(gpus * 1e4) / 1e4


def _run_job(
    configuration: Configuration, options: argparse.Namespace, site: Site
) -> Generator[float, None, None]:
    num_cpus, num_gpus = _shares(options, site, configuration.gpu)
    job = bench_job.Job(
        backend=options.backend,
        actors=configuration.actors,
        torch=configuration.torch,
        runtime_env=configuration.runtime_env,
        workers=options.workers,
        num_cpus=num_cpus,
        num_gpus=num_gpus,
        warm_ups=int(configuration.warm),
        runs=options.measurements if configuration.warm else 1,
    )
    with contextlib.closing(site.run(configuration.name, job)) as lines:
        for line in lines:
            if line.startswith(bench_job.PREFIX):
                yield float(line.removeprefix(bench_job.PREFIX))


def _results(times: dict[str, list[float]], skipped: dict[str, str]) -> dict[str, Any]:
    medians = {name: statistics.median(times[name]) for name in sorted(times)}
    return {
        **{name: {"measurements": times[name], "p50": p50} for name, p50 in medians.items()},
        "perf_metrics": [
            {
                "perf_metric_name": f"p50.{name}",
                "perf_metric_value": p50,
                "perf_metric_type": "LATENCY",
            }
            for name, p50 in medians.items()
        ],
        "skipped": [{"name": name, "reason": reason} for name, reason in skipped.items()],
    }


def _save(results: dict[str, Any], path: Path | None) -> None:
    """Replaces the file in one step, so that a reader never finds half of it."""
    if path is None:
        return
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, f"{json.dumps(results, indent=2)}\n".encode())


def _print_table(
    names: list[str], times: dict[str, list[float]], skipped: dict[str, str], workers: int
) -> None:
    width = max(map(len, names))
    print(f"Seconds until {workers} workers have each run once\n")
    print(f"{'configuration':<{width}}  {'p50':>7}  {'min':>7}  {'max':>7}")
    for name in names:
        if name in skipped:
            cells = f"skipped: {skipped[name]}"
        else:
            cells = "  ".join(f"{f(times[name]):7.3f}" for f in (statistics.median, min, max))
        print(f"{name:<{width}}  {cells}")
