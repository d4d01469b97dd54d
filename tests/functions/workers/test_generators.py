"""Workers draw numbers of their own from the generators that they got as copies."""

import importlib
import os
import random
import time

import numpy as np
import pytest
import torch

import feedrail as fr
from support import run_script


def draws_of(draw, folder):
    """What each of two workers draws first."""

    class Draw:
        def __init__(self):
            self.first = draw()

        def __call__(self, batch):
            (folder / f"began-{os.getpid()}").touch()
            while len(list(folder.glob("began-*"))) < 2:
                time.sleep(0.01)
            return {"x": [self.first]}

    # The first worker to start may be given two blocks.
    numbers = fr.range(4, override_num_blocks=4)
    dataset = numbers.map_batches(Draw, compute="processes", concurrency=2, num_cpus=0.1)
    return {row["x"] for row in dataset.take_all()}


@pytest.mark.usefixtures("backend")
@pytest.mark.ray_sample(every=3)
@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.default_rng, lambda rng: rng.random()),
        (lambda: np.random.default_rng(1), lambda rng: rng.spawn(1)[0].random()),
        (lambda: np.random.RandomState(1), lambda rng: rng.rand()),
        (
            lambda: {"deep": [np.random.Generator(np.random.Philox(1))]},
            lambda d: d["deep"][0].random(),
        ),
        (lambda: random.Random(1), lambda rng: rng.random()),
        (torch.Generator, lambda rng: torch.randint(2**62, (), generator=rng).item()),
    ],
)
def test_a_generator_that_is_pickled_differs_in_each_worker(make, draw, tmp_path):
    generator = make()
    assert len(draws_of(lambda: draw(generator), tmp_path)) == 2


@pytest.mark.parametrize(
    ("name", "make", "draw"),
    [
        ("numpy", "numpy.random.default_rng(3)", "RNG.random()"),
        ("random", "type('Own', (random.Random,), {})(3)", "RNG.random()"),
        ("torch", "torch.Generator().manual_seed(3)", "torch.rand((), generator=RNG).item()"),
    ],
)
def test_so_does_one_that_a_module_makes_as_it_is_imported(name, make, draw, tmp_path, monkeypatch):
    source = f"import {name}\nRNG = {make}\ndef draw():\n    return {draw}\n"
    (tmp_path / f"noisy_{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert len(draws_of(importlib.import_module(f"noisy_{name}").draw, tmp_path)) == 2


def test_loading_a_function_leaves_the_draws_of_a_running_call_alone():
    source = """
        import pickle
        import numpy as np
        import feedrail as fr
        from feedrail._functions.random import RandomScope
        from feedrail._functions.workers.generators import reseed_generators

        expected = np.random.Generator(np.random.PCG64([0, 7])).random(3).tolist()
        with RandomScope(7):
            first = fr.rng().random()
            reseed_generators()
            draws = [first, fr.rng().random(), pickle.loads(pickle.dumps(fr.rng())).random()]
        print(draws == expected)
    """
    assert run_script(source) == "True"
