import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.torchrun import torchrun

EXAMPLES = Path(__file__).parents[3] / "examples"
GPT2 = EXAMPLES.with_name("build") / "gpt2/tokenizer.json"


@pytest.mark.parametrize("name", ["train_digits.py", "train_digits_lightning.py"])
def test_the_example_learns_to_read_digits(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = [sys.executable, EXAMPLES / name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.findall(r"test accuracy ([\d.]+)%", done.stdout)[-1]) > 94


@pytest.mark.timeout(600)
@pytest.mark.skipif(not GPT2.exists(), reason="`make test` fetches GPT-2's tokenizer")
def test_the_language_model_has_the_same_steps_when_resumed_on_other_ranks(tmp_path):
    def train(name, ranks, steps):
        arguments = [tmp_path / name, f"--steps={steps}", f"--tokenizer={GPT2}"]
        done = torchrun(ranks, EXAMPLES / "train_language_model.py", *arguments)
        assert done.returncode == 0, done.stderr
        found = re.findall(r"step (\d+): sequences (\w+), loss ([\d.]+)", done.stdout)
        return [(int(step), rows, float(loss)) for step, rows, loss in found]

    whole = train("whole", 2, 8)
    assert len({rows for _, rows, _ in whole}) == 8 and whole[-1][2] < whole[0][2] - 1
    before = train("1", 2, 3)
    shutil.copytree(tmp_path / "1", tmp_path / "4")
    for ranks in (1, 4):
        expected = [(step, rows, pytest.approx(loss, abs=1e-3)) for step, rows, loss in whole]
        assert before + train(str(ranks), ranks, 8) == expected
