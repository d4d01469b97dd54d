"""Accuracy after one epoch on 1 GiB of data sorted by label, under the default shuffle, a full
permutation and a plain shuffle buffer as large as the default window. Nothing is timed.

A row is two handwritten digits side by side, shifted and with noise, and its label is the number
that they spell. The 10-class task is to tell the first digit, the 100-class task to tell both.
The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository). Test rows are made of digits held out from training.
"""

import statistics
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits

import feedrail as fr
from benchmarks.harness.driver import cached, progress, require_same
from benchmarks.harness.report import at_least

ROWS = 2**19
PIXELS = 16 * 32
WINDOW_ROWS = 2**27 // (4 * PIXELS)
TEST_ROWS = 20_000
BATCH_SIZE = 256
TARGET_POINTS = 1.0
BOUND = "a permutation, less a point"

# The format, the number of files, and the row groups in each.
LAYOUTS = {
    "tfrecord": ("tfrecord", 8, None),
    "parquet-512KiB": ("parquet", 8, 256),
    "parquet-2MiB": ("parquet", 8, 64),
    "parquet-16MiB": ("parquet", 8, 8),
    "parquet-128MiB": ("parquet", 8, 1),
    "parquet-1GiB": ("parquet", 1, 1),
}


def make_rows(count, held_out):
    digits = load_digits()
    chosen = (np.arange(len(digits.target)) % 5 == 0) == held_out
    images = np.kron(digits.images[chosen] / 16, np.ones((2, 2))).astype("f4")
    shifted = np.stack([np.roll(images, (y, x), (1, 2)) for y in (-1, 0, 1) for x in (-1, 0, 1)])
    by_digit = [shifted[:, digits.target[chosen] == d].reshape(-1, 16, 16) for d in range(10)]
    rng = np.random.default_rng(int(held_out))
    labels = np.arange(count) * 100 // count
    pixels = np.empty((count, 16, 32), "f4")
    for label in range(100):
        rows = pixels[slice(*np.searchsorted(labels, [label, label + 1]))]
        rows[:] = rng.random(rows.shape, "f4") - 0.8
        for half, digit in zip(np.split(rows, 2, axis=2), divmod(label, 10), strict=True):
            half += rng.choice(by_digit[digit], len(rows))
    return pixels.reshape(count, PIXELS), labels


def write(folder, layout, pixels, labels):
    kind, files, groups = LAYOUTS[layout]
    for number, rows in enumerate(np.array_split(np.arange(len(labels)), files)):
        values = pa.array(pixels[rows[0] : rows[-1] + 1].reshape(-1))
        images = pa.FixedSizeListArray.from_arrays(values, PIXELS)
        table = pa.table({"id": rows, "label": labels[rows], "pixels": images})
        if kind == "tfrecord":
            fr.from_arrow(table).write_tfrecords(folder / str(number))
        else:
            path, size = folder / f"{number}.parquet", max(1, len(rows) // groups)
            pq.write_table(table, path, size, use_dictionary=False, compression="none")


def default_shuffle(worker, folder, layout, rows, seed):
    reader = "read_tfrecords" if LAYOUTS[layout][0] == "tfrecord" else "read_parquet"
    order = np.array(worker.call("order", reader=reader, folder=folder, seed=seed).value)
    require_same("the shuffle", np.array_equal(np.sort(order), np.arange(rows)), True)
    return order


def plain_buffer(rows, seed):
    """Reads in order, and gives a random row of the buffer for each that comes in."""
    rng, size = np.random.default_rng(seed), min(rows, WINDOW_ROWS)
    buffer, order = list(range(size)), []
    for row, slot in enumerate(rng.integers(size, size=rows - size).tolist(), size):
        order.append(buffer[slot])
        buffer[slot] = row
    return np.concatenate([np.array(order, int), rng.permutation(buffer)])


def accuracy(order, train, test, classes, decay, seed):
    """In percent, after one pass of SGD in `order`."""
    (pixels, labels), (test_pixels, test_labels) = (
        (torch.from_numpy(x), torch.from_numpy(y * classes // 100)) for x, y in (train, test)
    )
    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(PIXELS, 64), torch.nn.ReLU(), torch.nn.Linear(64, classes)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    batches = torch.from_numpy(order).split(BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        scores = model(pixels.index_select(0, rows))
        torch.nn.functional.cross_entropy(scores, labels[rows]).backward()
        optimizer.step()
        if decay:
            schedule.step()
    with torch.no_grad():
        return 100 * (model(test_pixels).argmax(1) == test_labels).double().mean().item()


def measure(options, report, worker):
    torch.set_num_threads(1)
    rows, decay = int(ROWS * options.scale), not options.constant_rate
    train, test = make_rows(rows, held_out=False), make_rows(TEST_ROWS, held_out=True)

    def means(name, make_order):
        samples = {10: [], 100: []}
        for seed in range(options.seeds):
            order = make_order(seed)
            for classes, values in samples.items():
                values.append(accuracy(order, train, test, classes, decay, seed))
        progress(f"{name}: {samples}")
        return {classes: statistics.mean(values) for classes, values in samples.items()}

    full = means("a permutation", lambda seed: np.random.default_rng(seed).permutation(rows))
    for classes, mean in means("a plain buffer", partial(plain_buffer, rows)).items():
        samples = {"a permutation": [full[classes]], "a plain buffer": [mean]}
        report.add(f"Accuracy on {classes} classes, %", samples, {})
    for layout in options.layouts or LAYOUTS:
        folder, _ = cached(
            options,
            f"sorted-{layout}",
            (rows, PIXELS, LAYOUTS[layout]),
            lambda to, name=layout: write(to, name, *train),
        )
        found = means(layout, partial(default_shuffle, worker, folder, layout, rows))
        for classes, mean in found.items():
            samples = {"Feedrail": [mean], BOUND: [full[classes] - TARGET_POINTS]}
            report.add(f"{layout}: accuracy on {classes} classes, %", samples, {BOUND: at_least(1)})
