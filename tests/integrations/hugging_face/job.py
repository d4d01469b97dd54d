"""Runs every scenario on 2 ranks, and then resumes their checkpoints on 1 and 3.

Importing the trainers takes a process longer than its scenarios do, so all ranks are forked from
this one, with the variables that torchrun would give them.
"""

import gc
import json
import os
import socket
import sys
from pathlib import Path

import torch.distributed as dist
import torch.multiprocessing
import transformers

sys.path.append(str(Path(__file__).parents[2]))  # For the helpers that all tests share.

LAZY = ("Seq2SeqTrainer", "BertForMaskedLM", "GPT2LMHeadModel", "T5ForConditionalGeneration")


def run(rank, ranks, port, folder):
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in variables.items()})
    import accelerate_scenarios
    import trainer_scenarios

    for module in (accelerate_scenarios, trainer_scenarios):
        for name, scenario in module.scenarios(folder, ranks):
            (folder / f"{name}.{rank}.{ranks}.json").write_text(json.dumps(scenario()))
    if ranks == 2:
        (folder / f"manual.{rank}.2.json").write_text(json.dumps(list(manual(folder))))
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def manual(folder):
    """The number of processes that each example ran on."""
    os.chdir(folder)
    os.environ["ACCELERATE_USE_CPU"] = "1"
    for example in json.loads(Path("examples.json").read_text()):
        exec(example, names := {})
        yield (names.get("accelerator") or names["trainer"].accelerator).num_processes


for each in LAZY:
    getattr(transformers, each)
gc.freeze()  # Each train() collects garbage, and would visit all that was imported.
for world in (2, 1, 3):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        arguments = world, probe.getsockname()[1], Path(sys.argv[1])
    torch.multiprocessing.start_processes(run, arguments, world, start_method="fork")
