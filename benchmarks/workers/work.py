"""What the workers do, whoever runs them."""

import os
import random

WORKERS = 8
ROWS = 40_000
BATCH_SIZE = 256


def import_torch():
    import torch

    torch.zeros(1)
    return os.getpid()


def records():
    """Sentences of 50 to 150 words."""
    rng = random.Random(5)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)]
    return [
        {"id": index, "text": " ".join(rng.choices(words, k=rng.randint(50, 150)))}
        for index in range(ROWS)
    ]


def featurise(row):
    """Holds the GIL throughout: an FNV-1a hash of each word, folded into three features."""
    words = row["text"].split()
    signature = 0
    for word in words:
        code = 0x811C9DC5
        for byte in word.encode():
            code = (code ^ byte) * 0x01000193 & 0xFFFFFFFF
        signature ^= code
    return {
        "id": row["id"],
        "signature": signature,
        "words": len(words),
        "mean_length": len(row["text"]) / len(words),
    }


def total(batches):
    return sum(int((batch["signature"] ^ batch["id"]).sum()) for batch in batches)


def expected_total():
    return sum(row["signature"] ^ row["id"] for row in map(featurise, records()))
