"""Any legal encoding decodes as the protobuf library decodes it."""

import os
import random
import struct
import subprocess
import sys

import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError

import feedrail as fr
from formats.tfrecord.reference import field, parse, rows_of, varint, write

BYTES, FLOAT, INT = 1, 2, 3
TYPES = {BYTES: pa.binary(), FLOAT: pa.float32(), INT: pa.int64()}
FEATURES = {
    "i": INT,
    "": INT,
    "f": FLOAT,
    "é" * 70: BYTES,
    "same_start_1_and_same_end": INT,
    "same_start_2_and_same_end": BYTES,
}
STEPS = {"si": INT, "sb": BYTES, "sf": FLOAT}
SCHEMA = pa.schema(
    [(name, pa.list_(TYPES[kind])) for name, kind in FEATURES.items()]
    + [(name, pa.list_(pa.list_(TYPES[kind]))) for name, kind in STEPS.items()]
)


class OddWriter:
    """Writes messages with every liberty that the encoding allows."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def rarely(self):
        return self.random.random() < 0.15

    def some(self, make, counts=(0, 1, 1, 1, 2, 3)):
        return [make() for _ in range(self.random.choice(counts))]

    def field(self, number, *parts):
        content = b"".join(parts)
        width = self.random.randint(2, 5) if self.rarely() else 0
        return varint(number << 3 | 2, width) + varint(len(content), width) + content

    def unknown(self, depth=0):
        # Known numbers count as unknown where their wire type is wrong.
        number = self.random.choice([4, 15, 16, 2**29 - 1])
        either = self.random.choice([number, 1, 2, 3])
        inner = self.unknown(depth + 1) if depth < 2 else b""
        return self.random.choice(
            [
                varint(number << 3) + varint(self.random.getrandbits(64)),
                varint(either << 3 | 1) + self.random.randbytes(8),
                varint(number << 3 | 5) + self.random.randbytes(4),
                field(number, self.random.randbytes(5)),
                varint(either << 3 | 3) + inner + field(1, b"x") + varint(either << 3 | 4),
            ]
        )

    def message(self, fields):
        while self.rarely():
            fields.insert(self.random.randint(0, len(fields)), self.unknown())
        return b"".join(fields)

    def number(self, kind):
        if kind == FLOAT:
            return struct.pack("<f", self.random.uniform(-9, 9))
        value = self.random.getrandbits(self.random.randint(1, 64))
        return varint(value, self.random.randint(1, 10) if self.rarely() else 0)

    def run(self, kind):
        if kind == BYTES:
            return self.field(1, self.random.randbytes(self.random.choice([0, 3, 200])))
        if self.rarely():
            return (b"\x08" if kind == INT else b"\x0d") + self.number(kind)
        return self.field(1, *self.some(lambda: self.number(kind), (0, 1, 1, 2, 9, 70)))

    def values(self, kind):
        return self.field(kind, self.message(self.some(lambda: self.run(kind))))

    def feature(self, kind):
        lists = self.some(lambda: self.values(kind))
        if lists and self.rarely():
            lists[:0] = [self.values(kind), self.values(kind % 3 + 1)]
        return self.message(lists)

    def feature_list(self, kind):
        return self.message(self.some(lambda: self.field(1, self.feature(kind))))

    def entry(self, kinds, make):
        name, kind = self.random.choice(list(kinds.items()))
        parts = self.some(lambda: self.field(2, make(kind)))
        if name or self.rarely():
            parts.insert(self.random.randint(0, len(parts)), self.field(1, name.encode()))
            if self.rarely():
                parts.insert(0, self.field(1, b"overwritten"))
        return self.field(1, *parts)

    def map(self, number, kinds, make):
        return self.field(
            number, self.message(self.some(lambda: self.entry(kinds, make), range(7)))
        )

    def payload(self):
        maps = self.some(lambda: self.map(1, FEATURES, self.feature))
        maps += self.some(lambda: self.map(2, STEPS, self.feature_list))
        self.random.shuffle(maps)
        return self.message(maps)


def expected_rows(payloads):
    return [dict.fromkeys(SCHEMA.names) | parse(payload) for payload in payloads]


@pytest.mark.parametrize("seed", range(4))
def test_odd_encodings_decode_as_protobuf_decodes_them(tmp_path, seed):
    writer = OddWriter(seed)
    payloads = [writer.payload() for _ in range(200)]
    path = write(tmp_path / "data", *payloads)
    assert rows_of(fr.read_tfrecords(path, schema=SCHEMA)) == expected_rows(payloads)
    assert rows_of(fr.read_tfrecords(path)) == expected_rows(payloads)


def test_portable_kernels_read_and_write_the_same(tmp_path):
    writer = OddWriter(4)
    path = write(tmp_path / "data", *(writer.payload() for _ in range(200)))
    script = (
        "import sys, feedrail as fr; fr.read_tfrecords(sys.argv[1]).write_tfrecords(sys.argv[2])"
    )
    subprocess.run(
        [sys.executable, "-c", script, path, tmp_path / "portable"],
        env=os.environ | {"FEEDRAIL_SIMD": "portable"},
        check=True,
    )
    assert rows_of(fr.read_tfrecords(tmp_path / "portable")) == rows_of(fr.read_tfrecords(path))


def one_feature(feature):
    return field(1, field(1, field(1, b"i"), field(2, feature)))


def test_scalars_of_every_width(tmp_path):
    encoded = [varint(sign * 2**bits) for bits in range(63) for sign in (1, -1)]
    encoded += [varint(5, width) for width in range(1, 11)] + [b"\xff" * 9 + b"\x7e"]
    payloads = [one_feature(field(INT, field(1, value))) for value in encoded]
    rows = rows_of(fr.read_tfrecords(write(tmp_path / "data", *payloads)))
    assert [[row["i"]] for row in rows] == [parse(payload)["i"] for payload in payloads]


def test_an_unknown_field_in_an_entry_does_not_hide_the_feature(tmp_path):
    entry = field(1, field(1, b"i"), field(9, b"?"), field(2, field(INT, field(1, b"\x07"))))
    assert rows_of(fr.read_tfrecords(write(tmp_path / "data", field(1, entry)))) == [{"i": 7}]


MALFORMED = {
    "cut varint": one_feature(field(INT, field(1, b"\x01\x80"))),
    "eleven-byte varint": one_feature(field(INT, field(1, b"\x80" * 10 + b"\x01"))),
    "eleven-byte varint in a run": one_feature(
        field(INT, field(1, b"\x01" * 40 + b"\x80" * 10 + b"\x01"))
    ),
    "part of a float": field(1, field(1, field(1, b"f"), field(2, field(FLOAT, field(1, b"abc"))))),
    "length past the end": b"\x0a\x05\x0a\x00",
    "huge length": b"\x0a" + varint(2**64 - 1),
    "field number zero": b"\x02\x00",
    "wire type seven": b"\x0f",
    "open group": b"\x23",
    "wrong group end": b"\x23\x2c",
    "stray group end": b"\x24",
    "deep groups": b"\x23" * 5000 + b"\x24" * 5000,
    "name that is not UTF-8": field(1, field(1, field(1, b"\xff"), field(2))),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_what_protobuf_refuses_is_refused(tmp_path, name):
    with pytest.raises(DecodeError):
        parse(MALFORMED[name])
    path = write(tmp_path / "data", one_feature(field(INT, field(1, b"\x01"))), MALFORMED[name])
    for schema in (None, SCHEMA):
        with pytest.raises(fr.DataError, match="record 1 at offset 30: .*raw=True"):
            fr.read_tfrecords(path, schema=schema).take_all()


def test_unselected_features_are_not_decoded(tmp_path):
    other = field(1, field(1, field(1, b"j"), field(2, field(INT, field(1, b"\x07")))))
    path = write(tmp_path / "data", MALFORMED["eleven-byte varint"] + other)
    assert rows_of(fr.read_tfrecords(path, schema=pa.schema({"j": pa.int64()}))) == [{"j": 7}]
    assert rows_of(fr.read_tfrecords(path).select_columns(["j"])) == [{"j": 7}]
