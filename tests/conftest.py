"""Keeps the tests on this machine, runs those on Ray on one cluster, and says what is left out."""

import collections
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from storage.servers import OFFLINE
from support.cluster import running_cluster

# For every test and its child processes, and before any module imports Ray. Left to its defaults,
# Ray finds its own address by way of a public one. It also asks the cloud's metadata address which
# provider it runs on, unless a cluster's settings lie in the home folder.
_HOME = tempfile.mkdtemp(prefix="home")
Path(_HOME, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
os.environ.update(
    OFFLINE, HOME=_HOME, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
)
os.environ.pop("XDG_CACHE_HOME", None)
for _name in ("http_proxy", "https_proxy", "all_proxy"):
    os.environ.pop(_name, None)
    os.environ.pop(_name.upper(), None)

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_LEFT_OUT = pytest.StashKey[collections.Counter]()


def pytest_addoption(parser):
    parser.addoption("--all-on-ray", action="store_true", help="ignore the ray_sample marks")


def pytest_configure(config):
    for marker in (
        "ray_dashboard: needs the cluster's job submission API",
        "ray_sample(every): of its cases with the `backend` fixture, runs one in so many on Ray",
        "slow: takes long on Ray; -m 'not slow' leaves it out",
        "local_only: has the `backend` fixture, but cannot run on Ray",
    ):
        config.addinivalue_line("markers", marker)
    config.stash[_LEFT_OUT] = collections.Counter()


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


def _is_on_ray(item):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return "ray_cluster" in item.fixturenames or parameters.get("backend") == "ray"


def _why_left_out(item, seen):
    if not _is_on_ray(item):
        return None
    if item.get_closest_marker("local_only"):
        return "it cannot run on Ray"
    sample = item.get_closest_marker("ray_sample")
    if sample is None or item.config.getoption("--all-on-ray"):
        return None
    every = sample.kwargs["every"]
    seen[item.function] += 1
    if (seen[item.function] - 1) % every == 0:
        return None
    return f"one case in {every} runs on Ray, without --all-on-ray"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    seen = collections.Counter()
    reasons = {item: why for item in items if (why := _why_left_out(item, seen))}
    config.hook.pytest_deselected(items=list(reasons))
    config.stash[_LEFT_OUT].update(
        f"{item.nodeid.partition('[')[0]}: {why}" for item, why in reasons.items()
    )
    # Ray comes last, so that the tests that count threads or fork do not meet its threads.
    items[:] = sorted((item for item in items if item not in reasons), key=_is_on_ray)


def pytest_terminal_summary(terminalreporter, config):
    """Beside pytest's own list of what was skipped."""
    for what, cases in config.stash[_LEFT_OUT].items():
        terminalreporter.line(f"DESELECTED [{cases}] {what}")
    if not shutil.which("minio"):
        terminalreporter.line("MinIO is not on the PATH, so moto's server stands in for S3.")


@pytest.fixture(scope="session")
def ray_cluster(request):
    dashboard = any(item.get_closest_marker("ray_dashboard") for item in request.session.items)
    with running_cluster(dashboard=dashboard) as cluster:
        yield cluster


@pytest.fixture
def spare_node(ray_cluster):
    """A third node of 2 CPUs, for the test to remove."""
    node = ray_cluster.add_node()
    yield node
    ray_cluster.remove_node(node)
    ray_cluster.await_removal(node)


@pytest.fixture(params=["local", "ray"])
def backend(request, monkeypatch):
    """Runs the test on each back end, as the default of every dataset."""
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
    monkeypatch.setenv("FEEDRAIL_BACKEND", request.param)
    return request.param


@pytest.fixture(params=["threads", "processes"])
def compute(request):
    """Where a user's function runs."""
    return request.param
