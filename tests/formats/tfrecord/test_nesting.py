"""A payload that holds TFRecord data is one row, also where the sample does not see it."""

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import feedrail as fr
from formats.tfrecord.reference import example, frame, write

pytestmark = pytest.mark.filterwarnings("ignore:.*[sS]kip")

FILES = 1030  # too many to sample them all, and "0001" is not among those that are
BEFORE = 10_000


def records(ids):
    return b"".join(frame(example(id=[number], blob=[b"x" * 50])) for number in ids)


@pytest.fixture(scope="module")
def parts():
    """The rows before the enclosing record, that record, and the rows after it."""
    enclosing = frame(example(id=[7], blob=[records([-1]) * 25_000]))
    return records([1]) * BEFORE, enclosing, records([2]) * BEFORE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(FILES):
        (folder / f"{number:04}").write_bytes(records([0]))
    return folder


@pytest.fixture
def nested(folder, parts):
    (folder / "0001").write_bytes(b"".join(parts))
    return folder


IDS = [0] + [1] * BEFORE + [7] + [2] * BEFORE + [0] * (FILES - 2)


def read(folder, **options):
    ds = fr.read_tfrecords(folder, override_num_blocks=FILES + 12, **options)
    return ds.select_columns("id")


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_the_file_reads_right_in_order_and_shuffled(nested, on_error):
    assert ids(read(nested, on_error=on_error).iter_batches()) == IDS
    assert sorted(ids(read(nested, on_error=on_error).shuffle(seed=1).iter_batches())) == sorted(
        IDS
    )
    assert read(nested, on_error=on_error).count() == len(IDS)


def test_so_it_does_from_an_object_store(nested):
    remote = DirFileSystem("/", fsspec.filesystem("file"))
    assert sorted(
        ids(read(str(nested)[1:], filesystem=remote).shuffle(seed=1).iter_batches())
    ) == sorted(IDS)


def test_each_rank_reads_its_share_right(nested, backend):
    shards = [read(nested).shuffle(seed=2).shard(rank, 2, remainder="keep") for rank in range(2)]
    assert sorted(number for shard in shards for number in ids(shard.iter_batches())) == sorted(IDS)


def test_a_resumed_loader_reads_the_rest_right(nested):
    loader = read(nested).iter_batches(batch_size=BEFORE + 2)
    first = ids([next(iter(loader))])
    resumed = read(nested).iter_batches()
    resumed.load_state_dict(loader.state_dict())
    assert first + ids(resumed) == IDS


@pytest.mark.parametrize("place", ["before", "length", "checksum", "payload", "after", "cut"])
def test_skipping_damage_nearby_gives_no_false_row(folder, parts, place):
    before, enclosing, _ = map(len, parts)
    data = bytearray(b"".join(parts))
    if place == "cut":
        del data[before + enclosing - 4 :]
    elif place == "before":
        data[:12] = bytes(12)
    else:
        data[before + {"length": 1, "checksum": 9, "payload": 500, "after": enclosing}[place]] ^= 4
    (folder / "0001").write_bytes(data)
    found = ids(read(folder, on_error="skip").iter_batches())
    assert -1 not in found and found.count(1) > BEFORE // 2
    assert place == "cut" or found.count(2) > BEFORE // 2


def test_features_inside_a_payload_make_no_columns(tmp_path):
    for number in range(22):  # over 64 MiB, of which each file's start and middle are sampled
        (tmp_path / f"{number:02}").write_bytes(records([0]) * 40_000)
    inner = frame(example(foreign=[0.5])) * 15_000
    padding = records([0]) * 3_500
    write(tmp_path / "record", example(id=[7], blob=[inner * 3]))
    (tmp_path / "01").write_bytes(padding + (tmp_path / "record").read_bytes())
    (tmp_path / "record").unlink()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) > 64 << 20
    assert fr.read_tfrecords(tmp_path).schema().names == ["blob", "id"]
