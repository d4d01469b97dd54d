"""Copying, pinning and casting change nothing else about what `collate_fn` returned."""

import collections
import dataclasses

import numpy as np
import pytest
import torch

import feedrail as fr

WAYS = {
    "copy": {"device": "cuda"},
    "pin": {"pin_memory": True},
    "cast": {"dtypes": torch.int32},
    "cast and copy": {"dtypes": torch.float16, "device": "cuda"},
}


class Boxes(torch.Tensor):
    """Like torchvision's: most operations give a plain tensor, and `to` needs the attributes."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        assert func is not torch.Tensor.stride  # Theirs may try to wrap the numbers.
        if func in (torch.Tensor.to, torch.Tensor.clone) and isinstance(args[0], cls):
            result = result.as_subclass(cls)
            result.canvas = args[0].canvas
        return result


class Bare(torch.Tensor):
    """By torch's default, operations keep the class and lose the attributes."""


class Slotted(torch.Tensor):
    __slots__ = ("canvas",)


class Encoding(collections.UserDict):
    """Like a BatchEncoding."""

    def to(self, device):
        raise AssertionError("it would miss the nested tensor")


class Graph:
    def __init__(self, edges):
        self.edges, self.calls = edges, []

    def to(self, device):
        self.calls.append("to")
        self.edges = self.edges.to(device)

    def pin_memory(self):
        self.calls.append("pin_memory")
        self.edges = self.edges.pin_memory()
        return self


@dataclasses.dataclass
class Sequences:
    tokens: torch.Tensor
    lengths: torch.Tensor

    def to(self, device):
        return Sequences(self.tokens.to(device), self.lengths)


def delivered(value, **options):
    (batch,) = fr.range(1).iter_torch_batches(collate_fn=lambda _: value, **options)
    return batch


def is_placed(gpus, tensor, options):
    if "device" in options:
        return gpus.holds(tensor)
    return tensor.is_pinned() == ("pin_memory" in options)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [Boxes, Bare, Slotted, torch.Tensor])
def test_a_tensor_keeps_its_class_and_attributes(gpus, kind, way):
    boxes = torch.arange(8).view(2, 4).as_subclass(kind)
    boxes.canvas = (480, 640)
    for finalize in (None, lambda batch: batch):
        (got,) = delivered({"boxes": [boxes]}, finalize_fn=finalize, **WAYS[way])["boxes"]
        assert (type(got), got.canvas, got.tolist()) == (kind, (480, 640), boxes.tolist())
        assert got.dtype == WAYS[way].get("dtypes", torch.int64)
        assert is_placed(gpus, got, WAYS[way])


def test_a_subclass_moves_its_own_attributes(gpus):
    class Masked(torch.Tensor):
        def to(self, *arguments, **options):
            result = super().to(*arguments, **options)
            result.mask = f"{self.mask}, moved"
            return result

    tensor = torch.ones(2).as_subclass(Masked)
    tensor.mask = "mask"
    assert delivered(tensor, device="cuda").mask == "mask, moved"


def layouts():
    def cube(*shape):
        return torch.arange(np.prod(shape)).view(shape)

    return {
        "channels last": cube(2, 4, 5, 3).permute(0, 3, 1, 2),
        "one channel last": cube(2, 4, 5, 1).permute(0, 3, 1, 2),
        "volume": cube(2, 3, 4, 5, 6).contiguous(memory_format=torch.channels_last_3d),
        "transposed": cube(3, 5).T,
        "cropped": cube(2, 6, 6, 3).permute(0, 3, 1, 2)[..., 1:4, 2:5],
        "expanded": cube(1, 5).expand(3, 5),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 3, dtype=torch.int64),
    }


@pytest.mark.parametrize("way", WAYS)
def test_a_tensor_keeps_its_memory_format(gpus, way):
    for name, got in delivered(layouts(), **WAYS[way]).items():
        given = layouts()[name]
        assert got.tolist() == given.tolist(), name
        assert got.stride() in (given.stride(), given.to(torch.int8).stride()), name


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("writable", [True, False])
def test_an_array_keeps_its_memory_format(gpus, way, writable):
    images = np.arange(120).reshape(2, 4, 5, 3).transpose(0, 3, 1, 2)
    images.flags.writeable = writable
    got = delivered(images, **WAYS[way])
    assert got.tolist() == images.tolist()
    assert got.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_tensors_that_are_not_dense_arrive_whole(gpus):
    dense = torch.eye(3)
    jagged = torch.nested.nested_tensor_from_jagged(dense, torch.tensor([0, 1, 3]))
    conjugate = torch.complex(dense, dense).conj()
    given = [dense.to_sparse(), dense.to_sparse_csr(), jagged, conjugate]
    got = delivered(given, device="cuda")
    assert [each.layout for each in got] == [each.layout for each in given]
    assert {each.is_cuda for each in got} == {gpus.is_real}
    assert got[0].to_dense().tolist() == got[1].to_dense().tolist() == dense.tolist()
    assert (got[2].values().tolist(), got[2].offsets().tolist()) == (dense.tolist(), [0, 1, 3])
    assert torch.equal(got[3].cpu(), conjugate)


@pytest.mark.parametrize("way", ["copy", "pin"])
def test_a_mapping_keeps_its_class_and_all_its_tensors_go(gpus, way):
    given = Encoding(ids=torch.arange(3), more=[torch.arange(2)])
    given.note = "kept"
    got = delivered(given, **WAYS[way])
    assert (type(got), got.note) == (Encoding, "kept")
    assert is_placed(gpus, got["ids"], WAYS[way]) and is_placed(gpus, got["more"][0], WAYS[way])


def test_an_object_is_asked_to_move_or_pin_itself(gpus):
    (graph,) = delivered([Graph(torch.arange(4))], device="cuda")
    assert graph.calls == ["to"] and graph.edges.is_cuda == gpus.is_real
    graph = delivered(Graph(torch.arange(4)), pin_memory=True)
    assert graph.calls == ["pin_memory"] and graph.edges.is_pinned()


def test_an_object_decides_what_moves_on_any_device():
    got = delivered(Sequences(torch.arange(4), torch.arange(2)), device="meta")
    assert got.tokens.is_meta and got.lengths.is_cpu


def test_a_method_named_to_is_left_alone_where_there_is_no_tensor():
    class Length:
        def to(self, unit):
            raise ValueError(unit)

    length = Length()
    assert delivered([length, torch.ones(1)], device="meta")[0] is length


def test_a_batch_that_cannot_be_moved_is_not_left_behind_in_silence():
    class Pair:
        def __init__(self):
            self.x = torch.ones(1)

    with pytest.raises(fr.UsageError, match="the Pair that collate_fn returns.*to.device"):
        delivered(Pair(), device="meta")
    assert delivered(Pair(), device="meta", finalize_fn=lambda pair: pair.x.to("meta")).is_meta
