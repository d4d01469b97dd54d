"""Input that would take gigabytes or minutes is refused by a process that is allowed neither."""

import json
import pickle
import subprocess

import pytest

from support import script
from system.limits.inputs import BOMBS, MIB, cases

CASES = cases(BOMBS)

CAPPED = """
    import json, pickle, resource, sys, time, warnings
    import psutil
    import feedrail as fr

    warnings.simplefilter("ignore")
    datasets = pickle.loads(sys.stdin.buffer.read())
    fr.range(10).with_options(threads=2).to_arrow()
    memory = psutil.Process().memory_info().data + int(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    for name, dataset in datasets.items():
        seconds = int(time.process_time()) + int(sys.argv[2])
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.RLIM_INFINITY))
        try:
            dataset.to_arrow()
        except Exception as error:
            print(json.dumps([name, type(error).__name__, str(error)]), flush=True)
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bombs")
    datasets = {
        name: make(folder / f"input-{name}").with_options(
            threads=2, **{option: lowered[0] if lowered else None}
        )
        for name, (option, make, *lowered) in CASES.items()
    }
    done = subprocess.run(
        script(CAPPED, 512 * MIB, 6), input=pickle.dumps(datasets), stdout=subprocess.PIPE
    )
    return {name: rest for name, *rest in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("name", CASES)
def test_a_bomb_is_refused_within_512_mib_and_6_cpu_seconds(outcomes, name):
    assert name in outcomes, "it was read, or the process passed its cap"
    kind, message = outcomes[name]
    assert kind in ("DataError", "SchemaError"), message
    assert f"input-{name}" in message
    assert f"with_options({CASES[name][0]}=" in message
