import json
from pathlib import Path

import pytest

from support.torchrun import torchrun
from system.manual.pages import examples_of


class Jobs:
    """Runs the job once for each number of ranks. The one on 2 writes the others' checkpoints."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = {}
        examples = [each.text for each in examples_of("hugging-face.md")]
        (folder / "examples.json").write_text(json.dumps(examples))

    def outcomes(self, scenario, ranks):
        for each in (2, ranks):
            if each not in self.runs:
                self.runs[each] = torchrun(each, Path(__file__).with_name("job.py"), self.folder)
        files = [self.folder / f"{scenario}.{rank}.{ranks}.json" for rank in range(ranks)]
        assert all(file.exists() for file in files), self.runs[ranks].stderr[-6000:]
        return [json.loads(file.read_text()) for file in files]


@pytest.fixture(scope="package")
def ran(tmp_path_factory):
    """`ran(scenario, ranks)` is what the scenario returned on each rank."""
    jobs = Jobs(tmp_path_factory.mktemp("job"))
    return lambda scenario, ranks=2: jobs.outcomes(scenario, ranks)
