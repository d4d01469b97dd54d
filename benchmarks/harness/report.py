"""Turns samples into medians, ratios and verdicts: a Markdown table and a JSON file."""

import argparse
import json
import platform
import re
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness.driver import CORES, progress


class Target(NamedTuple):
    """A bound on the subject's median divided by a peer's."""

    sign: str
    ratio: float

    def met_by(self, ratio: float) -> bool:
        return ratio >= self.ratio if self.sign == "≥" else ratio <= self.ratio


def at_least(ratio: float) -> Target:
    return Target("≥", ratio)


def at_most(ratio: float) -> Target:
    return Target("≤", ratio)


class Report:
    """Prints and saves what was added at the end of the `with` block, even after a failure."""

    def __init__(self, name: str, options: argparse.Namespace):
        self._path = options.output / f"{name}.json"
        self._setting = _setting(options)
        self._rows: list[dict[str, Any]] = []

    def add(
        self,
        measure: str,
        samples: Mapping[str, Sequence[float]],
        targets: Mapping[str, Target],
        subject: str = "Feedrail",
    ) -> None:
        """Compares `subject` with each other name in `samples`. `measure` includes the unit."""
        medians = {name: statistics.median(values) for name, values in samples.items()}
        progress(f"{measure}: " + ", ".join(f"{k} {_figure(v)}" for k, v in medians.items()))
        ours = medians.pop(subject, None)
        for peer in medians or [None]:
            theirs, target = medians.get(peer), targets.get(peer)
            ratio = ours / theirs if ours is not None and theirs else None
            self._rows.append(
                {
                    "measure": measure,
                    "median": ours,
                    "samples": samples.get(subject),
                    "peer": peer,
                    "peer_median": theirs,
                    "peer_samples": samples.get(peer),
                    "ratio": ratio,
                    "target": target and f"{target.sign} {target.ratio:g}×",
                    "met": target.met_by(ratio) if target and ratio is not None else None,
                }
            )

    def __enter__(self) -> "Report":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._rows:
            return
        print("\n| Measure | Feedrail | Beside | Its figure | Ratio | Target | Result |")
        print("|---|--:|---|--:|--:|---|---|")
        for row in self._rows:
            cells = [
                row["measure"],
                _figure(row["median"]),
                row["peer"] or "",
                _figure(row["peer_median"]),
                _figure(row["ratio"], "×"),
                row["target"] or "",
                {True: "met", False: "**missed**", None: ""}[row["met"]],
            ]
            print(f"| {' | '.join(cells)} |")
        print("\nMedians of {repeats}, on {cores} cores of {cpu}.".format(**self._setting))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps(self._setting | {"results": self._rows}, indent=1) + "\n")
        progress(f"samples and versions are in {self._path}")


def _figure(value: float | None, suffix: str = "") -> str:
    """Three significant digits."""
    if value is None:
        return ""
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}") + suffix


def _setting(options: argparse.Namespace) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = options.peers.glob("lib/*/site-packages/*.dist-info")
    return {
        "command": sys.argv,
        "cpu": model[1] if model else platform.machine(),
        "cores": CORES,
        "python": platform.python_version(),
        "repeats": options.repeats,
        "peer_packages": sorted(path.stem for path in installed),
    }
