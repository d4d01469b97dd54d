import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import feedrail as fr
from support import flat
from support.torchrun import torchrun

HERE = Path(__file__).parent
FILE_ROWS = [700, 3, 0, 251, 47]


def steps_of(folder, world):
    logs = [folder / f"steps-{world}-{rank}.jsonl" for rank in range(world)]
    return [dict(map(json.loads, log.read_text().splitlines())) for log in logs]


@pytest.mark.timeout(600)
def test_a_job_killed_on_three_ranks_resumes_on_two_and_sees_each_row_once(tmp_path):
    data, total = tmp_path / "data", sum(FILE_ROWS)
    data.mkdir()
    x = np.random.default_rng(0).normal(size=total).astype("f4")
    for number, ids in enumerate(np.split(np.arange(total), np.cumsum(FILE_ROWS)[:-1])):
        table = pa.table({"id": ids, "x": x[ids], "y": 3 * x[ids]})
        pq.write_table(table, data / f"{number}.parquet", row_group_size=90)

    killed = torchrun(3, HERE / "elastic_job.py", data, tmp_path, "13")
    assert killed.returncode != 0 and "SIGKILL" in killed.stderr, killed.stderr
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 10
    resumed = torchrun(2, HERE / "elastic_job.py", data, tmp_path)
    assert resumed.returncode == 0, resumed.stderr

    before, after = steps_of(tmp_path, 3), steps_of(tmp_path, 2)
    assert max(before[0]) > 10, "the job should have run past its checkpoint"
    assert list(after[0]) == list(after[1]) == list(range(11, 28))
    seen = [row for steps in before for step in range(1, 11) for row in steps[step]]
    seen += [row for steps in after for rows in steps.values() for row in rows]
    results = [json.loads((tmp_path / f"result-{rank}.json").read_text()) for rank in range(2)]
    assert len(seen) == len(set(seen)) == total - 1
    assert sum(result["dropped"] for result in results) == 1
    assert results[0]["weight"] == results[1]["weight"] == pytest.approx(3, abs=0.01)


@pytest.mark.timeout(600)
def test_a_gathered_state_of_any_group_resumes_unequal_shards_on_other_ranks(tmp_path):
    done = torchrun(4, HERE / "groups_job.py", tmp_path)
    assert done.returncode == 0, done.stderr
    found = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(4)]
    assert found[0]["mesh"] == found[1]["mesh"] == found[1]["by hand"]
    assert found[2]["mesh"] == found[3]["mesh"]
    odd = fr.range(120).filter(lambda row: row["id"] % 2)
    for name, ranks in {"mesh": (0, 2), "world": range(4), "group": (1, 2, 3)}.items():
        state = found[3][name]["state"]
        assert all(found[rank][name]["state"] == state for rank in ranks)
        seen = flat(found[rank][name]["seen"] for rank in ranks)
        for rank in range(2):
            resumed = odd.shard(rank, 2, remainder="keep").to_torch(batch_size=5)
            resumed.load_state_dict(state)
            seen += flat(batch["id"].tolist() for batch in resumed)
        assert sorted(seen) == list(range(1, 120, 2))


def test_groups_and_gathering_without_torch_distributed():
    with pytest.raises(fr.UsageError, match="init_process_group"):
        fr.range(9).shard(group=object())
    with pytest.raises(fr.UsageError, match="not both"):
        fr.range(9).shard(0, 2, group=object())
    with pytest.raises(fr.UsageError, match="1 of 2 ranks"):
        fr.range(9).shard(0, 2).iter_batches().state_dict(gather=True)
    loader = fr.range(9).iter_batches(epoch=3)
    state = loader.state_dict(gather=True)
    assert state["states"] == [loader.state_dict()]
    for change, complaint in [({"version": 2}, "newer"), ({"states": 1}, "damaged")]:
        with pytest.raises(fr.UsageError, match=complaint):
            loader.load_state_dict(state | change)
