"""A batch stays intact until the loop's stream has read it, however far the CPU runs ahead."""

import collections
import contextlib
import functools
import itertools
import types

import numpy as np
import pytest
import torch
from torch.utils import dlpack

import feedrail as fr

ROWS = np.arange(24 * 8 * 512, dtype=np.float32).reshape(-1, 512)


class Plain:
    def __init__(self, x):
        self.x, self.itself = x, self


class Slotted:
    __slots__ = ("__x",)

    def __init__(self, x):
        self.__x = x

    def get(self):
        return self.__x


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def as_attribute(x):
    holder = torch.zeros(1).as_subclass(Tagged)
    holder.x = x
    return holder


def in_object_array(x):
    array = np.empty(1, object)
    array[0] = Plain(x)
    return array


def steps(x, count, step=1):
    return torch.arange(0, count * step, step, device=x.device)


def coo(x):
    return torch.sparse_coo_tensor(steps(x, len(x))[None], x, x.shape, check_invariants=False)


def csr(x):
    rows, columns = x.shape
    starts, places = steps(x, rows + 1, columns), steps(x, columns).repeat(rows)
    return torch.sparse_csr_tensor(starts, places, x.view(-1), x.shape, check_invariants=False)


# How to put a tensor into each, and how to get it out.
HOLDERS = {
    "dict": (lambda x: {"x": x}, lambda held: held["x"]),
    "own class": (Plain, lambda held: held.x),
    "slots": (Slotted, Slotted.get),
    "closure": (lambda x: lambda: x, lambda held: held()),
    "partial": (lambda x: functools.partial(torch.detach, x), lambda held: held()),
    "generator": (lambda x: (each for each in [x]), next),
    "deque": (lambda x: collections.deque([types.SimpleNamespace(x=x)]), lambda held: held[0].x),
    "object array": (in_object_array, lambda held: held[0].x),
    "subclass": (lambda x: x.as_subclass(Tagged), lambda held: held.as_subclass(torch.Tensor)),
    "attribute of a tensor": (as_attribute, lambda held: held.x),
    "wrapper": (Wrapper, lambda held: held.inner),
    "coo": (coo, lambda held: held._values()),
    "csr": (csr, lambda held: held.values()),
    "jagged": (
        lambda x: torch.nested.nested_tensor_from_jagged(x, steps(x, 3, len(x) // 2)),
        lambda held: held.values(),
    ),
    "nested": (
        lambda x: torch._nested_view_from_buffer(
            x.view(-1), torch.tensor([[x.numel()]]), torch.tensor([[1]]), torch.tensor([0])
        ),
        lambda held: held.values(),
    ),
    "capsule": (dlpack.to_dlpack, dlpack.from_dlpack),
    "far too much": (lambda x: [[0] * 200_000, [Plain(x)]], lambda held: held[1][0].x),
}
HIDING = ("wrapper", "capsule", "far too much")

pytestmark = pytest.mark.filterwarnings("ignore:.*(Sparse|nested tensors)")


def loader_of(**options):
    return fr.from_numpy({"x": ROWS}).iter_torch_batches(batch_size=8, device="cuda", **options)


def is_intact(gpus, copies, factor=1):
    torch.cuda.synchronize()
    values = torch.cat([each.view(-1, 512) for each in copies]).cpu().numpy()
    return np.array_equal(values, factor * ROWS) and not gpus.has_raced()


def survives(gpus, holder, **options):
    pack, unpack = HOLDERS[holder]
    loader = loader_of(finalize_fn=lambda batch: pack(gpus.wrote(batch["x"] * 2)), **options)
    return is_intact(gpus, [gpus.read_late(unpack(held)) for held in loader], 2)


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("holder", HOLDERS)
def test_what_finalize_fn_makes_is_safe_in_any_holder(gpus, holder, own_stream):
    with torch.cuda.stream(torch.cuda.Stream()) if own_stream else contextlib.nullcontext():
        assert survives(gpus, holder)


@pytest.mark.parametrize("holder", ["own class", "capsule"])
def test_it_is_safe_without_prefetching(gpus, holder):
    assert survives(gpus, holder, prefetch_batches=0)


def test_these_checks_notice_memory_that_is_not_kept(gpus, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    assert not survives(gpus, "dict")


@pytest.mark.parametrize("holder", HOLDERS)
def test_only_what_may_hide_tensors_costs_the_side_stream(gpus, holder):
    streams = []

    def finalize(batch):
        streams.append(torch.cuda.current_stream())
        return HOLDERS[holder][0](batch["x"]), np.zeros(3), torch.float32, torch.Size([1]), "text"

    list(loader_of(finalize_fn=finalize))
    assert (streams[-1] == torch.cuda.current_stream()) == (holder in HIDING)


def test_a_loop_may_change_its_stream_and_keep_batches_for_long(gpus):
    streams = itertools.cycle([torch.cuda.Stream() for _ in range(3)])
    batches, kept, copies = iter(loader_of()), collections.deque(maxlen=5), []
    for stream in itertools.islice(streams, len(ROWS) // 8):
        with torch.cuda.stream(stream):
            kept.append(next(batches)["x"])
            copies.append(gpus.read_late(kept[-1]))
    assert is_intact(gpus, copies)


def test_finalize_fn_reads_what_the_loop_computed_before_the_pass(gpus):
    def finalize(batch):
        return gpus.wrote(batch["x"] * gpus.read_late(factor))

    zero, _, two = next(iter(loader_of()))["x"][0, :3]
    for value in [zero] * 20 + [two]:
        factor = gpus.wrote(gpus.read_late(value))
    copies = list(loader_of(finalize_fn=finalize))
    assert is_intact(gpus, copies, 2)


def test_what_collate_fn_has_put_on_the_gpu_is_waited_for_and_kept(gpus):
    whole = next(iter(fr.from_numpy(ROWS).iter_torch_batches(batch_size=len(ROWS), device="cuda")))
    torch.cuda.synchronize()

    def collate(batch):
        first = int(batch["x"][0, 0]) // 512
        return gpus.wrote(gpus.read_late(whole["data"][first : first + 8]))

    loader = loader_of(collate_fn=collate, finalize_fn=lambda x: gpus.wrote(gpus.read_late(x)))
    assert is_intact(gpus, list(loader))


def test_a_pass_in_inference_mode_leaves_the_buffers_usable(gpus):
    loader = loader_of(prefetch_batches=0)
    with torch.inference_mode():
        list(loader)
    assert is_intact(gpus, [gpus.read_late(batch["x"]) for batch in loader])
