"""read_tokens: Megatron's pairs and flat files."""

import itertools
import os
import pickle
import shutil
import struct

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr
from feedrail._cli import main
from formats.tokens.reference import CODES, separated, with_llmc_header, write_megatron
from support import all_ids, flat, run_script, settle
from support.staging import entries

INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
DOCUMENTS = [[[1, 2], [3]], [], [[4, 5, 6, 0]], [[]], [[0, 7], [], [8, 0]]]
ROWS = [flat(document) for document in DOCUMENTS]


def rows_of(dataset):
    return dataset.to_arrow()["input_ids"].to_pylist()


def check(dataset, expected):
    """In order, counted for ranks, and permuted."""
    assert dataset.schema() == pa.schema({"input_ids": pa.list_(pa.int32())})
    assert rows_of(dataset) == expected
    assert len(dataset.shard(0, 1).iter_batches(batch_size=1)) == len(expected)
    order = all_ids(fr.range(len(expected)).shuffle(3, window="all"))
    assert rows_of(dataset.shuffle(3, window="all")) == [expected[n] for n in order]


@pytest.mark.parametrize(("dtype", "code"), [*CODES.items(), ("f4", 6), ("f8", 7)])
def test_a_row_is_a_document_of_all_its_sequences(tmp_path, dtype, code):
    prefix = write_megatron(tmp_path / "a", DOCUMENTS, dtype, code=code, modes=code % 2)
    check(fr.read_tokens(prefix), ROWS)


@pytest.mark.parametrize(
    ("marks", "rows"),
    [([0], [[1], [2], [3]]), ([], [[1], [2], [3]]), ([0, 1], [[1], [2, 3]])],
)
def test_sequences_outside_any_document_are_kept(tmp_path, marks, rows):
    check(
        fr.read_tokens(write_megatron(tmp_path / "a", [[[1], [2], [3]]], "u2", marks=marks)), rows
    )


def test_a_megatron_document_loses_the_separator_at_its_end(tmp_path):
    ds = fr.read_tokens(write_megatron(tmp_path / "a", DOCUMENTS, "u2"), separator=0)
    check(ds, [[1, 2, 3], [], [4, 5, 6], [], [0, 7, 8]])


def test_many_documents_read_alike_whether_or_not_their_bounds_are_kept(tmp_path, cache_home):
    documents = [[[n]] * (n % 9) for n in range(20_000)]
    ds = fr.read_tokens(write_megatron(tmp_path / "a", documents, "u2"))
    check(ds, [flat(document) for document in documents])
    permuted = ds.shuffle(1, window="all").limit(500)
    assert rows_of(permuted.with_options(memory_limit="1MiB")) == rows_of(permuted)
    assert not entries(cache_home)


def test_a_pair_is_named_by_its_prefix_either_file_a_glob_or_its_folder(tmp_path, bucket):
    folder = tmp_path / "corpus"
    folder.mkdir()
    write_megatron(folder / "a.v1_text_document", DOCUMENTS, "u2")
    np.save(folder / "a.v1_text_document_train_indexmap_9ns_doc_idx.npy", np.arange(9))
    (folder / "meta.pkl").write_bytes(b"\x80\x04")
    for place, options in ((folder, None), (bucket.upload(folder).rstrip("/"), bucket.options)):
        a = f"{place}/a.v1_text_document"
        globs = [f"{place}/{glob}" for glob in ("*", "*.bin", "*.idx")]
        for paths in (a, f"{a}.bin", f"{a}.idx", [f"{a}.bin", f"{a}.idx"], place, *globs):
            ds = fr.read_tokens(paths, storage_options=options)
            assert rows_of(ds) == ROWS
        ds = fr.read_tokens([a, a], storage_options=options)
        assert rows_of(pickle.loads(pickle.dumps(ds))) == ROWS * 2


def test_the_orders_that_megatron_caches_are_no_tokens(tmp_path):
    write_megatron(tmp_path / "a", DOCUMENTS, "u2")
    digest = "0a" * 16
    np.save(tmp_path / "a_train_indexmap_9mns_510msl_0.10ssp_1234s.npy", np.ones((9, 3), "u4"))
    for name in ("_index", "_sample_index", "-GPTDataset-train-document_index"):
        np.save(tmp_path / f"{digest}{name}.npy", np.arange(9))
    np.save(tmp_path / "word_index.npy", [5])
    assert rows_of(fr.read_tokens(tmp_path)) == [*ROWS, [5]]


def test_half_a_pair_is_not_found(tmp_path):
    write_megatron(tmp_path / "a", DOCUMENTS, "u2")
    (tmp_path / "a.bin").unlink()
    for paths in (tmp_path / "a", tmp_path):
        with pytest.raises(FileNotFoundError, match=r"a\.bin: no such file, though its \.idx"):
            fr.read_tokens(paths).count()


@pytest.mark.parametrize(
    ("at", "value", "message"),
    [
        (0, b"TNTIDX", "header of a Megatron index"),
        (9, b"\2", "version 2"),
        (17, b"\x63", "type code 99"),
        (17, b"\4", "end at byte 26, but the .bin has 22"),
        (18, struct.pack("<Q", 2**63), "do not fill its"),
        (34, b"\3", "sequence 0 has 3 tokens of uint16, but lies from byte 0 to 4"),
        (34 + 28 + 8, struct.pack("<q", -2), "sequence 1 cannot begin at byte -2"),
        (34 + 84, b"\1", "document 0 runs from sequence 1"),
        (34 + 84 + 16, b"\x63", "document 1 runs from sequence 2 to 99, of 7"),
    ],
)
def test_an_index_that_disagrees_with_its_tokens_is_refused(tmp_path, at, value, message):
    prefix = write_megatron(tmp_path / "a", DOCUMENTS, "u2")
    with open(tmp_path / "a.idx", "r+b") as index:
        index.seek(at)
        index.write(value)
    for ds in (fr.read_tokens(prefix), fr.read_tokens(prefix).shuffle(window="all")):
        with pytest.raises(fr.DataError, match=rf"a\.idx, the index of a\.bin: .*{message}"):
            rows_of(ds)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_flat_file_is_cut_at_the_separator(save, dtype):
    limits = np.iinfo(dtype)
    values = [max(limits.min, -(2**31)), min(limits.max, 2**31 - 1), 1, 2, 3, 4, 5]
    tokens = np.random.default_rng(0).choice(np.array(values, dtype), 1001)
    ds = fr.read_tokens(save(tokens.tobytes()), dtype=dtype, separator=values[1])
    check(ds, separated(tokens.tolist(), values[1]))


def test_every_short_arrangement_of_separators(tmp_path):
    cases = [case for n in range(5) for case in itertools.product([0, 7], repeat=n)]
    for n, case in enumerate(cases):
        np.array(case, "u2").tofile(tmp_path / f"{n:02}.bin")
    expected = flat(separated(case, 0) for case in cases)
    check(fr.read_tokens(tmp_path, dtype="uint16", separator=0), expected)
    assert separated([0, 7, 0, 0, 7, 7], 0) == [[7], [], [7, 7]]


def test_the_portable_loops_give_the_same_rows(tmp_path):
    for dtype in INTEGERS:
        np.save(tmp_path / dtype, np.random.default_rng(1).integers(0, 90, 999).astype(dtype))
    source = """
        import sys, feedrail as fr
        print(fr.read_tokens(sys.argv[1], separator=5).to_arrow()["input_ids"].to_pylist())
    """
    portable = run_script(source, tmp_path, env={**os.environ, "FEEDRAIL_SIMD": "portable"})
    assert portable == str(rows_of(fr.read_tokens(tmp_path, separator=5)))


def test_documents_span_blocks_splits_and_the_segments_of_the_index(tmp_path, cache_home, capsys):
    """Of 8 bytes each, 2^21 tokens fill a segment."""
    tokens = np.arange(1, 2**21 + 300_000, dtype="i8")
    random = np.random.default_rng(2).integers(0, 600_000, 500)
    places = np.unique([*random, 4095, 4096, 2**21 - 1, 2**21, 2**21 + 77])
    tokens[places] = 0
    tokens.tofile(tmp_path / "a.bin")
    settle()
    lengths = np.diff([-1, *places, len(tokens)]) - 1
    offsets = np.cumsum([0, *lengths])
    expected = pa.ListArray.from_arrays(offsets, tokens[tokens > 0].astype("i4"))
    order = all_ids(fr.range(len(expected)).shuffle(3, window="all"))

    def read(**options):
        return fr.read_tokens(tmp_path, dtype="int64", separator=0, include_row_ids=True, **options)

    for ds in (read(), read(override_num_blocks=1), read().shuffle(window=64)):
        table = ds.to_arrow().sort_by("row_id")
        assert table["input_ids"].combine_chunks().equals(expected)
    assert main(["index", str(tmp_path), "--option=dtype=int64", "--option=separator=0"]) == 0
    assert "Indexed 1 file" in capsys.readouterr().out
    shutil.rmtree(cache_home)
    table = read().shuffle(3, window="all").to_arrow()
    assert table["input_ids"].combine_chunks().equals(expected.take(order))
    assert not cache_home.exists()  # Nothing was searched, and nothing staged.


def test_without_a_separator_no_token_is_lost(tmp_path):
    tokens = np.arange(10_000, dtype="u2")
    tokens.tofile(tmp_path / "a.bin")
    rows = [tokens[at : at + 4096].tolist() for at in (0, 4096, 8192)]
    for dtype in ("uint16", np.uint16, pa.uint16()):
        check(fr.read_tokens(tmp_path / "a.bin", dtype=dtype), rows)


def test_headers_tell_the_type(tmp_path, save):
    tokens = np.array([9, 1, 2, 9, 70_000 % 2**16, 4])
    np.save(tmp_path / "a.npy", tokens)
    np.save(tmp_path / "b.npy", tokens.reshape(2, 3).astype("u2"))
    save(with_llmc_header(tokens.astype("u2")), "c.bin")
    save(with_llmc_header(tokens.astype("u4"), 20240801, 7), "d.bin")
    whole = tokens.tolist()
    check(fr.read_tokens(tmp_path), [whole, whole[:3], whole[3:], whole, whole])
    check(fr.read_tokens(tmp_path, separator=9), [whole[1:3], whole[4:]] * 4)
    check(fr.read_tokens(save(with_llmc_header(tokens.astype("u4"))), dtype="uint32"), [whole])


@pytest.mark.parametrize(
    ("content", "options", "error", "message"),
    [
        (bytes(8), {}, fr.UsageError, "nothing tells the type.*dtype='uint16'"),
        (bytes(8), {"on_error": "skip"}, fr.UsageError, "nothing tells the type"),
        (bytes(6), {"dtype": "uint32"}, fr.DataError, "6 bytes are no multiple of the 4 of uint32"),
        (bytes(8), {"dtype": "u2", "separator": 2**16}, fr.UsageError, "no token of uint16 can be"),
        (np.zeros(3, "u2"), {"dtype": "int32"}, fr.UsageError, "are uint16, not int32"),
        (np.zeros(3, "f4"), {}, fr.DataError, "little-endian integers"),
        (np.zeros(3, ">u2"), {}, fr.DataError, "little-endian integers"),
        (np.zeros((2, 2, 2), "u2"), {}, fr.DataError, "one axis, or two"),
        (with_llmc_header(np.ones(5, "u2"))[:-2], {}, fr.DataError, "states 5 tokens of uint16"),
        (with_llmc_header(np.ones(5, "u2"), 20240522), {}, fr.DataError, "questions"),
        (b"\x1f\x8b\x08\0\0\0", {"dtype": "u2"}, fr.DataError, "compressed"),
        (b"PAR1\x15\x04", {"dtype": "u2"}, fr.DataError, "Use read_parquet"),
        (b"ARROW1\0\0", {"dtype": "u2"}, fr.DataError, "Use read_arrow"),
        (b"version https://git-lfs.", {"dtype": "u2"}, fr.DataError, "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_surely_tokens_is_refused(tmp_path, content, options, error, message):
    with open(tmp_path / "data", "wb") as file:
        file.write(content) if isinstance(content, bytes) else np.save(file, content)
    with pytest.raises(error, match=rf"data\b.*{message}"):
        rows_of(fr.read_tokens(tmp_path / "data", **options))


def test_files_of_other_names_take_a_glob(tmp_path, save):
    save(bytes([1, 2]), "a.ds")
    with pytest.raises(fr.UsageError, match="choose them with a glob"):
        fr.read_tokens(tmp_path, dtype="u1").count()
    assert rows_of(fr.read_tokens(f"{tmp_path}/*.ds", dtype="u1")) == [[1, 2]]


@pytest.mark.parametrize("dtype", ["float32", ">u2", "tokens", pa.string()])
def test_a_dtype_is_of_integers(dtype):
    with pytest.raises(fr.UsageError, match="dtype must be"):
        fr.read_tokens("a.bin", dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "value"), [("u4", 2**31), ("i8", -(2**31) - 1), ("u8", 2**40), ("f4", 0.5)]
)
def test_a_token_that_does_not_fit_is_an_error_or_costs_its_document(tmp_path, dtype, value):
    prefix = write_megatron(tmp_path / "a", [[[1]], [[2] * 40 + [value] + [2] * 40], [[3]]], dtype)
    for ds in (fr.read_tokens(prefix), fr.read_tokens(prefix).shuffle(window="all")):
        with pytest.raises(fr.DataError, match=rf"a\.bin: token 41 is {value}.* not fit int32"):
            rows_of(ds)
    skipping = fr.read_tokens(prefix, on_error="skip", include_row_ids=True)
    for ds in (skipping, skipping.shuffle(window="all")):
        with pytest.warns(UserWarning, match="skipped"):
            table = ds.to_arrow().sort_by("row_id")
        assert table.to_pydict() == {"input_ids": [[1], [3]], "row_id": [0, 2]}


def test_a_separator_that_never_comes_meets_the_limit(save):
    path = save(bytes([1, 0]) + bytes([2]) * 100_000 + bytes([0, 3]))
    ds = fr.read_tokens(path, dtype="u1", separator=0)
    for each in (ds, ds.shuffle(window="all")):
        with pytest.raises(fr.DataError, match=r"at token 2 .*max_record_bytes.*Is separator="):
            rows_of(each.with_options(max_record_bytes=1000))
    ds = fr.read_tokens(path, dtype="u1", separator=0, on_error="skip")
    with pytest.warns(UserWarning, match="skipped"):
        assert rows_of(ds.with_options(max_record_bytes=1000)) == [[1], [3]]


def test_a_file_that_is_cut_short_under_a_permutation_is_an_error(tmp_path):
    np.ones(2**23, "u2").tofile(tmp_path / "a.bin")
    ds = fr.read_tokens(tmp_path, dtype="u2").shuffle(window="all").with_options(threads=1)
    loader = ds.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0)
    assert len(next(iter(loader))) == 1
    os.truncate(tmp_path / "a.bin", 4096)
    with pytest.raises(fr.StorageError, match=r"a\.bin"):
        list(loader)


def test_the_command_knows_them(tmp_path, capsys):
    write_megatron(tmp_path / "a", [[[65, 44, 66, 10] * 9]], "u1")
    for path in (tmp_path / "a", tmp_path / "a.idx", tmp_path):
        assert main(["head", str(path), "--json"]) == 0
        assert "input_ids" in capsys.readouterr().out
    os.remove(tmp_path / "a.idx")
    np.arange(900, dtype="u2").tofile(tmp_path / "a.bin")
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 9}))
    assert main(["head", str(tmp_path)]) != 0
    assert "--option dtype=uint16" in capsys.readouterr().err
    assert main(["head", str(tmp_path), "--option", "dtype=uint16"]) == 0
