import bz2
import gzip
import io
import random
import tarfile
import warnings

import pyarrow as pa
import pytest

import feedrail as fr


def archive(members, form=tarfile.PAX_FORMAT, **options):
    """`members` are (name, content), with a dict of TarInfo's attributes for what is no file."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=form, **options) as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            for attribute, value in (data if type(data) is dict else {"size": len(data)}).items():
                setattr(member, attribute, value)
            tar.addfile(member, None if type(data) is dict else io.BytesIO(data))
    return content.getvalue()


def samples(numbers):
    return [
        member
        for n in numbers
        for member in ((f"{n:03}.bin", bytes([n]) * (n * 97 % 1500)), (f"{n:03}.cls", b"%d" % n))
    ]


def patched(content, at, field):
    """With other bytes in the first header, and the checksum for them."""
    header = bytearray(content[:512])
    header[at : at + len(field)] = field
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return bytes(header) + content[512:]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.tar").write_bytes(content)
        return fr.read_webdataset(tmp_path / "a.tar", **options)

    return read


def column(dataset, name="cls"):
    return dataset.to_arrow()[name].to_pylist()


def test_members_become_columns_named_and_typed_by_suffix(read, tmp_path):
    members = [
        ("d", {"type": tarfile.DIRTYPE}),
        ("d.v1/a.JPG", b"\xff"),
        ("d.v1/._a.JPG", b"resource fork"),
        ("d.v1/a.cls", b" -7\n"),
        ("README", b"no suffix"),
        ("d.v1/a.left.txt", "é".encode()),
        ("b.json", b"{}"),
        ("b.jpg", b""),
    ]
    url = str(tmp_path / "a.tar")
    assert read(archive(members)).to_arrow().to_pydict() == {
        "__key__": ["d.v1/a", "b"],
        "cls": [-7, None],
        "jpg": [b"\xff", b""],
        "json": [None, "{}"],
        "left.txt": ["é", None],
        "__url__": [url, url],
    }
    assert column(read(archive(members), decode=False)) == [b" -7\n", None]
    chosen = read(archive(members), suffixes=[".JPG", "png"])
    assert chosen.columns() == ["__key__", "jpg", "png", "__url__"]
    assert column(chosen, "png") == [None, None]


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_foreign_names_are_kept(read, form):
    keys = ["x" * 96, "f" * 140 + "/" + "g" * 90, "größe/猫 1", "BZh91AY&SY"][::-1]
    keys += [] if form == tarfile.USTAR_FORMAT else ["h" * 700]
    options = {"pax_headers": {"comment": "global"}} if form == tarfile.PAX_FORMAT else {}
    content = archive([(f"{key}.cls", b"1") for key in keys], form, **options)
    assert column(read(content), "__key__") == keys


@pytest.mark.parametrize("name", ["größe.cls", "a.größe"])
def test_a_name_that_is_no_utf8_is_an_error(read, name):
    content = archive([(name, b"1")], tarfile.GNU_FORMAT, encoding="latin-1")
    with pytest.raises(fr.DataError, match="is not UTF-8. Make the archive anew"):
        read(content).to_arrow()


def test_halves_of_a_sample_are_found_late_in_a_shard_and_across_its_splits(read):
    names = [*(f"{n}.bin" for n in range(70_000)), "69000.txt"]
    headers = [tarfile.TarInfo(name).tobuf() for name in names]
    content = gzip.compress(b"".join(headers) + bytes(1024), 1)
    with pytest.raises(fr.DataError, match="'69000' are not next to each other"):
        read(content, suffixes=["bin", "txt"]).to_arrow()
    content = archive([*samples(range(40)), ("001.txt", b"stray")])
    with pytest.raises(fr.DataError, match="'001' are not next to each other"):
        read(content, override_num_blocks=4).to_arrow()


def test_sizes_in_binary_and_in_pax_headers_are_read(read):
    plain = archive([("a.txt", b"hello")], tarfile.GNU_FORMAT)
    assert column(read(patched(plain, 124, b"\x80" + (5).to_bytes(11))), "txt") == ["hello"]
    member = tarfile.TarInfo("a.txt")
    member.pax_headers = {"size": "5"}
    assert column(read(member.tobuf() + plain[512:]), "txt") == ["hello"]


@pytest.mark.parametrize(
    "compress",
    [bytes, gzip.compress, bz2.compress, *(pa.Codec(name).compress for name in ("zstd", "lz4"))],
    ids=["plain", "gzip", "bz2", "zstd", "lz4"],
)
def test_compression_is_told_by_content_and_joined_archives_are_one(read, compress):
    parts = [bytes(compress(archive(samples(range(n, n + 40))))) for n in (0, 40)]
    ds = read(b"".join(parts))
    assert column(ds) == list(range(80)) and ds.count() == 80
    assert column(ds, "bin") == [data for _, data in samples(range(80))[::2]]


def test_a_folders_other_files_are_passed_over_and_ranges_are_expanded(tmp_path):
    for n in range(8, 12):
        (tmp_path / f"s-{n:02}.TAR").write_bytes(archive(samples([n])))
    (tmp_path / "s-12.tar").touch()
    (tmp_path / "s-13.tar").write_bytes(archive([]))
    (tmp_path / "stats.json").write_text("{}")
    (tmp_path / "unnamed").write_bytes(archive(samples([99])))
    assert column(fr.read_webdataset(tmp_path)) == [8, 9, 10, 11]
    assert column(fr.read_webdataset([tmp_path / "s-{09..10}.TAR", tmp_path / "unnamed"])) == [
        9,
        10,
        99,
    ]


def test_a_late_suffix_is_never_dropped_silently(read):
    content = archive([("a.bin", bytes(17 << 20)), ("b.bin", b""), ("b.txt", b"late")])
    with pytest.raises(fr.SchemaError, match=r"b\.txt.*suffixes=\['bin', 'txt'\]"):
        read(content).to_arrow()
    assert column(read(content, suffixes=["bin", "txt"]), "txt") == [None, "late"]


def test_members_that_are_not_selected_are_not_read(read):
    ds = read(
        archive(
            [
                (f"{n}.{s}", b"1" * size)
                for n in range(9)
                for s, size in (("bin", 1 << 20), ("cls", 1))
            ]
        )
    )
    labels = ds.select_columns("cls")
    assert column(labels) == [1] * 9 and labels.stats().to_dict()["io"]["bytes"] < 1 << 20


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([("x.cls", b"cat")], "'x.cls' holds no integer. decode=False"),
        ([("x.cls", b"1"), ("x.txt", b"\xff")], "'x.txt' is not UTF-8"),
        ([("x.cls", b"1"), ("x.CLS", b"2")], "twice"),
        ([("x.bin", {"type": tarfile.LNKTYPE, "linkname": "001.bin"})], "--hard-dereference"),
        ([("001.txt", b"stray")], "'001' are not next to each other"),
    ],
)
def test_a_bad_sample_is_an_error_or_is_skipped_alone(read, bad, message):
    content = archive([*samples([1, 2]), *bad, *samples([3])])
    with pytest.raises(fr.DataError, match=rf"a\.tar, offset \d+: .*{message}"):
        read(content).to_arrow()
    with pytest.warns(UserWarning, match=message):
        table = read(content, on_error="skip").to_arrow()
    assert table["cls"].to_pylist() == [1, 2, 3]
    assert table["bin"].to_pylist() == [data for _, data in samples([1, 2, 3])[::2]]


def test_a_key_may_come_again_with_a_whole_sample(read):
    assert column(read(archive(samples([1, 2, 1])))) == [1, 2, 1]


def test_a_shard_that_is_cut_anywhere_is_an_error(read):
    content = archive(samples([1, 2, 3]))
    for end in range(256, 6144 + 1, 256):
        with pytest.raises(fr.DataError, match=r"a\.tar, offset"):
            read(content[:end]).to_arrow()
    with pytest.warns(UserWarning, match="end marker"):  # The last sample may have had more.
        assert column(read(content[:6144], on_error="skip")) == [1, 2]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("at", "field", "message"),
    [
        (124, b"17777000000\0", "cut short|max_record_bytes"),
        (124, b"\x80" + (2**61).to_bytes(11), "cut short|max_record_bytes"),
        (124, b"\xff" * 12, "no number"),
        (156, b"S", "sparse"),
    ],
)
def test_a_header_that_lies_is_refused(read, compress, at, field, message):
    with pytest.raises(fr.DataError, match=message):
        read(compress(patched(archive(samples([1])), at, field))).to_arrow()


def test_other_files_are_refused_by_what_they_are(read):
    for content, message in ((b"a,b\n" * 200, "no tar archive"), (b"\xfd7zXZ\0" + bytes(9), "xz")):
        with pytest.raises(fr.DataError, match=rf"a\.tar.*{message}"):
            read(content).schema()
    with pytest.raises(TypeError, match="decode_images"):
        read(b"", decoder=None)


def test_skipping_gets_through_any_damage(read):
    content, rng = archive([*samples(range(4)), ("n" * 200 + ".cls", b"9")]), random.Random(0)
    for _ in range(150):
        damaged = bytearray(content)
        damaged[rng.randrange(9000)] = rng.randrange(256)
        with warnings.catch_warnings(action="ignore"):
            table = read(damaged, on_error="skip").to_arrow()
        table.validate(full=True)
        assert len(table) <= 5
