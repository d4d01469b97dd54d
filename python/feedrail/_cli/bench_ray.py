"""Runs the jobs of `feedrail bench startup` through Ray's job submission API."""

import asyncio
import contextlib
import logging
import re
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncGenerator, Generator, Iterator
from pathlib import Path

from tqdm import tqdm

from .._errors import Error, WorkerError
from .._printable import Lines, printable
from . import bench_job

_SCRIPT = "bench_job.py"
_STOPPING_S = 15


class Submitter:
    """A client of the cluster that Ray's own variables name, or else of the one on this machine."""

    def __init__(self) -> None:
        try:
            import aiohttp  # noqa: F401
            from ray.job_submission import JobSubmissionClient
        except ImportError:
            raise Error(
                '--backend ray needs Ray. In a clone of Feedrail, run: pip install ".[ray]"'
            ) from None
        for chatty in ("dashboard_sdk", "job.sdk"):
            logging.getLogger(f"ray.dashboard.modules.{chatty}").setLevel(logging.WARNING)
        logging.getLogger("ray._private.runtime_env.packaging").setLevel(logging.WARNING)
        with _explained("cannot reach Ray's job server. Set RAY_ADDRESS to its dashboard's URL"):
            self._client = JobSubmissionClient()

    def run(self, name: str, argument: str) -> Generator[str, None, None]:
        """Runs `bench_job` as a job, and yields its log's lines as it copies them to stderr.

        Raises unless it succeeds. Closing the generator, or an exception in it, stops the job.
        """
        job = f"feedrail-{name}-{uuid.uuid4().hex[:8]}"  # ours, to stop it even while submitting
        last = ""
        try:
            with _explained(f"lost track of the Ray job {job}"):
                self._submit(job, argument)
                for line in self._lines(job):
                    tqdm.write(f"[{name}] {printable(line)}", sys.stderr)
                    last = line.strip() or last
                    yield line
                while not (info := self._client.get_job_info(job)).status.is_terminal():
                    time.sleep(0.2)
        except BaseException:
            self._stop(job)
            raise
        if info.status == "STOPPED":
            raise WorkerError(f"the Ray job {job} was stopped by someone else.")
        if info.status != "SUCCEEDED":
            why = str(info.message).strip().partition("\n")[0]
            if info.driver_exit_code is not None:
                why = f"exit status {info.driver_exit_code}, after: {last}"
            raise WorkerError(f"the Ray job {job} failed: {why}")

    def _submit(self, job: str, argument: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(bench_job.__file__, Path(folder, _SCRIPT))
            self._client.submit_job(
                submission_id=job,
                entrypoint=shlex.join(["python", _SCRIPT, argument]),
                runtime_env={"working_dir": folder},
            )

    def _lines(self, job: str) -> Iterator[str]:
        parts: AsyncGenerator[str, None] = self._client.tail_job_logs(job)

        async def next_part() -> str | None:
            return await anext(parts, None)

        rest = ""
        with asyncio.Runner() as runner:
            while (part := runner.run(next_part())) is not None:
                *lines, rest = (rest + part).split("\n")
                yield from lines
        if rest:
            yield rest

    def _stop(self, job: str) -> None:
        deadline = time.monotonic() + _STOPPING_S
        try:
            # Again and again, since a job whose supervisor has not started ignores the request.
            while not self._client.get_job_status(job).is_terminal():
                if time.monotonic() > deadline:
                    raise TimeoutError
                self._client.stop_job(job)
                time.sleep(0.2)
        except (OSError, RuntimeError) as error:
            if "status code 404" not in str(error):  # it was never submitted
                tqdm.write(f"The job may still be running. Run: ray job stop {job}", sys.stderr)


@contextlib.contextmanager
def _explained(problem: str) -> Iterator[None]:
    from aiohttp import ClientError
    from ray.exceptions import RayError

    try:
        yield
    except (OSError, RuntimeError, ValueError, ClientError, RayError) as error:
        said = re.sub(r"://\S*@", "://", str(error))  # an address may hold a password
        raise Error(Lines(f"{problem}. Ray says: {said}")) from None
