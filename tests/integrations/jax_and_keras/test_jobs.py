import os
import subprocess
import sys

import pytest

import feedrail as fr
from integrations.jax_and_keras.scenarios import checks_in, outcomes_of

TENSORFLOW = os.environ.get("FEEDRAIL_TENSORFLOW_PYTHON")
JOBS = {
    "jax": ("jax_job.py", {}),
    "processes": ("processes_job.py", {"processes": 2, "KERAS_BACKEND": "jax"}),
    "keras-jax": ("keras_job.py", {"KERAS_BACKEND": "jax"}),
    "keras-torch": ("keras_job.py", {"KERAS_BACKEND": "torch"}),
}
if TENSORFLOW:
    JOBS["keras-tf"] = "keras_job.py", {"KERAS_BACKEND": "tensorflow", "python": TENSORFLOW}


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    job, options = JOBS[request.param]
    return outcomes_of(job, tmp_path_factory.mktemp(request.param), **options)


@pytest.mark.parametrize(
    ("outcomes", "check"),
    [(name, check) for name, (job, _) in JOBS.items() for check in checks_in(job)],
    indirect=["outcomes"],
    scope="module",
)
def test_in_a_job(outcomes, check):
    assert not outcomes[check], outcomes[check]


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
