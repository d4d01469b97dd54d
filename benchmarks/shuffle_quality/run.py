"""Accuracy after one epoch on 1 GiB of data sorted by label, under the default shuffle, a full
permutation and a plain shuffle buffer as large as the default window. Nothing is timed.

A row is two handwritten digits side by side, shifted and with noise, and its label is the number
that they spell. The 10-class task is to tell the first digit, the 100-class task to tell both.
The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository). Test rows are made of digits held out from training.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits

import feedrail as fr
from benchmarks.harness.driver import ROOT, cached, progress, require_same

ROWS = 2**19
PIXELS = 16 * 32
WINDOW_ROWS = 2**27 // (4 * PIXELS)
TEST_ROWS = 20_000
BATCH_SIZE = 256
TARGET_POINTS = 1.0

# The format, the number of files, and the row groups in each.
LAYOUTS = {
    "tfrecord": ("tfrecord", 8, None),
    "parquet-512KiB": ("parquet", 8, 256),
    "parquet-2MiB": ("parquet", 8, 64),
    "parquet-16MiB": ("parquet", 8, 8),
    "parquet-128MiB": ("parquet", 8, 1),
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
    for number, rows in enumerate(np.split(np.arange(ROWS), files)):
        values = pa.array(pixels[rows[0] : rows[-1] + 1].reshape(-1))
        images = pa.FixedSizeListArray.from_arrays(values, PIXELS)
        table = pa.table({"id": rows, "label": labels[rows], "pixels": images})
        if kind == "tfrecord":
            fr.from_arrow(table).write_tfrecords(folder / str(number))
        else:
            path, size = folder / f"{number}.parquet", len(rows) // groups
            pq.write_table(table, path, size, use_dictionary=False, compression="none")


def default_shuffle(folder, layout, seed):
    read = fr.read_tfrecords if LAYOUTS[layout][0] == "tfrecord" else fr.read_parquet
    batches = read(folder).shuffle(seed).iter_batches(batch_size=BATCH_SIZE)
    order = np.concatenate([batch["id"].copy() for batch in batches])
    require_same("the shuffle", np.array_equal(np.sort(order), np.arange(ROWS)), True)
    return order


def plain_buffer(seed):
    """Reads in order, and gives a random row of the buffer for each that comes in."""
    rng = np.random.default_rng(seed)
    buffer, order = list(range(WINDOW_ROWS)), []
    slots = rng.integers(WINDOW_ROWS, size=ROWS - WINDOW_ROWS).tolist()
    for row, slot in enumerate(slots, WINDOW_ROWS):
        order.append(buffer[slot])
        buffer[slot] = row
    return np.concatenate([order, rng.permutation(buffer)])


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


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", choices=LAYOUTS, default=list(LAYOUTS), help="file layouts to run")
    add("--repeats", type=int, default=3, help="seeds behind each mean (default: 3)")
    add("--constant-rate", action="store_true", help="no cosine decay of the learning rate")
    add("--peers", help="unused: this benchmark has none")
    add("--data", type=Path, default=ROOT / "build/bench-data", help="where inputs are kept")
    add("--output", type=Path, default=ROOT / "build/bench", help="where results are written")
    return parser.parse_args()


def main():
    options = parse_options()
    torch.set_num_threads(1)
    train, test = make_rows(ROWS, held_out=False), make_rows(TEST_ROWS, held_out=True)
    orders = {
        "Full permutation": lambda seed: np.random.default_rng(seed).permutation(ROWS),
        "Plain buffer": plain_buffer,
    }
    for layout in options.only:
        recipe = (ROWS, PIXELS, LAYOUTS[layout])
        folder, _ = cached(
            options, f"sorted-{layout}", recipe, lambda to, name=layout: write(to, name, *train)
        )
        orders[f"Feedrail, {layout}"] = lambda seed, at=(folder, layout): default_shuffle(*at, seed)

    results = {}
    for name, make_order in orders.items():
        samples = results[name] = {10: [], 100: []}
        for seed in range(options.repeats):
            order = make_order(seed)
            for classes, values in samples.items():
                values.append(
                    accuracy(order, train, test, classes, not options.constant_rate, seed)
                )
        progress(f"{name}: {samples}")

    print("\n| Order | Classes | Accuracy, % | Range | Points from full | Target |")
    print("|---|--:|--:|--:|--:|---|")
    for classes in (10, 100):
        full = statistics.mean(results["Full permutation"][classes])
        for name, samples in results.items():
            values = samples[classes]
            mean = statistics.mean(values)
            verdict = "met" if mean >= full - TARGET_POINTS else "**missed**"
            print(
                f"| {name} | {classes} | {mean:.1f} | {min(values):.1f} to {max(values):.1f} "
                f"| {mean - full:+.1f} | {verdict if name.startswith('Feedrail') else ''} |"
            )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "shuffle_quality.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
