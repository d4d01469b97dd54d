import itertools
import os
import subprocess
import sys
import textwrap

import pytest

import feedrail as fr

_numbers = itertools.count()


@pytest.fixture
def fresh_server():
    """For tests that depend on what the server has imported, or that spoil it."""
    fr.shutdown()
    yield
    fr.shutdown()


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes an importable module under a name of its own, and returns that name."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source, name=None):
        name = name or f"user_module_{next(_numbers)}"
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        return name

    return write


@pytest.fixture
def start_script(tmp_path):
    """Starts a script that has no `__main__` guard, with its output on a pipe."""
    started = []

    def start(source, prefix=(), **options):
        path = tmp_path / "script.py"
        path.write_text("import os, sys, time\nimport feedrail as fr\n" + textwrap.dedent(source))
        command = [*prefix, sys.executable, os.fspath(path)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
