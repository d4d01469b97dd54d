"""The rank and the share of the machine, where only a framework knows them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import feedrail as fr


def run(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp(job)
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("ranks_jobs.py"), job, folder],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return list(run("accelerate", tmp_path_factory).values())


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    return run("lightning", tmp_path_factory)


def test_ranks_that_a_script_spawns_share_the_rows_and_the_machine(four):
    assert [each["spawned"] for each in four] == [[0], [1], [2], [3]]
    assert {each["memory"] for each in four} == {fr._core.memory_share() // 4}


@pytest.mark.parametrize(
    ("mesh", "world"),
    [("plain", 4), ("dp_replicate_size", 4), ("dp_shard_size tp_size", 2), ("tp_size", 1)],
)
def test_ranks_get_the_same_rows_where_accelerates_own_loader_gives_them_the_same(
    four, mesh, world
):
    for rank, each in enumerate(four):
        assert each[mesh]["ours"] == each[mesh]["theirs"] == [rank * world // 4, world]
        assert each[mesh]["gathered"] == world


def test_a_spawned_worker_of_a_dataloader_has_the_data_parallel_rank(four):
    assert four[3]["worker"] == [[2, 3]]


def test_megatrons_data_parallel_group_is_used(four):
    assert [each["megatron"] for each in four] == [[0, 1], [2, 3]] * 2


def test_jax_tells_the_rank_without_starting_its_back_end(tmp_path_factory):
    half = fr._core.memory_share() // 2
    assert run("jax", tmp_path_factory) == {"0": [[0, 1], half, False], "1": [[2, 3], half, False]}


def test_lightnings_ranks_agree_on_a_length_before_fit(lightning):
    for each in (lightning["ddp 0"], lightning["ddp 1"]):
        assert each["before a Trainer"] == 4
        assert "estimated_stepping_batches" in each["warning"]
        assert each["before fit"] == 2


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_lightnings_ranks_share_the_rows_and_the_machine_in_fit(lightning, strategy):
    ranks = [lightning[f"{strategy} {rank}"] for rank in range(2)]
    assert [each["ids"] for each in ranks] == [list(range(8)), list(range(8, 16))]
    assert {each["limit"] for each in ranks} == {fr._core.memory_share() // 2 // 4}
