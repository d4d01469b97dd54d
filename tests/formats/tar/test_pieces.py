"""A shuffle enters plain shards in the middle."""

import io
import os
import tarfile

import fsspec
import pyarrow.compute as pc
import pytest
from fsspec.implementations.dirfs import DirFileSystem

import feedrail as fr
from feedrail import _core

# Enough for remote shards to be searched, and not walked.
LARGE_BYTES = 260 << 20
REMOTE = DirFileSystem("/", fsspec.filesystem("file"))


@pytest.fixture(params=[None, REMOTE], ids=["disk", "remote"])
def filesystem(request):
    return request.param


def archive(members, **options):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", **options) as shard:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            shard.addfile(member, io.BytesIO(data))
    return content.getvalue()


def samples(numbers, key="{:05}"):
    for n in numbers:
        yield key.format(n) + ".bin", bytes(n * 7919 % 9000)
        yield key.format(n) + ".cls", b"%d" % n


def dataset(folder, content, is_large, filesystem=REMOTE):
    """The first of its shards, which has this content."""
    (folder / "0.tar").write_bytes(content)
    if is_large:
        filling = archive(samples(range(1000)))
        (folder / "1.tar").write_bytes(filling)
        for n in range(2, LARGE_BYTES // len(filling) + 2):
            os.link(folder / "1.tar", folder / f"{n}.tar")
    return first_shard(folder, filesystem=filesystem)


def first_shard(folder, seed=1, filesystem=REMOTE):
    shards = fr.read_webdataset(
        folder, suffixes=["bin", "cls"], include_paths=True, filesystem=filesystem
    )
    first = shards.filter(expr=pc.ends_with(pc.field("path"), "/0.tar"))
    return first.shuffle(seed, window=64)


def index(shard):
    _, indexed, _ = _core.store_index(fr.read_webdataset(shard, filesystem=REMOTE)._plan)
    assert indexed == 1


def classes(shuffled):
    rows = shuffled.take_all()
    assert all(len(row["bin"]) == row["cls"] * 7919 % 9000 for row in rows)
    return [row["cls"] for row in rows]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_pieces_hold_each_sample_once(tmp_path, form, is_large, filesystem):
    halves = (range(500), range(500, 1000))
    content = b"".join(archive(samples(half, "k" * 120 + "{}"), format=form) for half in halves)
    order = classes(dataset(tmp_path, content, is_large, filesystem))
    assert sorted(order) == list(range(1000))
    assert max(order[:200]) - min(order[:200]) > 600


def test_the_order_is_the_same_with_an_index(tmp_path):
    shuffled = dataset(tmp_path, archive(samples(range(1000))), True)
    searched = classes(shuffled)
    assert classes(first_shard(tmp_path, filesystem=None)) == searched
    index(tmp_path / "0.tar")
    assert classes(first_shard(tmp_path)) == searched


@pytest.mark.parametrize("is_large", [False, True])
def test_halves_of_a_sample_are_noticed_in_different_pieces(tmp_path, is_large, filesystem):
    members = sorted(samples(range(1000)), key=lambda member: member[0][-3:])
    with pytest.raises(fr.DataError, match="not next to each other"):
        dataset(tmp_path, archive(members), is_large, filesystem).take_all()


@pytest.mark.parametrize(("is_large", "place"), [(False, 1600), (True, 0), (True, 1600)])
def test_a_member_that_is_an_archive_gives_no_samples(tmp_path, is_large, place, filesystem):
    members = list(samples(range(1000)))
    members[place] = members[place][0], archive(samples(range(5000, 5200)))
    shuffled = dataset(tmp_path, archive(members), is_large, filesystem)
    if filesystem and is_large and place > 0:  # The start of the shard does not tell.
        with pytest.raises(fr.Error, match="feedrail index"):
            shuffled.take_all()
        index(tmp_path / "0.tar")
        shuffled = first_shard(tmp_path)
    assert sorted(row["cls"] for row in shuffled.take_all()) == list(range(1000))


@pytest.mark.parametrize("seed", range(4))
def test_an_index_that_is_made_in_mid_epoch_hides_no_false_samples(tmp_path, seed):
    # The inner samples lack a member, which has the shard walked.
    members = list(samples(range(1000)))
    inner = [member for member in samples(range(5000, 6000)) if member[0].endswith(".bin")]
    members[1600] = members[1600][0], archive(inner)
    dataset(tmp_path, archive(members), True)
    keys = []
    with pytest.raises(fr.Error, match="feedrail index"):
        for row in first_shard(tmp_path, seed).iter_rows():
            keys.append(int(row["__key__"]))
    assert max(keys, default=0) < 1000
