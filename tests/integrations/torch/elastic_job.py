"""A rank of the job in test_torchrun.py: DATA FOLDER [STEP], at which rank 1 is killed."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import feedrail as fr

data, folder = sys.argv[1], Path(sys.argv[2])
fatal_step = int(sys.argv[3]) if len(sys.argv) > 3 else None
checkpoint = folder / "checkpoint.pt"

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
model = torch.nn.Linear(1, 1)
loader = (
    fr.read_parquet(data).shuffle(seed=11, window=200).shard().iter_torch_batches(batch_size=16)
)
step = 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])
    step = saved["step"]
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

with (folder / f"steps-{world}-{rank}.jsonl").open("w") as log:
    for batch in loader:
        step += 1
        if step == fatal_step and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(parallel(batch["x"][:, None])[:, 0], batch["y"]).backward()
        optimizer.step()
        print(json.dumps([step, batch["id"].tolist()]), file=log, flush=True)
        if rank == 0 and step % 5 == 0 and fatal_step is not None:
            state = {"model": model.state_dict(), "loader": loader.state_dict(), "step": step}
            torch.save(state, checkpoint)

dropped = loader.stats().to_dict()["iterator"]["rows_dropped"]
result = {"weight": model.weight.item(), "dropped": dropped}
(folder / f"result-{rank}.json").write_text(json.dumps(result))
dist.destroy_process_group()
