"""What functions ask of the cluster: 4 CPUs on two nodes, and one make-believe GPU."""

import os
import threading
import types
import uuid
from copy import copy

import pytest
import ray
from ray.util.placement_group import placement_group, remove_placement_group

import feedrail as fr
from backends.ray.support import blocks, on_ray
from feedrail._backends.ray import cluster
from feedrail._backends.ray.backend import Backend
from feedrail._functions.placement import Placed
from support import all_ids, eventually


class Same:
    def __call__(self, batch):
        return batch


class Other(Same):
    pass


class Describe:
    def __init__(self):
        self.name = uuid.uuid4().hex

    def __call__(self, batch):
        resources = ray.get_runtime_context().get_assigned_resources()
        seen = [os.environ.get(name) for name in ("FLAVOUR", "CUDA_VISIBLE_DEVICES")]
        return {"id": [f"{self.name} {resources['CPU']} {resources['GPU']} {seen[0]} {seen[1]}"]}


def test_an_actor_gets_what_it_asks_for_and_lasts_as_long_as_its_dataset():
    # Neither the GPU nor the rest of Ray's runtime_env would be granted locally.
    runtime_env = {"env_vars": {"FLAVOUR": "mint"}, "config": {"setup_timeout_seconds": 100}}
    described = fr.range(4, override_num_blocks=4).map_batches(
        Describe, num_cpus=2, num_gpus=0.5, runtime_env=runtime_env
    )
    (answer,) = {*all_ids(on_ray(described)), *all_ids(on_ray(described).shuffle())}
    assert answer.endswith(" 2.0 0.5 mint 0")
    del described
    assert eventually(lambda: ray.available_resources().get("GPU") == 1)


def test_a_task_gets_its_gpu_and_a_local_working_dir(tmp_path):
    (tmp_path / "only_there.py").write_text("WORD = 'here'")

    def look(batch):
        import only_there

        return {"id": [only_there.WORD + os.environ["CUDA_VISIBLE_DEVICES"]]}

    looking = blocks(2).map_batches(look, num_gpus=1, runtime_env={"working_dir": tmp_path})
    assert all_ids(looking) == ["here0"] * 2


def test_actors_that_take_every_cpu_starve_neither_the_reader_nor_the_next_dataset():
    greedy = [blocks(20).map_batches(kind, num_cpus=2, concurrency=2) for kind in (Same, Other)]
    for dataset in greedy:
        assert all_ids(dataset.map_batches(lambda batch: batch)) == list(range(20))


def test_a_dataset_is_read_while_trainers_hold_every_cpu():
    trainers = placement_group([{"CPU": 2}] * 2)
    try:
        assert trainers.wait(60)
        assert all_ids(blocks(3)) == [0, 1, 2]
    finally:
        remove_placement_group(trainers)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (Same, {"num_cpus": 3}),
        (Same, {"num_cpus": 1, "concurrency": 5}),
        (Same, {"num_gpus": 0.6, "concurrency": 2}),
        (copy, {"num_gpus": 2}),
    ],
)
def test_what_the_cluster_can_never_grant_is_an_error(function, options):
    with pytest.raises(ValueError, match="map_batches.*has 4 CPUs.*never be granted"):
        blocks(2).map_batches(function, **options).take_all()


def test_pools_that_do_not_fit_together_are_an_error():
    both = blocks(2).map_batches(Same, num_cpus=2, concurrency=2).map_batches(Other, num_cpus=1)
    with pytest.raises(ValueError, match="together ask for num_cpus=5.*never be granted"):
        both.take_all()


def twice(batch):
    yield from (batch, batch)


@pytest.mark.parametrize("other", [copy, twice])
def test_a_generator_that_would_keep_the_only_gpu_from_another_function_is_an_error(other):
    both = blocks(2).map_batches(twice, num_gpus=1).map_batches(other, num_gpus=1)
    with pytest.raises(ValueError, match="together ask for num_gpus=2.*never be granted"):
        Backend(both, None).prepare()


def test_a_generator_gives_up_all_but_one_actor_beside_another_function_with_a_gpu():
    def pool_in(dataset):
        backend = Backend(dataset, None)
        backend.prepare()
        backend.width_for(generator)
        return backend._where(generator, may_pause=True)

    alone = blocks(2).map_batches(twice, num_gpus=0.25)
    (generator,) = alone._objects_of(Placed)
    pool = pool_in(alone)
    assert pool.size == 4
    pool._members = [types.SimpleNamespace(load=0, node=None, needs=pool.needs) for _ in range(4)]
    assert pool_in(alone.map_batches(copy, num_gpus=0.25)) is pool
    assert pool.size == len(pool.members()) == 1


def test_a_function_that_reserves_cpus_widens_as_the_cluster_grows(monkeypatch):
    dataset = blocks(2).map_batches(copy, num_cpus=2)
    (function,) = dataset._objects_of(Placed)
    backend = Backend(dataset, None)
    backend.prepare()
    assert backend.width_for(function) == 4
    grown = cluster.live_nodes() * 2
    monkeypatch.setattr(cluster, "live_nodes", lambda: grown)
    backend.prepare()
    assert backend.width_for(function) == 8


@pytest.mark.parametrize(
    ("source", "function", "complaint"),
    [
        ("__version__ = '0.0.1'", copy, "has Feedrail 0.0.1"),
        ("raise ModuleNotFoundError('gone')", Same, "cannot import Feedrail.*gone"),
    ],
)
def test_a_worker_without_this_feedrail_is_named(tmp_path, source, function, complaint):
    (tmp_path / "feedrail.py").write_text(source)
    other = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    with pytest.raises(
        fr.WorkerError, match=f"node .* {complaint}.*runs Feedrail {fr.__version__}"
    ):
        blocks(1).map_batches(function, runtime_env=other).take_all()


def test_what_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="variable 'lock'"):
        blocks(1).map(lambda row: {"id": lock.locked()}).take_all()
