import json
from typing import NamedTuple

import pytest

from feedrail._cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs `feedrail` in this process, in an empty folder."""

    def __init__(self, capture):
        self._capture = capture

    def run(self, *arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self._capture.readouterr())

    def __call__(self, *arguments):
        status, out, err = self.run(*arguments)
        assert (status, err) == (0, "")
        return out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"), parse_constant=pytest.fail)

    def refusal(self, *arguments):
        status, out, err = self.run(*arguments)
        assert status != 0 and out == ""
        (line,) = err.splitlines()
        assert line.startswith("feedrail: ")
        return line


@pytest.fixture
def feedrail(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FEEDRAIL_PROGRESS", raising=False)
    return Command(capsys)
