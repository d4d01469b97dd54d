"""Keeps `make test-gpu` in working order between its runs."""

import dataclasses
import os
import subprocess
from pathlib import Path

import pytest

from gpu import busy

ROOT = Path(__file__).parents[2]


def test_the_measurement_gives_a_figure_for_each_contender(is_real, capsys):
    small = [
        dataclasses.replace(busy.scaled(w, 0), batch_size=2, batches=2, width=2)
        for w in busy.WORKLOADS
    ]
    busy.report(small, "cuda" if is_real else "cpu", [1], seconds=0, rounds=1)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[1] for row in rows] == ["on the device", "Feedrail", "DataLoader, 1 workers"] * 2
    assert all(float(row[2]) > 0 for row in rows)


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def make(folder, *arguments):
    environment = {"PATH": f"{folder}:{os.environ['PATH']}"}
    command = ["make", "-C", ROOT, "test-gpu", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_without_a_gpu_it_fails_before_it_installs_anything(tmp_path):
    program(tmp_path / "nvidia-smi", "echo No devices were found; exit 6")
    done = make(tmp_path)
    assert done.returncode and "needs an NVIDIA GPU" in done.stderr and "pip" not in done.stdout


@pytest.mark.parametrize("failing", ["nothing", "pytest", "gpu.busy"])
def test_it_runs_every_part_outside_the_checkouts_package_and_fails_with_any(tmp_path, failing):
    program(tmp_path / "nvidia-smi", "echo GPU 0: made up")
    python = program(tmp_path / "python", f'echo "ran $2 $PYTHONPATH"; test "$2" != {failing}')
    done = make(tmp_path, f"GPU_PYTHON={python}")
    ran = [line for line in done.stdout.splitlines() if line.startswith("ran ")]
    assert ran == [f"ran {part} {ROOT / 'tests'}" for part in ("gpu.real", "pytest", "gpu.busy")]
    assert bool(done.returncode) == (failing != "nothing")


def test_with_a_wheel_it_builds_nothing(tmp_path):
    planned = make(tmp_path, "--dry-run", "WHEEL=feedrail.whl").stdout
    assert "feedrail.whl" in planned and "tests/gpu/run" in planned and "cmake" not in planned
