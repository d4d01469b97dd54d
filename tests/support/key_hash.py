"""The side of `train_test_split(by=)` for numbers and text, in plain Python."""

import math
import struct

MASK = 2**64 - 1


def _scramble(x):
    x &= MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def _hash(key, *parts):
    for part in parts:
        key = _scramble(_scramble(key + 0x9E3779B97F4A7C15) + part)
    return key


def _hash_text(text):
    state, data = 0xCBF29CE484222325, text.encode()
    for byte in data:
        state = (state ^ byte) * 0x100000001B3 & MASK
    return _hash(0, state, len(data))


def _hash_value(value):
    if isinstance(value, str):
        return _hash(0, 4, _hash_text(value))
    if value is None or math.isnan(value):
        return _hash(0, 0)
    if abs(value) < 2**64 and value == int(value):
        return _hash(0, 2 if value < 0 else 1, abs(int(value)))
    return _hash(0, 3, int.from_bytes(struct.pack("<d", value), "little"))


def is_test_key(values, test_size, seed, earlier_splits=0):
    key = _hash(_hash_text("split by key"), seed, earlier_splits, *map(_hash_value, values))
    return (key >> 11) / 2**53 < test_size
