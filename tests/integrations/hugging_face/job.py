"""Runs every scenario under torchrun, since each process takes seconds to import the trainers."""

import gc
import json
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))  # For the helpers that all tests share.

import accelerate_scenarios
import torch.distributed as dist
import trainer_scenarios

gc.freeze()  # Each train() collects garbage, and would visit all that was imported.
folder = Path(sys.argv[1])
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
for module in (accelerate_scenarios, trainer_scenarios):
    for name, scenario in module.scenarios(folder, ranks):
        (folder / f"{name}.{rank}.{ranks}.json").write_text(json.dumps(scenario()))
if ranks == 2:
    os.chdir(folder)
    os.environ["ACCELERATE_USE_CPU"] = "1"
    finished = []
    for example in json.loads(Path("examples.json").read_text()):
        exec(example, names := {})
        finished.append((names.get("accelerator") or names["trainer"].accelerator).num_processes)
    Path(f"manual.{rank}.2.json").write_text(json.dumps(finished))
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()
