"""The rank and the share of the machine, by the variables that each launcher sets."""

import os
import subprocess

import pytest

import feedrail as fr
from feedrail._plan.rank import local_rank

TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 GROUP_RANK=1 TORCHELASTIC_RUN_ID=a"
SBATCH = "SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=4(x2) SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0"
OPEN_MPI = (
    "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2"
)


def srun(rank, tasks, per_node, node, local, step=0):
    return (
        f"{SBATCH} SLURM_STEP_ID={step} SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={tasks} "
        f"SLURM_STEP_TASKS_PER_NODE={per_node} SLURM_NODEID={node} SLURM_LOCALID={local}"
    )


# The variables, the rank, the world size, the local rank, and the processes on the machine.
LAUNCHES = {
    "torchrun": (TORCHRUN, 5, 8, 1, 4),
    "a pod for each rank": ("RANK=0 WORLD_SIZE=4 MASTER_ADDR=localhost", 0, 4, None, 1),
    "DeepSpeed": ("RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_SIZE=2 CROSS_RANK=1", 3, 4, 1, 2),
    "Lightning": ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=3", 1, 3, 1, 3),
    "Lightning's nodes": ("LOCAL_RANK=1 NODE_RANK=2 WORLD_SIZE=6 LOCAL_WORLD_SIZE=2", 5, 6, 1, 2),
    "srun's first task": (srun(0, 8, "4(x2)", 0, 0), 0, 8, 0, 4),
    "a step smaller than its job": (srun(1, 2, "2", 0, 1), 1, 2, 1, 2),
    "the last of a run of nodes": (srun(5, 7, "2(x3),1", 2, 1), 5, 7, 1, 2),
    "the node after that run": (srun(6, 7, "2(x3),1", 3, 0), 6, 7, 0, 1),
    "a run after a node": (srun(4, 7, "1,3(x2)", 2, 0), 4, 7, 0, 3),
    "srun with PMI": (f"{srun(5, 8, '4(x2)', 1, 1)} PMI_RANK=5 PMI_SIZE=8", 5, 8, 1, 4),
    "srun, copied to RANK": (f"{srun(5, 8, '4(x2)', 1, 1)} RANK=5 WORLD_SIZE=8", 5, 8, 1, 4),
    "srun, with only WORLD_SIZE": (f"{srun(5, 8, '4(x2)', 1, 1)} WORLD_SIZE=8", 5, 8, 1, 4),
    "torchrun in sbatch": (f"{SBATCH} {TORCHRUN}", 5, 8, 1, 4),
    "torchrun in srun": (f"{srun(1, 2, '1(x2)', 1, 0)} {TORCHRUN}", 5, 8, 1, 4),
    "two torchruns on a node": (f"{srun(1, 2, '2', 0, 1)} {TORCHRUN}", 5, 8, 1, 8),
    "Lightning in sbatch": (f"{SBATCH} LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", 1, 2, 1, 2),
    "Open MPI": (OPEN_MPI, 3, 4, 1, 2),
    "Open MPI, whose daemons srun started": (f"{srun(0, 1, '1', 0, 0)} {OPEN_MPI}", 3, 4, 1, 2),
    "MPICH and Intel MPI": (
        "PMI_RANK=2 PMI_SIZE=6 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3",
        2,
        6,
        2,
        3,
    ),
    "MVAPICH": (OPEN_MPI.replace("OMPI", "MV2"), 3, 4, 1, 2),
}


@pytest.fixture
def launch(monkeypatch):
    def set_variables(text):
        for pair in text.split():
            monkeypatch.setenv(*pair.split("="))

    return set_variables


def ids(dataset):
    return [row["id"] for row in dataset.take_all()]


def memory_limit(loader):
    list(loader)
    return loader.stats().to_dict()["memory"]["limit_bytes"]


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_launchers_variables_give_the_rank_and_the_share(name, launch):
    variables, rank, world, local, processes = LAUNCHES[name]
    cores, memory = fr._core.cores(), fr._core.memory_share()
    launch(variables)
    assert ids(fr.range(2 * world).shard()) == [2 * rank, 2 * rank + 1]
    assert local_rank() == local
    assert fr._core.cores() == max(1, cores // processes)
    assert fr._core.memory_share() == memory // processes


@pytest.mark.parametrize(
    "variables",
    [
        SBATCH,
        f"{SBATCH} SLURM_STEP_ID=4294967291",
        "SLURM_NTASKS=8 SLURM_TASKS_PER_NODE=8",
        srun(0, 2, "1(x2)", 0, 0, step=4294967290),
        "NODE_RANK=1 WORLD_SIZE=8",
    ],
    ids=["sbatch", "its step", "salloc", "salloc on a node", "Lightning's node before fit"],
)
def test_a_lone_process_of_a_job_has_every_row_and_the_whole_machine(variables, launch):
    memory = fr._core.memory_share()
    launch(variables)
    with pytest.warns(UserWarning, match="reads every row"):
        assert ids(fr.range(4).shard()) == [0, 1, 2, 3]
    assert (local_rank(), fr._core.memory_share()) == (None, memory)


@pytest.mark.parametrize(("arguments", "rows"), [(["-s"], 8), (["-c", "echo; read line"], 2)])
def test_a_program_typed_into_the_shell_of_srun_is_alone(arguments, rows, launch, recwarn):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", *arguments], bufsize=0, **pipes) as shell:
        if arguments == ["-s"]:
            shell.stdin.write(b"echo\n")
        shell.stdout.readline()
        launch(f"{srun(0, 4, '4', 0, 0)} SLURM_TASK_PID={shell.pid}")
        assert len(ids(fr.range(8).shard())) == rows


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ("RANK=two WORLD_SIZE=4", "RANK must be a number below WORLD_SIZE.*'two' and '4'"),
        ("RANK=\udcff WORLD_SIZE=4", "RANK must be a number"),
        ("WORLD_SIZE=4", "not set and '4'"),
        ("RANK=0 WORLD_SIZE=99999999999999999999", "WORLD_SIZE"),
        ("PMI_RANK=-1 PMI_SIZE=4", "PMI_RANK"),
        ("OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE"),
        (srun(4, 4, "2(x", 0, 0), "SLURM_PROCID"),
        ("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=8", "LOCAL_WORLD_SIZE"),
    ],
    ids=range(8),
)
def test_bad_variables_are_an_error_only_where_the_rank_is_needed(variables, complaint, launch):
    launch(variables)
    assert ids(fr.range(2)) == [0, 1]
    assert ids(fr.range(2).shard(1, 2)) == [1]
    with pytest.raises(fr.UsageError, match=f"{complaint}.*pass rank and world_size"):
        ids(fr.range(2).shard())


@pytest.mark.parametrize("resumes", [False, True])
def test_a_pass_takes_the_share_that_there_is_when_it_starts(resumes, launch):
    loader = fr.range(100).iter_batches(batch_size=10)
    whole = memory_limit(loader)
    if resumes:
        next(iter(loader))
        loader.load_state_dict(loader.state_dict())
    launch("LOCAL_WORLD_SIZE=4")
    assert memory_limit(loader) == whole // 4


def test_a_functions_threads_follow_the_share(launch):
    loader = fr.range(100).map_batches(lambda batch: batch).iter_batches(batch_size=10)
    launch("FEEDRAIL_THREADS=8")
    list(loader)
    launch(f"FEEDRAIL_THREADS= LOCAL_WORLD_SIZE={os.cpu_count()}")
    list(loader)
    source, function = (each["concurrency"] for each in loader.stats().to_dict()["operators"])
    assert source == 1 and function <= 2


def test_the_order_of_rows_does_not_depend_on_the_share(launch, tmp_path):
    fr.range(30_000).write_parquet(tmp_path / "rows", max_rows_per_file=4000)

    def order():
        rows = fr.read_parquet(tmp_path / "rows").map_batches(lambda batch: batch)
        dataset = rows.shuffle(seed=3).shard(1, 2)
        return [batch["id"].tolist() for batch in dataset.iter_batches(batch_size=None)]

    alone = order()
    launch("LOCAL_WORLD_SIZE=64")
    assert order() == alone


def test_states_and_lengths_do_not_ask_for_the_share_of_the_machine(monkeypatch):
    loader = fr.range(8).shard(0, 2).iter_batches(batch_size=2)
    monkeypatch.delattr(fr._core, "set_machine_hints")
    assert (len(loader), loader.state_dict()["epoch"]) == (2, 0)
