import json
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


# This trainer sets up no process group and no variables.
WITHOUT_TORCH = """
    import os, sys
    import ray, ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def loop(config):
        import json, pathlib
        import feedrail as fr
        from feedrail._plan.rank import local_rank

        context = ray.train.get_context()
        ids = [row["id"] for row in fr.range(4).shard().with_options(backend="local").take_all()]
        assert local_rank() == context.get_local_rank()
        found = [ids, fr._core.cores(), fr._core.memory_share()]
        path = pathlib.Path(config["folder"], f"{context.get_world_rank()}.json")
        path.write_text(json.dumps(found))

    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.1"
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    ray.init()
    DataParallelTrainer(
        loop,
        train_loop_config={"folder": sys.argv[1]},
        scaling_config=ray.train.ScalingConfig(
            num_workers=2, resources_per_worker={"CPU": 1, "memory": 2**27}
        ),
        run_config=ray.train.RunConfig(storage_path=sys.argv[1]),
    ).fit()
"""


@pytest.mark.slow
def test_any_trainers_workers_know_their_rank_and_keep_to_their_reservation(ray_cluster, tmp_path):
    done = subprocess.run(script(WITHOUT_TORCH, tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert found == [[[0, 1], 1, 2**27], [[2, 3], 1, 2**27]]
