"""`feedrail bench startup --backend ray`, against the job server of a real cluster."""

import json
import signal
import socket
import subprocess
import sys

import pytest

from feedrail._cli import bench_job, main
from support import eventually

COMMAND = ["bench", "startup", "--backend", "ray", "--workers", "2"]

pytestmark = pytest.mark.ray_dashboard


@pytest.fixture
def new_jobs(ray_cluster, monkeypatch):
    """Lists the jobs that the test has submitted, in order."""
    from ray.job_submission import JobSubmissionClient

    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", ray_cluster.dashboard_url)
    client = JobSubmissionClient()
    before = {job.submission_id for job in client.list_jobs()} | {None}
    return lambda: sorted(
        (job for job in client.list_jobs() if job.submission_id not in before),
        key=lambda job: job.start_time,
    )


@pytest.mark.slow
def test_each_cold_measurement_is_a_job_with_a_working_directory(new_jobs, capsys):
    labels = ["actors", "cold", "no_import", "with_gpu", "with_runtime_env"]
    assert main([*COMMAND, "--measurements", "2", "--json", "--only", *labels]) == 0

    out, log = capsys.readouterr()
    name = "-".join(labels)
    times = json.loads(out)[name]["measurements"]
    assert len(times) == 2 and all(f"[{name}] seconds: {each}" in log for each in times)
    _survey, *jobs = new_jobs()
    assert [job.status for job in jobs] == ["SUCCEEDED"] * 2
    for job in jobs:
        assert name in job.submission_id and job.runtime_env["working_dir"]
        assert '"num_cpus": 1.0, "num_gpus": 0.5' in job.entrypoint  # the one node with a GPU


@pytest.mark.slow
def test_results_arrive_while_a_job_runs_and_ctrl_c_stops_it(new_jobs, tmp_path):
    labels = ["tasks", "warm", "no_import", "no_gpu", "no_runtime_env"]
    output = tmp_path / "results.json"
    options = ["--measurements", "100000", "--output", output, "--only", *labels]
    command = [sys.executable, "-m", "feedrail", *COMMAND, *options]

    def measured():
        return output.exists() and "-".join(labels) in json.loads(output.read_text())

    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            eventually(lambda: measured() or process.poll() is not None, 120)
            process.send_signal(signal.SIGINT)
            status = process.wait(40)
        finally:
            process.kill()
    log = (tmp_path / "log").read_text()
    assert status == 130 and measured() and "Traceback" not in log, log
    assert [job.status for job in new_jobs()] == ["SUCCEEDED", "STOPPED"]


def test_a_failed_job_is_reported_with_its_name_and_last_line(
    new_jobs, tmp_path, monkeypatch, capsys
):
    (tmp_path / "job.py").write_text("import not_on_this_cluster")
    monkeypatch.setattr(bench_job, "__file__", str(tmp_path / "job.py"))
    assert main(COMMAND) == 1
    (job,) = new_jobs()
    assert capsys.readouterr().err.splitlines()[-1] == (
        f"feedrail: the Ray job {job.submission_id} failed: exit status 1, after: "
        "ModuleNotFoundError: No module named 'not_on_this_cluster'"
    )


def test_a_job_server_that_is_down_gets_one_line(ray_cluster, monkeypatch, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("RAY_API_SERVER_ADDRESS", address)
        assert main(COMMAND) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot reach Ray's job server" in line and "hunter2" not in line
