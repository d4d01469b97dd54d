"""Runs contenders in processes of their own, and in turn, so that drift affects all alike.

A contender is a module of plain functions that take and return JSON data. A workload calls them
through `Worker`s, collects samples with `alternate`, and hands these to a `report.Report`.
"""

import argparse
import contextlib
import hashlib
import json
import os
import select
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CORES = len(os.sched_getaffinity(0))
CALL_TIMEOUT_S = 900

# Left to their defaults, Ray and the AWS SDKs ask the cloud metadata address where they run, Ray
# finds its own address by way of a public one, and MinIO looks for updates.
OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_REGION": "us-east-1",
    "NO_GCE_CHECK": "true",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
}

T = TypeVar("T")


@dataclass(frozen=True)
class Contender:
    name: str
    module: str  # as imported from the checkout's root
    peer: bool = True  # runs in the peers' environment, not in Feedrail's
    env: Mapping[str, str] = field(default_factory=dict)
    suspend: bool = False  # has daemons that use CPU when idle, so is stopped between calls
    package: Path = ROOT / "python"  # the folder that `feedrail` is imported from, unless a peer


class Reply(NamedTuple):
    value: Any
    seconds: float  # spent in the function, on the worker's clock


def parse_options(
    description: str,
    parts: Sequence[str] = (),
    on_request: Sequence[str] = (),
    release: bool = False,
    own: Callable[[Callable[..., Any]], None] | None = None,
) -> argparse.Namespace:
    """Reads every workload's options. `only` lists the parts to run, by default all `parts`.

    With `release`, the workload can also run beside another copy of Feedrail. `own` is given
    `add_argument`, for options that only this workload has.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    if parts:
        add("--only", nargs="+", choices=[*parts, *on_request], default=parts, help="parts to run")
    if release:
        add("--release", type=_package, metavar="DIR", help="another Feedrail to compare with")
    if own:
        own(add)
    add("--without", nargs="+", default=[], metavar="NAME", help="contenders to leave out")
    add("--repeats", type=int, default=5, help="samples behind each median (default: 5)")
    add("--peers", type=Path, default=ROOT / ".venv-peers", help="the peers' environment")
    add("--data", type=Path, default=ROOT / "build/bench-data", help="where inputs are kept")
    add("--output", type=Path, default=ROOT / "build/bench", help="where results are written")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not (options.peers / "bin/python").exists():
        parser.error(f"{options.peers} is not a Python environment: run `make bench-peers`")
    options.data = options.data.resolve()
    # Unwind on these too, so that no suspended worker is left behind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    return options


def _package(text: str) -> Path:
    """The folder to import `feedrail` from, given that folder or a checkout that has been built."""
    for folder in (Path(text), Path(text, "python")):
        if any(folder.glob("feedrail/_core*.so")):
            return folder.resolve()
    raise argparse.ArgumentTypeError(f"{text} holds no built feedrail package")


def chosen(options: argparse.Namespace, *contenders: Contender) -> list[Contender]:
    """The contenders that `--without` leaves in. It matches the start of a name, in any case."""
    prefixes = tuple(name.lower() for name in options.without)
    return [each for each in contenders if not each.name.lower().startswith(prefixes)]


def offline_environment(home: Path) -> dict[str, str]:
    """An environment in which the peers and their servers talk to this machine only."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")  # else Ray probes for its cloud
    proxies = ("http_proxy", "https_proxy", "all_proxy")
    inherited = {key: value for key, value in os.environ.items() if key.lower() not in proxies}
    return inherited | OFFLINE | {"HOME": str(home)}


class Worker:
    """A contender's process, alive until the end of the `with` block."""

    def __init__(self, contender: Contender, options: argparse.Namespace):
        self.contender = contender
        self._home = Path(tempfile.mkdtemp(prefix="bench"))
        self._log = self._home / "log"
        python = options.peers.absolute() / "bin/python" if contender.peer else sys.executable
        path = [ROOT] if contender.peer else [ROOT, contender.package]
        env = offline_environment(self._home) | dict(contender.env)
        env |= {"PYTHONPATH": os.pathsep.join(map(str, path)), "RAY_TMPDIR": str(self._home)}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # installed code is not compiled at each start
        their_requests, requests = os.pipe()
        replies, their_replies = os.pipe()
        theirs = (their_requests, their_replies)
        self._requests, self._replies = os.fdopen(requests, "w"), os.fdopen(replies)
        self._started = time.perf_counter()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, HERE / "worker.py", contender.module, *map(str, theirs)],
                env=env,
                pass_fds=theirs,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        for descriptor in theirs:
            os.close(descriptor)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        pids = self.pids()
        _send(pids, signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=10)
        _send(pids, signal.SIGKILL)
        self._process.wait()
        self._replies.close()
        shutil.rmtree(self._home, ignore_errors=True)

    def call(self, function: str, /, **arguments: Any) -> Reply:
        """Calls a function of the contender's module. Paths arrive as strings."""
        if self.contender.suspend:
            _send(self.pids(), signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            request = json.dumps([function, arguments], default=os.fspath)
            print(request, file=self._requests, flush=True)
        ready, _, _ = select.select([self._replies], [], [], CALL_TIMEOUT_S)
        line = self._replies.readline() if ready else ""
        if not line:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=10)  # lets it finish its traceback
            log = self._log.read_text(errors="replace")[-4000:]
            raise RuntimeError(f"{self.contender.name} gave no answer to {function}():\n{log}")
        if self.contender.suspend:
            _send(self.pids(), signal.SIGSTOP)
        return Reply(*json.loads(line))

    def age(self) -> float:
        """Seconds since just before the process was started."""
        return time.perf_counter() - self._started

    def peak_memory(self) -> int:
        """The highest resident size so far of the process, without its children, in bytes."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def pids(self) -> list[int]:
        """The process and its descendants."""
        children: dict[int, list[int]] = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):  # it has just ended
                parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(stat.parent.name))
        found = [self._process.pid] if self._process.returncode is None else []
        for pid in found:
            found.extend(children.get(pid, []))
        return found


def _send(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Workers(contextlib.ExitStack):
    """Warm workers: `workers[contender]` starts on first use and lasts for the `with` block."""

    def __init__(self, options: argparse.Namespace):
        super().__init__()
        self._options = options
        self._by_name: dict[str, Worker] = {}

    def __getitem__(self, contender: Contender) -> Worker:
        if contender.name not in self._by_name:
            self._by_name[contender.name] = self.enter_context(Worker(contender, self._options))
        return self._by_name[contender.name]


def alternate(trials: Mapping[str, Callable[[], T]], repeats: int) -> dict[str, list[T]]:
    """Runs each trial `repeats` times, in rounds, and returns the results by name."""
    samples: dict[str, list[T]] = {name: [] for name in trials}
    for _ in range(repeats):
        for name, trial in trials.items():
            samples[name].append(trial())
    return samples


def best_settings(
    samples: Mapping[tuple[str, str], list[float]], best: Callable[..., Any] = max
) -> dict[str, list[float]]:
    """From samples by contender and setting, each contender's with the `best` median."""
    kept = {}
    for name in dict.fromkeys(name for name, _ in samples):
        own = {setting: values for (whose, setting), values in samples.items() if whose == name}
        medians = {setting: statistics.median(values) for setting, values in own.items()}
        kept[name] = own[best(medians, key=medians.get)]
        if len(own) > 1:
            progress(f"{name}: " + ", ".join(f"{k} {v:.4g}" for k, v in medians.items()))
    return kept


def require_same(what: str, found: object, expected: object) -> None:
    """Ends the run where a contender gave other rows, since its times would mean nothing."""
    if found != expected:
        raise SystemExit(f"{what} gave {found}, not {expected}")


def cached(
    options: argparse.Namespace, name: str, recipe: object, make: Callable[[Path], Any]
) -> tuple[Path, Any]:
    """Returns a folder of input and the JSON data that `make(folder)` returned on filling it.

    The folder is made again if `recipe` has changed or an earlier attempt did not finish.
    """
    folder, manifest = options.data / name, options.data / f"{name}.json"
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()
    kept = json.loads(manifest.read_text()) if manifest.exists() and folder.exists() else {}
    if kept.get("key") != key:
        progress(f"generating {folder}")
        manifest.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        kept = {"key": key, "value": make(folder)}
        os.sync()  # so that write-back does not run beside a measurement
        manifest.write_text(json.dumps(kept))
    return folder, kept["value"]


def progress(message: str) -> None:
    print(f"[{time.strftime('%H:%M:%S')}] {message}", file=sys.stderr, flush=True)
