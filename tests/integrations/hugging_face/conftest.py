import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from system.manual.pages import examples_of


@pytest.fixture(scope="package")
def ran(tmp_path_factory):
    """`ran(scenario, ranks)` is what the scenario returned on each rank."""
    folder = tmp_path_factory.mktemp("job")
    examples = [each.text for each in examples_of("hugging-face.md")]
    (folder / "examples.json").write_text(json.dumps(examples))
    job = subprocess.run(
        [sys.executable, Path(__file__).with_name("job.py"), folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )

    def outcomes(scenario, ranks=2):
        files = [folder / f"{scenario}.{rank}.{ranks}.json" for rank in range(ranks)]
        assert all(file.exists() for file in files), job.stderr[-6000:]
        return [json.loads(file.read_text()) for file in files]

    return outcomes
