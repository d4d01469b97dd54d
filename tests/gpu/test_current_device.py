"""CUDA's current device belongs to a thread. The engine's threads have the loop's."""

import concurrent.futures
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import feedrail as fr
from support import run_script


def noting(seen, name):
    def note(value):
        seen.setdefault(name, set()).add(torch.cuda.current_device())
        return value

    return note


@pytest.mark.parametrize("prefetch_batches", [None, 0])
@pytest.mark.parametrize("device", [None, "cuda", "auto"])
def test_functions_and_hooks_see_the_loops_device(other_gpu, device, prefetch_batches):
    seen = {}

    class Model:
        def __init__(self):
            noting(seen, "constructor")(None)

        def __call__(self, batch):
            return batch

    loader = (
        fr.from_generator(lambda n: [noting(seen, "generator")({"id": np.arange(8)})], 4)
        .map_batches(noting(seen, "map_batches"))
        .map_batches(Model)
        .map(noting(seen, "map"))
        .filter(noting(seen, "filter"))
        .iter_torch_batches(
            batch_size=4,
            device=device,
            prefetch_batches=prefetch_batches,
            collate_fn=noting(seen, "collate_fn"),
            finalize_fn=noting(seen, "finalize_fn"),
        )
    )
    for index in (other_gpu, 0, other_gpu):
        torch.cuda.set_device(index)
        assert len(list(loader)) == 8
        assert len(seen) >= 6 and set().union(*seen.values()) == {index}, seen
        seen.clear()


def test_so_do_those_of_other_jobs(other_gpu, tmp_path):
    seen = {}
    ds = fr.range(8).map_batches(noting(seen, "function"))
    torch.cuda.set_device(other_gpu)
    for job in (ds.count, ds.take, ds.materialize, lambda: ds.write_parquet(tmp_path / "out")):
        job()
        assert seen.pop("function") == {other_gpu}


def test_two_loops_over_one_dataset_each_have_their_own(other_gpu):
    both = threading.Barrier(2, timeout=60)
    ds = fr.range(40, override_num_blocks=40).map(lambda _: {"gpu": torch.cuda.current_device()})

    def loop(index):
        torch.cuda.set_device(index)
        both.wait()
        return {row["gpu"] for row in ds.iter_rows() if both.wait() >= 0}

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(loop, [0, other_gpu])) == [{0}, {other_gpu}]


@pytest.mark.parametrize("prefetch_batches", [None, 0])
def test_another_device_leaves_the_loops_own_as_it_is(gpus, other_gpu, prefetch_batches):
    def finalize(batch):
        if batch["id"][0] == 6:
            raise ZeroDivisionError
        return batch["id"], torch.cuda.current_device()

    loader = fr.range(8).iter_torch_batches(
        batch_size=2, device=other_gpu, prefetch_batches=prefetch_batches, finalize_fn=finalize
    )
    stream = torch.cuda.current_stream()
    with pytest.raises(ZeroDivisionError):
        for ids, index in loader:
            assert gpus.holds(ids, other_gpu) and index == other_gpu
            assert (torch.cuda.current_device(), torch.cuda.current_stream()) == (0, stream)
    assert (torch.cuda.current_device(), torch.cuda.current_stream()) == (0, stream)


def test_auto_prefers_the_chosen_device_to_the_local_ranks(gpus, other_gpu, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    loader = fr.range(2).iter_torch_batches(device="auto")
    torch.cuda.set_device(other_gpu)
    assert [gpus.holds(batch["id"], other_gpu) for batch in loader] == [True]


def test_auto_is_the_cpu_where_the_driver_does_not_work(gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (ids,) = fr.range(2).iter_torch_batches(device="auto", finalize_fn=lambda batch: batch["id"])
    assert ids.tolist() == [0, 1] and not gpus.holds(ids)


def test_a_loader_that_has_run_can_go_to_a_process_that_lightning_spawns(gpus, monkeypatch):
    monkeypatch.setattr("feedrail._loader.loader.is_launching", lambda: True)
    loader = fr.range(2).iter_torch_batches(device="cuda")
    list(loader)
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert gpus.holds(batch["id"]) and batch["id"].tolist() == [0, 1]


def test_a_new_process_touches_cuda_only_when_and_where_it_must(is_real):
    assert run_script(FRESH, is_real, cwd=Path(__file__).parents[1]) == "done"


FRESH = """
    import contextlib, os, pickle, sys, warnings
    import torch
    import feedrail as fr
    from gpu.real import RealGpus
    from gpu.simulated import SimulatedGpus

    def in_fork(check):
        # A child can use CUDA only if its parent has not so much as started the driver.
        if (child := os.fork()) == 0:
            try:
                check()
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    def contexts():
        return [n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)]

    def lands_on(index, **options):
        (batch,) = ds.iter_torch_batches(device="auto", **options)
        assert gpus.holds(batch["id"], index) and torch.cuda.current_device() == 0
        assert contexts() == [index], contexts()

    def chooses_the_first():
        torch.cuda.set_device(0)
        gpus.wrote(torch.ones(1, device="cuda" if gpus.is_real else "cpu"))
        lands_on(0)

    warnings.filterwarnings("ignore", ".*fork")
    real = sys.argv[1] == "True"
    with contextlib.nullcontext(RealGpus()) if real else SimulatedGpus().installed() as gpus:
        ds = fr.range(8)
        for options in [{"device": d} for d in ("auto", "cuda", 0)] + [{"pin_memory": True}]:
            loader, dataset = ds.iter_torch_batches(**options), ds.to_torch(**options)
            assert len(loader) == len(dataset) == len(pickle.loads(pickle.dumps(dataset))) == 1
            loader.load_state_dict(loader.state_dict())
        same = lambda batch: batch
        assert list(ds.map_batches(same).iter_torch_batches(collate_fn=same, finalize_fn=same))
        assert not torch.cuda.is_initialized() and (real or not gpus.is_driver_started)

        last = torch.cuda.device_count() - 1
        os.environ["LOCAL_RANK"] = str(2 * last + 1)  # As if each rank were shown fewer GPUs.
        in_fork(lambda: lands_on(last))
        in_fork(lambda: lands_on(last, prefetch_batches=0))
        in_fork(chooses_the_first)
    print("done")
"""
