"""Runs the jobs of `feedrail bench startup` as processes on this machine."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator

from .._errors import WorkerError
from .._functions.workers.resources import visible_gpus
from . import bench_job


def run(name: str, job: bench_job.Job, gpus: int) -> Generator[str, None, None]:
    """Yields the lines that the job prints. One that asks for GPUs sees the first `gpus`.

    Raises unless it succeeds. Closing the generator, or an exception in it, kills the job.
    """
    environment = dict(os.environ)
    if job.num_gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible_gpus()[:gpus])
    # As a script, since that is what users run: its functions travel by value.
    command = [sys.executable, "-P", bench_job.__file__, json.dumps(job._asdict())]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process:
            try:
                yield from process.stdout or ()
            except BaseException:
                process.kill()
                raise
        if process.returncode != 0:
            log.seek(0)
            last = [f"exit status {process.returncode}", *log.read().splitlines()][-1]
            raise WorkerError(f"the job for {name} failed: {last}")
