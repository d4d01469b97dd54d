"""Four ranks in a mesh of 2 x 2, of which each pair along "tp" reads the same rows."""

import json
import sys
from pathlib import Path

import pytest
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import feedrail as fr

dist.init_process_group("gloo")
rank = dist.get_rank()
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
last_three = dist.new_group([1, 2, 3])
odd = fr.range(120).filter(lambda row: row["id"] % 2)
found = {}


def begin(name, loader):
    batches = iter(loader)
    found[name] = {"seen": next(batches)["id"].tolist(), "state": loader.state_dict(gather=True)}


begin("mesh", odd.shard(group=mesh["dp"], remainder="keep").iter_batches(batch_size=5))
begin("world", odd.shard(remainder="keep").to_torch(batch_size=5))
begin("by hand", odd.shard(rank // 2, 2, remainder="keep").iter_batches(batch_size=5))
if rank > 0:
    begin("group", odd.shard(group=last_three, remainder="keep").iter_batches(batch_size=5))
else:
    with pytest.raises(fr.UsageError, match="not a member"):
        odd.shard(group=last_three)

with pytest.raises(fr.UsageError, match="2 dimensions"):
    odd.shard(group=mesh)
with pytest.raises(TypeError, match="not str"):
    odd.shard(group="dp")
with pytest.raises(fr.UsageError, match="different places"):
    begin("", odd.iter_batches(batch_size=1 + rank))
with pytest.raises(fr.UsageError, match="preserve_order"):
    begin("", odd.shard(remainder="keep").iter_batches(batch_size=1, preserve_order=rank != 2))

Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(found))
dist.barrier()
dist.destroy_process_group()
