"""Compression, damage and skipping."""

import gzip
import zlib

import pyarrow as pa
import pytest

import feedrail as fr
from formats.tfrecord.reference import example, frame, header, rows_of, write

pytestmark = pytest.mark.filterwarnings("ignore:.*[sS]kip")

RECORDS = [frame(example(id=[number], text=[b"word"])) for number in range(100)]
SIZE = len(RECORDS[0])
FILE = b"".join(RECORDS)


def ids(dataset):
    return [row["id"] for row in dataset.take_all()]


def skipped(dataset):
    return dataset.stats().to_dict()["operators"][0]["skipped"]


def flip(data, *offsets):
    data = bytearray(data)
    for offset in offsets:
        data[offset] ^= 4
    return bytes(data)


def test_compression_is_told_by_content(tmp_path):
    (tmp_path / "a.gz").write_bytes(FILE)
    (tmp_path / "b.tfrecord").write_bytes(gzip.compress(FILE))
    (tmp_path / "c.gz").write_bytes(zlib.compress(FILE, 1))
    (tmp_path / "d").write_bytes(gzip.compress(FILE[:77]) + gzip.compress(FILE[77:]) + bytes(9))
    (tmp_path / "e").write_bytes(b"")
    (tmp_path / "f").write_bytes(gzip.compress(b""))
    assert ids(fr.read_tfrecords(tmp_path)) == list(range(100)) * 4


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78, 0x0178])
def test_a_length_that_looks_like_a_magic_number_is_a_length(tmp_path, length):
    path = write(tmp_path / "data", bytes(length))
    assert rows_of(fr.read_tfrecords(path, raw=True)) == [{"bytes": bytes(length)}]


def test_every_flipped_bit_and_cut_of_a_record_says_where(tmp_path):
    path = tmp_path / "data"
    for offset in range(60 * SIZE, 61 * SIZE):
        for damaged in (flip(FILE, offset), FILE[: max(offset, 60 * SIZE + 1)]):
            path.write_bytes(damaged)
            with pytest.raises(fr.DataError, match=f"{path}, record 60 at offset {60 * SIZE}: "):
                ids(fr.read_tfrecords(path))


def stored(data):
    """Gzip without compression, where record 60 lies 15 bytes later than in the plain file."""
    return gzip.compress(data, 0)


def broken_deflate(good):
    compressor = zlib.compressobj()
    return compressor.compress(good) + compressor.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 20


@pytest.mark.parametrize(
    ("damaged", "record"),
    [
        (stored(FILE)[: 15 + 60 * SIZE + 20], 60),
        (stored(FILE)[: 15 + 60 * SIZE], 60),
        (broken_deflate(FILE[: 60 * SIZE + 20]), 60),
        (gzip.compress(FILE[: 60 * SIZE + 20]), 60),
        (gzip.compress(FILE)[:-3], 100),
        (flip(gzip.compress(FILE), -6), 100),
        (gzip.compress(FILE) + b"trailing text", 100),
    ],
    ids=["cut", "cut between", "deflate", "cut inside", "no trailer", "checksum", "trailing"],
)
def test_damaged_compression_keeps_the_records_before_it(tmp_path, damaged, record):
    path = tmp_path / "data"
    path.write_bytes(damaged)
    with pytest.raises(fr.DataError, match=f"record {record} at offset {record * SIZE} of the dec"):
        ids(fr.read_tfrecords(path))
    dataset = fr.read_tfrecords(path, on_error="skip")
    assert ids(dataset) == list(range(record))
    assert skipped(dataset) == 1


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("length", "complaint"), [(2**30, "file ends after 15 of"), (2**63, "over 1 GiB")]
)
def test_a_huge_length_is_an_error_and_no_allocation(tmp_path, compress, length, complaint):
    (tmp_path / "data").write_bytes(compress(header(length) + b"abc"))
    with pytest.raises(fr.DataError, match=complaint):
        ids(fr.read_tfrecords(tmp_path))


def test_another_kind_of_file_is_called_that(tmp_path):
    (tmp_path / "data").write_text("id,text\n1,word\n")
    with pytest.raises(fr.DataError, match="may not be a TFRecord file"):
        ids(fr.read_tfrecords(tmp_path))


def test_skipping_drops_a_record_or_else_the_rest(tmp_path):
    (tmp_path / "a").write_bytes(flip(FILE, 20, 5 * SIZE + 20, 99 * SIZE + 20))
    (tmp_path / "b").write_bytes(flip(FILE, 3 * SIZE + 1))
    (tmp_path / "c").write_bytes(b"not records at all")
    write(
        tmp_path / "d", b"no example", example(id=[0.5]), example(id=[7], text=[1]), example(id=[8])
    )
    dataset = fr.read_tfrecords(tmp_path, on_error="skip")
    with pytest.warns(match="a, record 0 at offset 0"):
        assert ids(dataset) == [1, 2, 3, 4, *range(6, 99), 0, 1, 2, *range(4, 100), 8]
    assert skipped(dataset) == 8
    with pytest.raises(fr.DataError, match="max_errors"):
        ids(fr.read_tfrecords(tmp_path, on_error="skip", max_errors=7))


@pytest.mark.filterwarnings("ignore:.*offset")
def test_a_damaged_header_leaves_the_same_rows_and_sides_in_any_cut(tmp_path):
    (tmp_path / "a").write_bytes(flip(FILE, 13 * SIZE + 1, 61 * SIZE + 9))
    cuts = [fr.read_tfrecords(tmp_path, on_error="skip", override_num_blocks=n) for n in (1, 3, 40)]
    assert [ids(cut) for cut in cuts] == [[n for n in range(100) if n not in (13, 61)]] * 3
    first, *others = (ids(cut.train_test_split(0.5)[1]) for cut in cuts)
    assert first and others == [first] * 2


def test_a_failed_record_leaves_nothing_in_its_block(tmp_path):
    good = example(a=[b"x", b"y"], z=[1], steps={"s": [[1, 2], None]})
    bad = example(a=[b"bad"], z=[1, 2], steps={"s": [[9]]})
    schema = pa.schema(
        {"a": pa.list_(pa.string()), "s": pa.list_(pa.list_(pa.int8())), "z": pa.int64()}
    )
    path = write(tmp_path / "data", good, bad, good)
    rows = rows_of(fr.read_tfrecords(path, schema=schema, on_error="skip"))
    assert rows == [{"a": ["x", "y"], "s": [[1, 2], None], "z": 1}] * 2


def test_one_file_in_many_splits_keeps_its_order_and_its_record_numbers(tmp_path):
    path = tmp_path / "data"
    path.write_bytes(FILE * 1000)
    assert fr.read_tfrecords(path).to_arrow()["id"].to_pylist() == list(range(100)) * 1000
    assert fr.read_tfrecords(path, override_num_blocks=37).count() == 100_000
    path.write_bytes(flip(FILE * 1000, 87_654 * SIZE + 20))
    with pytest.raises(fr.DataError, match=f"record 87654 at offset {87_654 * SIZE}:"):
        fr.read_tfrecords(path, raw=True).to_arrow()
