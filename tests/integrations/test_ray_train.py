import re
import subprocess
from pathlib import Path

import pytest

from support import script

EXAMPLE = Path(__file__).parents[2] / "examples/ray_train.py"

# The example as it is, with torch's process group kept on loopback and Ray Train polling briskly.
RUN = """
    import os, runpy, sys
    import ray

    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.1"
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    ray.init(runtime_env={"env_vars": {"GLOO_SOCKET_IFNAME": "lo"}})
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.slow
def test_torch_trainers_workers_see_each_row_once_an_epoch_and_learn(ray_cluster, tmp_path):
    done = subprocess.run(script(RUN, EXAMPLE, tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    epochs = re.findall(r"^epoch \d: (.*), accuracy ([\d.]+)%", done.stdout, re.MULTILINE)
    assert [rows for rows, _ in epochs] == ["2048 + 2048 rows, 4096 distinct"] * 3
    assert float(epochs[-1][1]) > 95
