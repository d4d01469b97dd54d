"""Runs the checks of a job in processes of its own, and tells pytest how each went.

JAX's threads would make pytest's later forks unsafe, and Keras fixes its back end on import. So a
job is a script whose functions named `check_*` are its tests. Those named `check_on_jax_*` are
for that back end alone.
"""

import ast
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
_PATIENCE = 600  # Seconds, after which a process that waits for a failed one is ended.


def is_check(name, backend):
    return name.startswith("check_") and (backend == "jax" or "check_on_jax" not in name)


def checks_in(job, backend):
    body = ast.parse((HERE / job).read_text()).body
    return [each.name for each in body if is_check(getattr(each, "name", ""), backend)]


def outcomes_of(folder, job, backend, processes=1, python=sys.executable):
    """For each check, the tracebacks of the processes in which it failed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    variables = {
        "KERAS_BACKEND": backend,
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
        "KERAS_HOME": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    started = []
    try:
        for rank in range(processes):
            with (folder / f"{rank}.log").open("w") as log:
                command = [python, HERE / job, folder / f"{rank}.json", str(rank), address]
                env = os.environ | variables
                started.append(subprocess.Popen(command, env=env, stdout=log, stderr=log))
        for rank, process in enumerate(started):
            assert process.wait(_PATIENCE) == 0, (folder / f"{rank}.log").read_text()[-4000:]
    finally:
        for process in started:
            process.kill()
            process.wait()
    results = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(processes)]
    return {name: "".join(each[name] for each in results) for name in checks_in(job, backend)}


def run_checks(names):
    """In the job. Each check has a folder of its own, and a warning fails it."""
    results = {}
    for name, check in list(names.items()):
        if is_check(name, os.environ["KERAS_BACKEND"]):
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
                os.chdir(folder)
                warnings.simplefilter("error", UserWarning)
                try:
                    check()
                    results[name] = ""
                except BaseException:
                    results[name] = traceback.format_exc()
                    print(name, results[name], flush=True)
    Path(sys.argv[1]).write_text(json.dumps(results))


def run_examples(page):
    """Runs the page's blocks that are marked `py`."""
    names = {"__name__": "example"}
    for text in re.findall(r"^```py\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M):
        exec(compile(text, page, "exec"), names)
    return names
