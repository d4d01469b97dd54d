"""read_arrow: IPC files and streams, against pyarrow."""

import datetime
import decimal
import io
import shutil
import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import feedrail as fr
from feedrail._cli import main
from support import run_script, settle

FORMS = {"file": pa.ipc.new_file, "stream": pa.ipc.new_stream}


def ipc(table, form="file", rows=None, **options):
    out = io.BytesIO()
    with FORMS[form](out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return out.getvalue()


def of_every_type(rows):
    random = np.random.default_rng(0)

    def column(values, kind=None):
        """Views then point all over their buffers."""
        return pa.array([*values, None], kind).take(random.integers(0, len(values) + 1, rows))

    words = ["", "é", "longer than a view holds " * 3, "twelve bytes"]
    lists = [[], [1, None, 3], [4] * 9]
    views = pa.array([f"{n} {words[n % 4]}" if n % 7 else None for n in range(rows)], "string_view")
    _, inline, *data = views.buffers()
    scattered = np.frombuffer(inline, "V16")[random.permutation(rows)].tobytes()
    return pa.table(
        {
            "id": np.arange(rows),
            "null": pa.nulls(rows),
            "bool": column([True, False]),
            "half": random.random(rows).astype("f2"),
            "decimal": column([decimal.Decimal("1.25")]),
            "time": column([datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)]),
            "fixed": column([b"abc"], pa.binary(3)),
            "text": column(words),
            "large": column(words, pa.large_binary()),
            "view": views,
            "scattered": pa.Array.from_buffers(
                pa.string_view(), rows, [None, pa.py_buffer(scattered), *data]
            ),
            "category": column(words).dictionary_encode(),
            "list": column(lists),
            "lists": column(
                [[], [[True], None], [[False] * 11]], pa.large_list(pa.list_(pa.bool_()))
            ),
            "pairs": column([["a", None]], pa.list_(pa.string(), 2)),
            "map": column([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
            "struct": pa.StructArray.from_arrays(
                [column(lists), column(words).dictionary_encode()], ["a", "b"]
            ),
            "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(random.random((rows, 2, 3))),
        }
    )


def same(found, expected):
    found.validate(full=True)
    return found.schema == expected.schema and found.equals(expected)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize(("form", "rows"), [("file", None), ("stream", 97)])
def test_every_type_reads_as_pyarrow_reads_it_however_it_is_cut(save, form, rows, compression):
    table = of_every_type(1500)
    path = save(ipc(table, form, rows, compression=compression))
    for splits in (None, 1, 7):
        assert same(fr.read_arrow(path, override_num_blocks=splits).to_arrow(), table)
    columns = ["struct", "id", "scattered"]
    assert same(fr.read_arrow(path, columns=columns).to_arrow(), table.select(columns))
    shuffled = fr.read_arrow(path).shuffle(window=256).to_arrow()
    rows = shuffled.select(["id", "view", "lists"]).to_pylist()
    assert sorted(rows, key=lambda row: row["id"]) == table.select(rows[0]).to_pylist() != rows


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_large_batch_comes_in_blocks_and_resumes_inside(save, compression):
    table = of_every_type(40_001)
    ds = fr.read_arrow(save(ipc(table, compression=compression)), override_num_blocks=1)
    blocks = list(ds.iter_batches(batch_size=None, batch_format="pyarrow"))
    assert len(blocks) > 1 and same(pa.concat_tables(blocks), table)
    with ds.iter_batches(batch_size=30_003, batch_format="pyarrow") as loader:
        next(iter(loader))
        state = loader.state_dict()
    loader = ds.iter_batches(batch_size=30_003, batch_format="pyarrow")
    loader.load_state_dict(state)
    assert same(pa.concat_tables(loader), table.slice(30_003))


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_long_rows_among_short_ones_end_their_blocks_early(save, compression):
    table = pa.table({"text": ["a"] * 50_000 + [str(n % 10) * 2**19 for n in range(64)]})
    ds = fr.read_arrow(save(ipc(table, compression=compression)))
    loader = ds.iter_batches(batch_size=None, batch_format="pyarrow")
    blocks = list(loader)
    assert pa.concat_tables(blocks) == table and max(each.nbytes for each in blocks) < 13 << 20
    assert ds.take_rows([50_033]) == table[50_033:50_034].to_pylist()


def test_types_that_cannot_be_sliced_are_read_whole(save):
    kinds = pa.array([0, 1] * 5, pa.int8())
    table = pa.table(
        {
            "union": pa.UnionArray.from_sparse(
                kinds, [pa.array(range(10)), pa.array("abcdefghij")]
            ),
            "runs": pc.run_end_encode(pa.array([1] * 4 + [2] * 6)),
            "views": pa.array([[n] for n in range(10)], pa.list_view(pa.int8())),
        }
    )
    ds = fr.read_arrow(save(ipc(table, compression="lz4")), override_num_blocks=3)
    assert ds.to_arrow().to_pylist() == table.to_pylist()


@pytest.mark.parametrize("form", FORMS)
def test_the_forms_of_older_writers(save, form):
    table = pa.table({"text": ["a", None, "c"]})
    old = ipc(table, form, use_legacy_format=True, metadata_version=pa.ipc.MetadataVersion.V4)
    assert fr.read_arrow(save(old), override_num_blocks=2).to_arrow() == table


def test_a_stream_needs_no_end_and_may_have_no_rows(save):
    table = pa.table({"n": [1, 2]})
    assert fr.read_arrow(save(ipc(table, "stream")[:-8])).to_arrow() == table
    for form in FORMS:
        assert fr.read_arrow(save(ipc(table[:0], form))).to_arrow() == table[:0]


@pytest.mark.parametrize("deltas", [False, True])
def test_each_batch_has_the_dictionaries_that_hold_for_it(save, deltas):
    def batch(first, second):
        arrays = [pa.DictionaryArray.from_arrays([len(v) - 1, 0], list(v)) for v in (first, second)]
        return pa.record_batch(arrays, ["a", "b"])

    steps = [("ab", "x"), ("abc", "x"), ("abcd", "y"), ("e", "yz"), ("ef", "yz")]
    table = pa.Table.from_batches([batch(*step) for step in steps])
    path = save(ipc(table, "stream", emit_dictionary_deltas=deltas))
    for splits in (None, 10):
        assert fr.read_arrow(path, override_num_blocks=splits).take_all() == table.to_pylist()


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize(
    ("sound", "damaged", "message"),
    [(b"first", b"f\xffrst", "its dictionaries"), (b"\1\0\1\1\0", b"\1\0\2\1\0", "column 'x'")],
    ids=["values", "indices"],
)
def test_nested_dictionaries_are_validated(save, sound, damaged, message, splits):
    words = pa.DictionaryArray.from_arrays(np.int8([1, 0, 1, 1, 0]), ["first", "second"])
    lists = pa.ListArray.from_arrays([0, 1, 5], pa.StructArray.from_arrays([words], ["a"]))
    path = save(ipc(pa.table({"x": lists}), "stream").replace(sound, damaged))
    with pytest.raises(fr.DataError, match=message):
        fr.read_arrow(path, override_num_blocks=splits).take_all()


def test_schemas_are_merged_and_partition_folders_are_columns(save, tmp_path):
    save(ipc(pa.table({"n": pa.array([1], pa.int8()), "a": ["x"]})), "day=1/a.feather")
    save(ipc(pa.table({"b": [[0.5]], "n": [2**40]}), "stream"), "day=2/b.arrows")
    save("About the data", "README.md")
    assert fr.read_arrow(tmp_path).to_arrow().to_pydict() == {
        "n": [1, 2**40],
        "a": ["x", None],
        "b": [None, [0.5]],
        "day": [1, 2],
    }
    save(ipc(pa.table({"n": ["3"], "a": ["y"]})), "day=3/c.arrow")
    with pytest.raises(
        fr.SchemaError, match=r"'n' is int64 in .*b\.arrows but string in .*c\.arrow"
    ):
        fr.read_arrow(tmp_path).schema()
    assert fr.read_arrow(tmp_path, columns=["a"]).to_arrow()["a"].to_pylist() == ["x", None, "y"]
    cast = fr.read_arrow(tmp_path, schema=pa.schema({"n": pa.float64()}))
    assert cast.to_arrow()["n"].to_pylist() == [1, 2**40, 3]
    with pytest.raises(fr.SchemaError, match="no column 'z'"):
        fr.read_arrow(tmp_path, columns=["z"]).schema()


WORDS = pa.table({"text": ["first", "second", "third", "fourth"]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no Arrow IPC file"),
        (b"a,b\n1,2\n", "no Arrow IPC file"),
        (b"FEA1" + bytes(20), "Feather 1"),
        (pa.compress(ipc(WORDS), "zstd", asbytes=True), "compressed as a whole"),
        (ipc(WORDS)[:-1], "no footer"),
        (ipc(WORDS, "stream")[:-20], "cut short"),
        (ipc(WORDS, "stream") * 2, "more follows the end of the stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_whole_file_is_refused(save, content, message):
    with pytest.raises(fr.DataError, match=f"data: .*{message}"):
        fr.read_arrow(save(content)).count()


@pytest.mark.parametrize("splits", [1, 4])
@pytest.mark.parametrize(
    ("sound", "damaged"),
    [(b"first", b"f\xffrst"), (struct.pack("<2i", 5, 11), struct.pack("<2i", 5, 2**30))],
    ids=["text", "offsets"],
)
def test_invalid_values_are_an_error_or_cost_their_batch(save, sound, damaged, splits):
    path = save(ipc(WORDS, "stream", 2).replace(sound, damaged, 1))
    with pytest.raises(fr.DataError, match="data, in the record batch of rows 0 to 1"):
        fr.read_arrow(path, override_num_blocks=splits).take_all()
    with pytest.warns(UserWarning, match="skipped"):
        rows = fr.read_arrow(path, on_error="skip", override_num_blocks=splits).take_all()
    assert len(rows) < 4 and rows[-2:] == WORDS[2:].to_pylist()


def test_limits_hold(save):
    table = pa.table({"a": [[[bytes(10**6)]]], "b": [1]})
    ds = fr.read_arrow(save(ipc(table, compression="zstd")))
    limits = {
        "max_chunk_bytes": 10**5,
        "max_metadata_bytes": 50,
        "max_columns": 1,
        "max_nesting": 2,
    }
    for name, most in limits.items():
        with pytest.raises(fr.DataError, match=name):
            ds.with_options(**{name: most}).take_all()


def read_within_16_mib(save, content, window=None):
    """Returns the rows, and the MiB by which the process grew."""
    source = """
        import sys, feedrail as fr

        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024

        fr.read_arrow(sys.argv[1]).take(1)
        before = peak()
        ds = fr.read_arrow(sys.argv[2]).with_options(memory_limit="16MiB")
        ds = ds.shuffle(window=int(sys.argv[3])) if sys.argv[3:] else ds
        size = 8 if sys.argv[3:] else None
        rows = sum(map(len, ds.iter_batches(batch_format="pyarrow", batch_size=size)))
        print(rows, peak() - before)
    """
    huge = save(content, "huge")
    printed = run_script(source, save(ipc(WORDS)), huge, *([str(window)] if window else []))
    huge.unlink()
    return map(int, printed.split())


def test_memory_stays_near_the_limit_in_one_plain_batch_much_larger(save):
    table = pa.table({"text": ["x" * 2**16] * 1536})
    rows, grown_mib = read_within_16_mib(save, ipc(table, "stream"), window=64)
    assert rows == 1536 and grown_mib < 16 + 40


def test_memory_stays_near_the_limit_with_a_decompressor_for_each_of_many_columns(save):
    table = pa.table(dict.fromkeys(map(str, range(200)), pa.array(np.arange(34_000) % 7)))
    rows, grown_mib = read_within_16_mib(save, ipc(table, compression="zstd"))
    assert rows == 34_000 and grown_mib < 16 + 40


def test_a_bucket_is_asked_only_for_the_columns_and_an_index_spares_the_walk(
    save, tmp_path, bucket, cache_home
):
    table = pa.table({"id": range(6000), "text": ["x" * 1000] * 6000})
    save(ipc(table, "stream", 500), "data/a.arrow")
    settle()
    url = bucket.upload(tmp_path / "data")
    requests = []
    bucket.proxy.fault = lambda request: requests.append(request.method)

    def gets():
        requests.clear()
        assert fr.read_arrow(url, storage_options=bucket.options).count() == 6000
        return requests.count("GET")

    assert gets() >= gets() + 10
    ds = fr.read_arrow(url, columns=["id"], storage_options=bucket.options)
    assert ds.to_arrow() == table.select(["id"])
    assert ds.stats().to_dict()["io"]["bytes"] < table.nbytes / 20
    assert main(["index", str(tmp_path / "data")]) == 0
    shutil.rmtree(cache_home)
    assert fr.read_arrow(tmp_path / "data").to_arrow() == table and not cache_home.exists()


@pytest.mark.parametrize("form", FORMS)
def test_the_command_tells_it_by_content(save, form, capsys):
    assert main(["head", str(save(ipc(WORDS, form))), "--json"]) == 0
    assert "fourth" in capsys.readouterr().out
