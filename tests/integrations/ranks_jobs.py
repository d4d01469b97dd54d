"""Jobs whose ranks note what a plain shard() gives them: ranks_jobs.py JOB FOLDER.

Ranks are forked where they may be, so that the framework is imported once.
"""

import json
import multiprocessing
import os
import socket
import sys
import types
import warnings
from pathlib import Path

import feedrail as fr

JOB, FOLDER = sys.argv[1], Path(sys.argv[2])


def note(name, value):
    (FOLDER / f"{name}.json").write_text(json.dumps(value))


def ids():
    return [row["id"] for row in fr.range(4).shard().take_all()]


def fork(function, ranks):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=function, args=(rank, port)) for rank in range(ranks)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * ranks


def accelerate():
    import torch.distributed as dist
    from accelerate import Accelerator, ParallelismConfig
    from accelerate.state import AcceleratorState
    from torch.utils.data import DataLoader

    def run(rank, port):
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        dist.init_process_group("gloo", rank=rank, world_size=4)
        found = {"spawned": ids(), "memory": fr._core.memory_share()}

        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="4")
        ParallelismConfig._validate_accelerator = lambda *_: None  # It admits only accelerators.
        for sizes in (
            {},
            {"dp_shard_size": 2, "tp_size": 2},
            {"dp_replicate_size": 4},
            {"tp_size": 4},
        ):
            AcceleratorState._reset_state()
            config = ParallelismConfig(**sizes) if sizes else None
            accelerator = Accelerator(cpu=True, parallelism_config=config)
            theirs = accelerator.prepare(DataLoader(range(8)))
            loader = fr.range(8).shard().iter_batches(batch_size=1)
            found[" ".join(sizes) or "plain"] = {
                "theirs": [int(next(iter(theirs))), 8 // len(theirs)],
                "ours": [loader.state_dict()[key] for key in ("rank", "world_size")],
                "gathered": len(loader.state_dict(gather=True)["states"]),
            }
            if len(sizes) == 2 and rank == 3:
                dataset = fr.range(4).shard().to_torch(batch_size=4)
                workers = DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")
                found["worker"] = [batch["id"].tolist() for batch in workers]

        sys.modules["megatron.core.parallel_state"] = types.SimpleNamespace(
            model_parallel_is_initialized=lambda: True,
            get_data_parallel_rank=lambda: rank % 2,
            get_data_parallel_world_size=lambda: 2,
        )
        note(rank, found | {"megatron": ids()})
        dist.barrier()

    fork(run, 4)


def jax():
    import jax

    def run(rank, port):
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            2,
            rank,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
        found = [ids(), fr._core.memory_share(), jax._src.xla_bridge.backends_are_initialized()]
        note(rank, found)
        jax.distributed.shutdown()

    fork(run, 2)


def lightning():
    import lightning as L
    import torch

    loader = fr.range(16).shard().iter_torch_batches(batch_size=4)
    with warnings.catch_warnings(record=True) as caught:
        found = {"before a Trainer": len(loader), "warning": str(caught[0].message)}

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch, index):
            found.setdefault("ids", []).extend(batch["id"].tolist())
            return (self.weight * batch["id"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def on_train_end(self):
            limit = loader.stats().to_dict()["memory"]["limit_bytes"]
            note(f"{strategy} {self.global_rank}", found | {"limit": limit})

    for strategy in ["ddp"] if "LOCAL_RANK" in os.environ else ["ddp_fork", "ddp"]:
        trainer = L.Trainer(
            accelerator="cpu", strategy=strategy, devices=2, max_epochs=1, barebones=True
        )
        found["before fit"] = len(loader)
        trainer.fit(Model(), loader)


if __name__ == "__main__":
    globals()[JOB]()
