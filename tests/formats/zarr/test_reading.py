import json
import pickle
import sys
import warnings

import numcodecs
import numpy as np
import pyarrow as pa
import pytest
import xarray
import zarr

import feedrail as fr
from formats.zarr.reference import assert_same, gather, numbers, read, write

VERSIONS = pytest.mark.parametrize("version", [2, 3])


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_columns_are_named_after_paths_or_keys_and_carry_attributes(tmp_path):
    write(tmp_path, numbers(6, 2, 3), "snapshots/u", attributes={"units": "m/s", "range": [0, 1]})
    write(tmp_path, numbers(6, dtype="int16"), "time")

    schema = fr.read_zarr(tmp_path, ["snapshots/u", "/time"]).schema()
    assert schema.names == ["u", "time"]
    assert schema.types == [pa.fixed_shape_tensor(pa.float32(), [2, 3]), pa.int16()]
    assert schema.field("u").metadata[b"units"] == b"m/s"
    assert json.loads(schema.field("u").metadata[b"range"]) == [0, 1]
    assert fr.read_zarr(tmp_path, {"x": "snapshots/u"}).columns() == ["x"]
    assert fr.read_zarr(tmp_path / "time").columns() == ["data"]


@pytest.mark.parametrize("index", [np.s_[:, 1:3], np.s_[37:2:-3, 0], np.s_[5:]], ids=str)
def test_arrays_with_different_chunks_stay_aligned_under_a_shuffle(tmp_path, index):
    u, v, label = numbers(41, 4, 5), -numbers(41, 3), np.arange(41)
    write(tmp_path, u, "u", chunks=(4, 2, 5))
    write(tmp_path, v, "v", chunks=(3, 2), shards=(9, 2))
    write(tmp_path, label, "label", chunks=(25,))

    found = gather(fr.read_zarr(tmp_path, ["label", "u", "v"], select=index).shuffle(), 7)
    rows = found["label"]
    assert sorted(rows) == sorted(label[np.index_exp[index][0]]) != list(rows)
    rest = np.index_exp[:] + np.index_exp[index][1:]
    assert_same(found["u"], u[rows][rest])
    assert_same(found["v"], v[rows][rest])


def test_a_selection_for_each_column_pairs_a_step_with_the_next(tmp_path):
    u = numbers(20, 3)
    write(tmp_path, u, "u", chunks=(6, 2))
    select = {"now": np.s_[:-1], "next": np.s_[1:, 0]}
    found = gather(fr.read_zarr(tmp_path, {"now": "u", "next": "u"}, select=select))
    assert_same(found["now"], u[:-1])
    assert_same(found["next"], u[1:, 0])


def test_a_chunk_window_shuffles_the_chunks_and_the_rows_within_each(tmp_path):
    write(tmp_path, np.arange(1, 201), chunks=(10,), shards=(50,))
    loader = fr.read_zarr(tmp_path).shuffle(window="chunk").iter_batches(batch_size=10)
    first, second = (np.stack([batch["data"] for batch in loader]) - 1 for _ in range(2))

    assert sorted(first.flat) == list(range(200))
    assert (first // 10 == first[:, :1] // 10).all()
    assert list(first[:, 0] // 10) != list(second[:, 0] // 10)
    assert (np.diff(first) < 0).any()


@pytest.mark.parametrize("blocks", [None, 3])
def test_resuming_gives_the_batches_of_an_uninterrupted_run(tmp_path, blocks):
    write(tmp_path, numbers(50, 3), chunks=(6, 2))
    dataset = fr.read_zarr(tmp_path, override_num_blocks=blocks).shuffle(window="chunk")
    loader = dataset.iter_batches(batch_size=4, epoch=0)
    batches = iter(loader)
    for _ in range(5):
        next(batches)
    resumed = pickle.loads(pickle.dumps(dataset)).iter_batches(batch_size=4, epoch=0)
    resumed.load_state_dict(loader.state_dict())
    assert [b["data"].tolist() for b in resumed] == [b["data"].tolist() for b in batches]


def test_chunks_outside_the_selection_the_rank_or_the_columns_are_never_read(tmp_path):
    u = numbers(12, 4)
    write(tmp_path, u, "u", chunks=(3, 2))
    write(tmp_path, u, "unused", chunks=(3, 2))
    for chunk in [*tmp_path.glob("u/c/*/1"), *tmp_path.glob("u/c/[01]/0")]:
        chunk.write_bytes(b"damaged")
    for chunk in tmp_path.glob("unused/c/*/*"):
        chunk.write_bytes(b"damaged")

    dataset = fr.read_zarr(tmp_path, ["u", "unused"], select=np.s_[:, :2])
    assert dataset.count() == 12
    assert_same(gather(dataset.select_columns(["u"]).shard(1, 2))["u"], u[6:, :2])


@pytest.mark.parametrize("shards", [None, (4, 4)])
def test_absent_chunks_are_filled_and_counted_or_raise(tmp_path, shards):
    values = numbers(8, 4)
    values[2:] = values[:, 2:] = 9
    write(tmp_path, values, chunks=(2, 2), shards=shards, fill_value=9)

    dataset = fr.read_zarr(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(gather(dataset)["data"], values)
    assert dataset.stats().to_dict()["io"]["missing_chunks"] == 7
    with pytest.raises(fr.DataError, match=r"c/0/[01]: .*absent.*missing_chunks='fill'"):
        read(tmp_path, missing_chunks="raise")


def test_an_array_without_any_chunk_warns(tmp_path):
    write(tmp_path, np.zeros((6, 2)), "hollow", chunks=(2, 2))
    write(tmp_path, numbers(6), "full")
    with pytest.warns(UserWarning, match="hollow: no chunk was found") as caught:
        gather(fr.read_zarr(tmp_path, ["hollow", "full"]))
    assert len(caught) == 1


def test_a_chunk_that_cannot_be_read_is_not_filled(tmp_path):
    write(tmp_path, numbers(4), chunks=(2,))
    (tmp_path / "c/1").unlink()
    (tmp_path / "c/1").mkdir()
    with pytest.raises(fr.StorageError, match="c/1"):
        read(tmp_path)


@VERSIONS
@pytest.mark.filterwarnings("ignore:Consolidated")
def test_consolidated_metadata_gives_the_same_and_is_not_trusted_unasked(tmp_path, version):
    values = numbers(6, 2)
    array = write(tmp_path, values, "g/u", chunks=(3, 2), zarr_format=version, attributes={"a": 1})
    with pytest.raises(FileNotFoundError, match="no consolidated metadata"):
        read(tmp_path, "g/u", consolidated=True)
    zarr.consolidate_metadata(tmp_path)
    for consolidated in (None, True, False):
        dataset = fr.read_zarr(tmp_path, "g/u", consolidated=consolidated)
        assert_same(gather(dataset)["u"], values)
        assert dataset.schema().field("u").metadata[b"a"] == b"1"

    array.append(values)
    assert len(read(tmp_path, "g/u")) == 12
    (tmp_path / "g/u" / {2: ".zarray", 3: "zarr.json"}[version]).unlink()
    assert_same(read(tmp_path, "g/u"), values)


@VERSIONS
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.5, "add_offset": -3.0, "_FillValue": 4},
        {"dtype": "uint8", "scale_factor": 0.1, "_FillValue": 255},
        {"dtype": "int16", "_FillValue": -1},
        {"dtype": "int32", "missing_value": -1},
        {"dtype": "float32", "_FillValue": 1e20},
        {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.1, "_FillValue": -1},
    ],
)
def test_cf_decoding_agrees_with_xarray_and_happens_only_on_request(tmp_path, version, encoding):
    # With the first encoding 4.0 is data, although the stored 4 means "missing".
    field = xarray.Dataset({"t": (["x", "y"], [[4.0, np.nan], [0.0, 7.0], [np.nan, 20.0]])})
    field.to_zarr(tmp_path, zarr_format=version, consolidated=False, encoding={"t": encoding})

    expected = xarray.open_zarr(tmp_path, consolidated=False, chunks=None)["t"].values
    assert np.isnan(expected).sum() == 2
    assert_same(read(tmp_path, "t", decode_cf=True), expected)
    assert_same(read(tmp_path, "t"), zarr.open_array(tmp_path / "t")[...])


def test_times_that_are_not_a_time_are_null(tmp_path):
    write(tmp_path, np.array(["2020-02", "NaT", "1600-03"], "M8[M]"))
    column = fr.read_zarr(tmp_path).to_arrow()["data"]
    assert [t and t.isoformat()[:10] for t in column.to_pylist()] == [
        "2020-02-01",
        None,
        "1600-03-01",
    ]


def test_harmless_settings_and_python_json_are_accepted(tmp_path):
    write(tmp_path, numbers(5), zarr_format=2, compressors=numcodecs.Zstd())
    edit(tmp_path / ".zarray", compressor={"id": "zstd", "level": 99, "novel": True}, extra=1)
    (tmp_path / ".zattrs").write_text('{"low": -Infinity, "note": "NaN \\" NaN", "gap": NaN}')
    assert_same(read(tmp_path), numbers(5))
    assert fr.read_zarr(tmp_path).schema()[0].metadata[b"note"] == b'NaN " NaN'


PLAIN = {"name": "bytes", "configuration": {"endian": "little"}}
HUGE = {"name": "regular", "configuration": {"chunk_shape": [2**40, 2**40]}}


@pytest.mark.parametrize(
    ("version", "changes", "message"),
    [
        (2, {"compressor": {"id": "squeeze"}}, "squeeze"),
        (2, {"filters": [{"id": "sieve"}]}, "sieve"),
        (2, {"filters": [{"id": "pickle"}]}, "pickle"),
        (2, {"dtype": [["a", "<i4"]]}, "data type"),
        (2, {"chunks": [0, 2]}, "chunks"),
        (2, {"chunks": [2]}, "axes"),
        (2, {"dtype": "|u1", "fill_value": 256}, "fill value 256"),
        (3, {"codecs": [PLAIN, {"name": "squeeze"}]}, "squeeze"),
        (3, {"codecs": [PLAIN, {"name": "numcodecs.sieve"}]}, "sieve"),
        (3, {"codecs": []}, "no codec"),
        (3, {"codecs": [{"name": "transpose", "configuration": {"order": [0, 0]}}]}, "permutation"),
        (3, {"data_type": "posit32"}, "posit32"),
        (3, {"chunk_grid": {"name": "rectilinear"}}, "rectilinear"),
        (3, {"chunk_grid": HUGE}, "too large"),
        (3, {"storage_transformers": [{"name": "manifest"}]}, "manifest"),
        (3, {"offset": {"must_understand": True}}, "offset"),
        (3, {"shape": [-1, 2]}, "shape"),
        (3, {"zarr_format": 4}, "Versions 2 and 3"),
    ],
)
def test_unknown_or_impossible_metadata_fails_at_open_by_name(tmp_path, version, changes, message):
    write(tmp_path, numbers(4, 2), "u", zarr_format=version)
    edit(tmp_path / "u" / {2: ".zarray", 3: "zarr.json"}[version], **changes)
    with pytest.raises(fr.DataError, match=f"/u: .*{message}"):
        fr.read_zarr(tmp_path, "u").schema()


def test_a_rare_codec_without_numcodecs_says_what_to_install(tmp_path, monkeypatch):
    write(tmp_path, numbers(4), zarr_format=2, compressors=numcodecs.LZMA())
    assert_same(read(tmp_path), numbers(4))
    monkeypatch.setitem(sys.modules, "numcodecs", None)
    with pytest.raises(fr.DataError, match="lzma.*pip install numcodecs"):
        read(tmp_path)


@pytest.mark.parametrize("name", [None, "Blosc", "Zstd", "GZip", "Zlib", "LZ4", "BZ2", "LZMA"])
def test_a_chunk_cut_anywhere_or_too_large_is_an_error_with_its_key(tmp_path, name):
    codec = name and getattr(numcodecs, name)()
    values = numbers(6, 40)
    write(tmp_path, values, chunks=(2, 40), zarr_format=2, compressors=codec)
    whole = (tmp_path / "1.0").read_bytes()
    bomb = codec.encode(bytes(1 << 20)) if codec else bytes(1 << 20)
    for content in [b"", whole[:3], whole[: len(whole) // 2], whole[:-1], bomb]:
        (tmp_path / "1.0").write_bytes(content)
        with pytest.raises(fr.DataError, match=r"/1\.0: "):
            read(tmp_path)

    dataset = fr.read_zarr(tmp_path, on_error="skip")
    with pytest.warns(UserWarning, match=r"1\.0"):
        assert_same(gather(dataset)["data"], values[[0, 1, 4, 5]])
    assert dataset.stats().to_dict()["operators"][0]["skipped"] == 1


def test_a_damaged_shard_index_is_an_error(tmp_path):
    write(tmp_path, numbers(4, 4), chunks=(2, 2), shards=(4, 4))
    shard = tmp_path / "c/0/0"
    whole = shard.read_bytes()
    for content, message in [
        (whole[:-9] + b"\xff" + whole[-8:], "checksum"),
        (whole[:20], "too short"),
        (whole[-68:], "index is damaged|inner chunk"),
    ]:
        shard.write_bytes(content)
        with pytest.raises(fr.DataError, match=f"c/0/0: .*({message})"):
            read(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"arrays": None}, ValueError, "is a Zarr group.*'g/u'"),
        ({"arrays": "g"}, ValueError, "is a Zarr group.*'g/u'"),
        ({"arrays": "g/w"}, FileNotFoundError, "g/w: no Zarr array.*'g/u'"),
        ({"arrays": []}, ValueError, "at least one"),
        ({"arrays": "../u"}, ValueError, "out of the store"),
        ({"arrays": ["g/u", "u"]}, ValueError, "both be the column 'u'"),
        ({"arrays": ["g/u", "short"]}, ValueError, "not aligned.* 4 rows.* 3 "),
        ({"arrays": ["g/u", "flat"], "select": np.s_[..., ::-1]}, ValueError, "not aligned"),
        ({"select": np.s_[:, :, :]}, ValueError, "3 axes, but the array has 2"),
        ({"select": np.s_[:, 2]}, ValueError, "index 2 is out of bounds for axis 1"),
        ({"select": np.s_[0, 0]}, ValueError, "leaves no axis"),
        ({"select": np.s_[::0]}, ValueError, "step of 0"),
        ({"select": np.s_[:, [0, 1]]}, TypeError, "basic index"),
        ({"select": True}, TypeError, "basic index"),
        ({"select": {"w": 0}}, ValueError, "'w'"),
        ({"missing_chunks": "skip"}, ValueError, "'fill', 'raise'"),
    ],
)
def test_bad_arguments_say_what_is_wrong(tmp_path, arguments, error, message):
    write(tmp_path, numbers(4, 2), "g/u")
    write(tmp_path, numbers(3), "short")
    write(tmp_path, numbers(4), "flat")
    with pytest.raises(error, match=message):
        fr.read_zarr(tmp_path, **{"arrays": "g/u"} | arguments).schema()
