"""Measures how busy a loader keeps the GPU, beside a tuned DataLoader.

A loop that trains on one batch that never leaves the device is as busy as it can be. Any other's
figure is its steps a second, as a share of that loop's. Both loaders shuffle the same .npy files.
"""

import dataclasses
import itertools
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import feedrail as fr


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    dtype: str
    batch_size: int
    batches: int  # in an epoch
    width: int  # of the model

    def write(self, folder):
        rng, rows = np.random.default_rng(0), self.batch_size * self.batches
        np.save(
            folder / "x.npy",
            rng.integers(256, size=(rows, *self.shape), dtype=np.uint8).astype(
                self.dtype, copy=False
            ),
        )

    def model(self):
        width = self.width
        if len(self.shape) == 1:
            inner = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.ReLU())]
            return nn.Sequential(nn.Linear(self.shape[0], width), *inner, nn.Linear(width, 10))
        inner = [layer for _ in range(8) for layer in (nn.Conv2d(width, width, 3), nn.ReLU())]
        ending = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
        model = nn.Sequential(nn.Conv2d(3, width, 4, 4), *inner, *ending)
        return model.to(memory_format=torch.channels_last)


WORKLOADS = [
    Workload("images", (224, 224, 3), "uint8", batch_size=128, batches=60, width=256),
    Workload("rows", (256,), "float32", batch_size=8192, batches=200, width=4096),
]


class Rows(torch.utils.data.Dataset):
    """Fetches a whole batch in one call, which is a DataLoader at its fastest."""

    def __init__(self, path):
        self.x = np.load(path, mmap_mode="r")

    def __len__(self):
        return len(self.x)

    def __getitems__(self, indices):
        return torch.from_numpy(self.x[np.sort(indices)])


def training_step(workload, device):
    model = workload.model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    labels = torch.arange(workload.batch_size, device=device) % 10

    def step(x):
        x = x.to(device, non_blocking=True)
        x = (x.permute(0, 3, 1, 2) if x.ndim == 4 else x) / 255
        with torch.autocast(device, torch.float16, enabled=device == "cuda"):
            loss = nn.functional.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def steps_a_second(epoch, step, device, seconds):
    """Over whole epochs, so that each one's start counts."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    steps, start = 0, time.perf_counter()
    while steps == 0 or time.perf_counter() - start < seconds:
        for x in epoch():
            step(x)
            steps += 1
        wait()
    return steps / (time.perf_counter() - start)


def measure(workload, folder, device, worker_counts, seconds=2.0, rounds=3):
    """Steps a second by contender, each the median of `rounds` that are taken in turn."""
    workload.write(folder)
    step, size = training_step(workload, device), workload.batch_size

    def rate(epoch, seconds):
        return steps_a_second(epoch, step, device, seconds)

    def dataloader(workers):
        loader = DataLoader(
            Rows(folder / "x.npy"),
            size,
            shuffle=True,
            collate_fn=torch.as_tensor,
            num_workers=workers,
            pin_memory=device == "cuda",
            persistent_workers=workers > 0,
            prefetch_factor=4 if workers else None,
        )
        next(iter(loader))  # Its workers start here, and are not timed.
        return loader.__iter__

    resident = Rows(folder / "x.npy").__getitems__(range(size)).to(device)
    step(resident)
    best = max(worker_counts, key=lambda workers: rate(dataloader(workers), 0))
    loader = fr.read_numpy(folder / "x.npy").shuffle(seed=0)
    loader = loader.iter_torch_batches(batch_size=size, device=device)
    epochs = {
        "on the device": lambda: itertools.repeat(resident, workload.batches),
        "Feedrail": lambda: (batch["data"] for batch in loader),
        f"DataLoader, {best} workers": dataloader(best),
    }
    rates = [[rate(epoch, seconds) for epoch in epochs.values()] for _ in range(rounds)]
    return dict(zip(epochs, map(statistics.median, zip(*rates, strict=True)), strict=True))


def report(workloads, device, worker_counts, **timing):
    print("| Workload | Batches from | Steps/s | Busy |\n|---|---|--:|--:|")
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            rates = measure(workload, Path(folder), device, worker_counts, **timing)
        for name, rate in rates.items():
            share = rate / rates["on the device"]
            print(f"| {workload.name} | {name} | {rate:.1f} | {share:.0%} |", flush=True)


def scaled(workload, memory):
    """A small GPU is slow too, and gets a narrower model."""
    return workload if memory > 36e9 else dataclasses.replace(workload, width=workload.width // 4)


if __name__ == "__main__":
    cores, gpu = len(os.sched_getaffinity(0)), torch.cuda.get_device_properties(0)
    print(f"{gpu.name}, {cores} cores, torch {torch.__version__}")
    counts = sorted({min(cores, count) for count in (2, 4, 8)})
    if shutil.disk_usage("/dev/shm").free < 1e9:  # As in a container without --shm-size.
        print("/dev/shm has under 1 GB free, so the DataLoader gets no workers.")
        counts = [0]
    report([scaled(each, gpu.total_memory) for each in WORKLOADS], "cuda", counts)
