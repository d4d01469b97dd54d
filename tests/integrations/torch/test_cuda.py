"""The pinned buffers. What a loop sees of CUDA is tested in tests/gpu/."""

import contextlib
import threading

import pytest
import torch

from feedrail._torch import cuda


class FakeEvent:
    def __init__(self, gpu):
        self.gpu, self.copies = gpu, len(gpu.copies)

    def query(self):
        return self.gpu.finished >= self.copies

    def synchronize(self):
        with self.gpu.lock:
            for target, source in self.gpu.copies[self.gpu.finished : self.copies]:
                target.copy_(source)
                self.gpu.finished += 1


class FakeGpu:
    """Runs a copy only once somebody waits for it, so a buffer reused too early shows."""

    device = torch.device("cpu")

    def __init__(self):
        self.lock = threading.Lock()
        self.copies, self.finished, self.allocated = [], 0, []

    def side_stream(self, inputs):
        return contextlib.nullcontext()

    def pinned(self, size):
        self.allocated.append(size)
        return torch.empty(size, dtype=torch.uint8)

    def start_copy(self, tensor):
        self.copies.append((torch.zeros_like(tensor), tensor))
        return self.copies[-1][0]

    def record(self):
        return FakeEvent(self)

    def hand_over(self, tensors, ready):
        ready.synchronize()


def mixed_batch(n):
    return {
        "flags": torch.ones(n % 3, dtype=torch.bool),
        "rest": [(torch.arange(6.0).view(2, 3).T + n).bfloat16(), torch.tensor(n)],
    }


def test_no_buffer_is_reused_while_its_copy_is_in_flight():
    gpu = FakeGpu()
    uploader = cuda.Uploader(gpu, None)
    sent = [uploader.send(mixed_batch(n)) for n in range(20)]
    assert len(gpu.allocated) == 3
    assert not sent[-3].ready.query()
    for n, each in enumerate(sent):
        torch.testing.assert_close(each.receive(), mixed_batch(n))


def test_a_finished_buffer_is_reused_and_grows_by_doubling():
    gpu = FakeGpu()
    uploader = cuda.Uploader(gpu, None)
    for size in range(1, 1000, 7):
        assert uploader.send(torch.arange(size)).receive().tolist() == list(range(size))
    assert gpu.allocated == [512, 1024, 2048, 4096, 8192]


def test_a_failure_keeps_the_buffer_until_the_copies_so_far_have_ended():
    gpu = FakeGpu()
    pool = cuda.PinnedPool(gpu)
    with pytest.raises(MemoryError), pool.lend(8) as first:
        gpu.start_copy(first)
        raise MemoryError
    with pool.lend(8) as second:
        assert second is not first
