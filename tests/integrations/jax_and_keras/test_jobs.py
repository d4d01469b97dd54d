import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedrail as fr
from integrations.jax_and_keras.scenarios import checks_in, outcomes_of

TENSORFLOW = os.environ.get("FEEDRAIL_TENSORFLOW_PYTHON")
JOBS = {
    "jax": ("jax_job.py", "jax"),
    "processes": ("processes_job.py", "jax", 2),
    "keras-jax": ("keras_job.py", "jax"),
    "keras-torch": ("keras_job.py", "torch"),
}
if TENSORFLOW:
    JOBS["keras-tf"] = "keras_job.py", "tensorflow", 1, TENSORFLOW


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Starts the jobs that the selected tests need, two at a time."""
    tests = [each for each in request.session.items if each.originalname == "test_in_a_job"]
    with ThreadPoolExecutor(2) as pool:
        yield {
            name: pool.submit(outcomes_of, tmp_path_factory.mktemp(name), *JOBS[name])
            for name in dict.fromkeys(each.callspec.params["job"] for each in tests)
        }


@pytest.mark.parametrize(
    ("job", "check"), [(name, check) for name in JOBS for check in checks_in(*JOBS[name][:2])]
)
def test_in_a_job(outcomes, job, check):
    failure = outcomes[job].result()[check]
    assert not failure, failure


def test_neither_framework_is_imported_with_feedrail():
    program = "import sys, feedrail; assert not {'jax', 'keras', 'torch'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("package", "method"), [("jax", "iter_jax_batches"), ("keras", "to_keras")]
)
def test_a_missing_framework_is_named(package, method, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"{method} needs {package}: pip install {package}"):
        getattr(fr.range(1), method)()
