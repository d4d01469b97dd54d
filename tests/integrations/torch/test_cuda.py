import contextlib
import threading

import numpy as np
import pytest
import torch

import feedrail as fr
from feedrail._integrations.torch import cuda, delivery

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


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

    def __init__(self):
        self.lock = threading.Lock()
        self.copies, self.finished, self.allocated, self.handed_over = [], 0, [], []

    def side_stream(self):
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
        self.handed_over.append((threading.get_ident(), len(tensors)))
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
        torch.testing.assert_close(uploader.receive(each), mixed_batch(n))


def test_a_finished_buffer_is_reused_and_grows_by_doubling():
    gpu = FakeGpu()
    uploader = cuda.Uploader(gpu, None)
    for size in range(1, 1000, 7):
        assert uploader.receive(uploader.send(torch.arange(size))).tolist() == list(range(size))
    assert gpu.allocated == [512, 1024, 2048, 4096, 8192]


def test_a_failure_keeps_the_buffer_until_the_copies_so_far_have_ended():
    gpu = FakeGpu()
    pool = cuda.PinnedPool(gpu)
    with pytest.raises(MemoryError), pool.lend(8) as first:
        gpu.start_copy(first)
        raise MemoryError
    with pool.lend(8) as second:
        assert second is not first


def test_a_loader_hands_each_batch_over_on_the_loops_thread(monkeypatch):
    gpu = FakeGpu()
    monkeypatch.setattr(cuda, "Gpu", lambda device: gpu)
    monkeypatch.setattr(delivery, "choose_device", torch.device)
    loader = fr.range(40).iter_torch_batches(
        batch_size=2, device="cuda", finalize_fn=lambda batch: (batch["id"], "text")
    )
    for _ in range(2):
        assert torch.cat([ids for ids, _ in loader]).tolist() == list(range(40))
    assert gpu.handed_over == [(threading.get_ident(), 1)] * 40
    assert len(gpu.allocated) <= 3


def test_auto_takes_the_local_ranks_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "3")
    for visible, expected in [(4, "cuda:3"), (1, "cuda:0")]:
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=visible: count)
        assert str(delivery.choose_device("auto")) == expected


@needs_gpu
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_batches_stay_intact_while_the_gpu_lags_behind_the_loop(device):
    rows = np.random.default_rng(0).integers(1000, size=(4096, 2048))
    weights = torch.ones(4096, 4096, device="cuda")
    sums = []
    loader = fr.from_numpy(rows).iter_torch_batches(
        batch_size=64, device=device, finalize_fn=lambda batch: batch["data"] * 2
    )
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in loader:
            torch.mm(weights, weights)
            sums.append(batch.sum(1))
        assert torch.cat(sums).tolist() == (2 * rows.sum(1)).tolist()


@needs_gpu
def test_pin_memory_gives_pinned_tensors():
    assert all(
        batch["id"].is_pinned() for batch in fr.range(999).iter_torch_batches(pin_memory=True)
    )
