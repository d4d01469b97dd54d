"""Lines, and what the three readers share: compression, blocks, resuming."""

import bz2
import gzip
import json
import lzma
import random
import warnings

import pyarrow as pa
import pytest

import feedrail as fr
from support import flat, ids

COMPRESS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


def test_characters_and_line_ends_survive_the_edges_of_buffers(save):
    lines = ["😀" * (i % 7) + "x" for i in range(60_000)] + ["long" * 300_000]
    for encoding in ["utf-8", "utf-16"]:
        path = save(gzip.compress("\r\n".join(lines).encode(encoding), 1))
        assert fr.read_text(path, drop_empty_lines=False).to_arrow()["text"].to_pylist() == lines


@pytest.mark.parametrize("codec", COMPRESS)
def test_compression_is_told_by_content_and_members_are_joined(codec, save):
    compress = COMPRESS[codec]
    path = save(compress("\ufeffid;x\n1;0,".encode()) + compress(b"5\n2;1,5\n"), "plain.csv")
    assert fr.read_csv(path).take_all() == [{"id": 1, "x": 0.5}, {"id": 2, "x": 1.5}]
    assert fr.read_json(save(compress(b'[{"a": 1}]'))).take_all() == [{"a": 1}]
    assert fr.read_text(save(compress(b""))).take_all() == []


@pytest.mark.parametrize("codec", COMPRESS)
def test_a_cut_compressed_file_gives_whole_rows_and_then_an_error(codec, save):
    text = "".join(f"{i:06}\n" for i in range(20_000)).encode()
    path = save(COMPRESS[codec](text[:70_003]) + COMPRESS[codec](text[70_003:])[:-900])
    with pytest.raises(fr.DataError, match=r"data, line \d+: the file ends inside"):
        fr.read_text(path).to_arrow()
    with pytest.warns(UserWarning, match="The rest of the file is lost"):
        lines = fr.read_text(path, on_error="skip").to_arrow()["text"].to_pylist()
    assert 10_000 <= len(lines) < 20_000 and lines == text.decode().split()[: len(lines)]


@pytest.mark.parametrize(
    "content,message",
    [
        (lzma.compress(b"a\n"), "compressed with xz"),
        (b"PK\x03\x04" + bytes(30), "zip archive or a spreadsheet"),
        (b"PAR1\x15\x04", "read_parquet"),
        (random.Random(0).randbytes(3000), "binary"),
        (bytes(3000), "not text"),
    ],
    ids=["xz", "zip", "parquet", "noise", "zeros"],
)
def test_a_file_that_is_no_text_is_named_and_is_one_skip(content, message, save, tmp_path):
    save(content, "d/a"), save("fine\n", "d/b")
    with pytest.raises(fr.DataError, match=f"d/a: .*{message}"):
        fr.read_text(tmp_path / "d").take_all()
    ds = fr.read_text(tmp_path / "d", on_error="skip", override_num_blocks=8)
    with pytest.warns(UserWarning, match=message):
        assert ds.take_all() == [{"text": "fine"}]
    assert ds.stats().to_dict()["operators"][0]["skipped"] == 1


@pytest.mark.parametrize("form", ["csv", "csv.gz", "array"])
def test_blocks_follow_from_the_data_and_resume_anywhere(form, save):
    count, pad = 10_000, "x" * 1000
    if form == "array":
        read, path = fr.read_json, save(json.dumps([{"id": i, "pad": pad} for i in range(count)]))
    else:
        text = ("id,pad\n" + "".join(f'{i},"{pad}\n"\n' for i in range(count))).encode()
        read, path = fr.read_csv, save(gzip.compress(text, 1) if form == "csv.gz" else text)
    one, four = (
        ids(read(path).with_options(threads=threads).iter_batches(batch_size=None))
        for threads in (1, 4)
    )
    assert one == four and len(one) > 2 and flat(one) == list(range(count))

    ds = read(path).select_columns("id").shuffle(seed=1, window=3000)
    whole = ids(ds.iter_batches(batch_size=700, epoch=0))
    with ds.iter_batches(batch_size=700, epoch=0) as loader:
        batches = iter(loader)
        before = ids(next(batches) for _ in range(8))
        state = loader.state_dict()
    resumed = ds.iter_batches(batch_size=700, epoch=0)
    resumed.load_state_dict(state)
    assert before + ids(resumed) == whole and sorted(flat(whole)) == list(range(count))

    shards = [flat(ids(ds.shard(rank, 3).iter_batches(epoch=0))) for rank in range(3)]
    assert [len(shard) for shard in shards] == [3333] * 3 and len(set(flat(shards))) == 9999


@pytest.mark.parametrize("read", [fr.read_csv, fr.read_json, fr.read_text])
def test_damaged_files_give_rows_or_a_data_error(read, save):
    rng = random.Random(0)
    row = {"a": 1, "b": [1.5, None], "c": {"d": 'é"\\'}}
    samples = ['a,b,c\n1,"x\n""y""",2024-01-31\r\n' + "2,z,1.5\n" * 4]
    samples += [json.dumps([row] * 3, indent=1), (json.dumps(row) + "\n") * 4]
    for _ in range(80):
        data = bytearray(rng.choice(samples).encode())
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choices(
                b'"\\\n\r,;:{}[]\0\xff 1', k=rng.randint(0, 2)
            )
        path = save(bytes(data))
        with warnings.catch_warnings(action="ignore"):
            tables = [read(path, on_error="skip", override_num_blocks=n).to_arrow() for n in (1, 6)]
            tables[0].validate(full=True)
            assert tables[0].equals(tables[1]), data
            try:
                assert read(path).to_arrow().equals(tables[0]), data
            except fr.DataError as error:
                assert str(path) in str(error)


@pytest.mark.parametrize(
    ("read", "note", "data"),
    [(fr.read_csv, "About\nGood data\n", "a,b\n1,2\n"), (fr.read_json, '{"v": 1}', '{"a": 1}')],
)
def test_a_file_that_shares_no_column_with_the_data_is_warned_about(save, read, note, data):
    save(note, "d/about")
    with pytest.warns(UserWarning, match="about and .*train have no column in common"):
        read(save(data, "d/train").parent).to_arrow()
