import collections

import pytest

from system.faults.injectors import preloaded_process

POINTS = pytest.StashKey[collections.Counter]()


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, request):
    """Runs a sweep in a process whose system calls can be made to fail, and returns its points."""
    process = preloaded_process(tmp_path_factory.mktemp("faults"))

    def run(function, *arguments):
        points, problems = process.submit(function, *arguments).result()
        request.config.stash.setdefault(POINTS, collections.Counter()).update(points)
        assert not problems, "\n".join(problems)
        return points

    with process:
        yield run


def pytest_terminal_summary(terminalreporter, config):
    if points := config.stash.get(POINTS, None):
        calls = ", ".join(f"{name} {count}" for name, count in points.most_common())
        terminalreporter.write_line(f"Faults were injected at {points.total()} points: {calls}")
