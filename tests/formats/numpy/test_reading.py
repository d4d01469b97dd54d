import contextlib
import gzip
import io
import pickle
import random
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import feedrail as fr

DTYPES = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u8", ">i8", "<f2", ">f2", "<f4", ">f4", ">f8"]
DTYPES += ["<M8[ns]", ">M8[s]", ">m8[ms]", "<U5", ">U3", "S4"]


def gather(dataset, batch_size=None):
    batches = list(dataset.iter_batches(batch_size=batch_size))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def values(shape, dtype="f4"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def as_npy(array, **options):
    content = io.BytesIO()
    np.lib.format.write_array(content, array, **options)
    return content.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.npy").write_bytes(content)
        return fr.read_numpy(tmp_path / "a.npy", **options)

    return read


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(7,), (7, 3), (5, 2, 3, 4), (1, 1), (4, 0)])
def test_arrays_read_as_numpy_wrote_them(tmp_path, save, order, shape):
    arrays = {dtype: np.asarray(values(shape, dtype), order=order) for dtype in DTYPES}
    save(tmp_path / "a.npz", **arrays)
    found = gather(fr.read_numpy(tmp_path, override_num_blocks=3), 2)
    assert list(found) == DTYPES
    for dtype, array in arrays.items():
        np.testing.assert_array_equal(found[dtype], array, dtype)
        assert found[dtype].dtype == (object if array.dtype.kind in "US" else dtype.strip("<>"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_a_npy_file_is_the_column_data(read, version):
    ds = read(as_npy(values((6, 2, 3)), version=version))
    assert ds.schema() == pa.schema({"data": pa.fixed_shape_tensor(pa.float32(), (2, 3))})
    np.testing.assert_array_equal(gather(ds)["data"], values((6, 2, 3)))


def test_python_2s_header_and_complex_numbers_are_read(read):
    header = "{'descr': '>c8', 'fortran_order': False, 'shape': (2L,), }\n"
    ds = read(with_header(header, np.array([1 + 2j, 3j], ">c8").tobytes()))
    assert gather(ds)["data"].tolist() == [[1, 2], [0, 3]]


@pytest.mark.parametrize("shape", [(400_000, 3), (9, 500, 300)])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_fortran_order_is_read_across_blocks_at_any_memory_limit(tmp_path, save, shape):
    array = np.asfortranarray((np.arange(np.prod(shape)) % 251).reshape(shape), ">f4")
    save(tmp_path / "a.npz", x=array)
    for limit in ("1MiB", "1GiB"):
        ds = fr.read_numpy(tmp_path).with_options(memory_limit=limit)
        assert len(list(ds.iter_batches(batch_size=None))) == 2
        assert np.array_equal(gather(ds)["x"], array)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("shape", [(5,), (5, 2)])
def test_each_field_of_a_structured_array_is_a_column(read, tmp_path, align, shape):
    fields = [("it's", "u1"), (("title", "größe"), ">f8"), ("box", "<i2", (2, 3)), ("tag", "U2")]
    array = np.zeros(shape, np.dtype(fields, align=align), order="F")
    for name in array.dtype.names:
        array[name] = values(array[name].shape, array[name].dtype)
    found = gather(read(as_npy(array), override_num_blocks=2))
    assert tuple(found) == array.dtype.names
    for name, column in found.items():
        np.testing.assert_array_equal(column, array[name])
    np.savez(tmp_path / "b.npz", rows=array)
    assert fr.read_numpy(tmp_path / "b.npz").columns()[2] == "rows.box"


def test_arrays_of_other_lengths_have_to_be_chosen(tmp_path):
    np.savez(tmp_path / "a.npz", x=values((4, 2)), y=values(4), z=values(3), notes=np.array({}))
    with pytest.raises(fr.SchemaError, match=r"'x' \(4, 2\), 'z' \(3,\).*arrays="):
        fr.read_numpy(tmp_path, arrays=["x", "z"]).schema()
    with pytest.raises(fr.SchemaError, match=r"no array 'w'.*\['x', 'y', 'z', 'notes'\]"):
        fr.read_numpy(tmp_path, arrays="w").schema()
    assert fr.read_numpy(tmp_path, arrays=["y", "x"]).columns() == ["y", "x"]


def test_files_widen_to_one_type_but_must_agree_in_shape(tmp_path):
    np.save(tmp_path / "0.npy", np.array([]))
    np.save(tmp_path / "a.npy", np.array([[1, 2]], "i1"))
    np.save(tmp_path / "b.npy", np.array([[3, 2**40]], ">i8"))
    (tmp_path / "notes.txt").write_text("passed over")
    assert gather(fr.read_numpy(tmp_path))["data"].tolist() == [[1, 2], [3, 2**40]]
    np.save(tmp_path / "c.npy", values((1, 3)))
    with pytest.raises(fr.SchemaError, match=r"a\.npy.*c\.npy"):
        fr.read_numpy(tmp_path).schema()


def test_zip64_and_comments_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"PK\5\6" + b"?" * 60_000
        archive.writestr("README", "not an array, and long enough")
        archive.writestr("x.npy", as_npy(values(50)))
    assert b"PK\6\6" in (tmp_path / "a.npz").read_bytes()
    np.testing.assert_array_equal(gather(fr.read_numpy(tmp_path))["x"], values(50))


def test_a_deflated_arrays_checksum_is_verified(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        archive.writestr("x.npy", as_npy(values(5000)))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[9000] ^= 1
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(fr.DataError, match=r"a\.npz.*damaged"):
        fr.read_numpy(tmp_path).take_all()


def test_nothing_is_unpickled(read, tmp_path):
    class Marks:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    structured = np.array([(1, Marks())], [("a", "i4"), ("b", object)])
    for content in (as_npy(np.array([Marks()])), as_npy(structured), pickle.dumps(Marks())):
        with pytest.raises(fr.DataError, match="never loaded"):
            read(content).take_all()
    with pytest.raises(TypeError, match="unpickled"):
        read(b"", allow_pickle=True)
    assert not (tmp_path / "ran").exists()


def stating(shape, descr="'<f4'"):
    return with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"1,2,3\n", "neither a .npy nor a .npz"),
        (gzip.compress(as_npy(values(3))), "Decompress it"),
        (as_npy(values(3))[:-1], "cut short"),
        (as_npy(values(3))[:40], "ends inside its header"),
        (as_npy(values(3)) * 2, "several arrays"),
        (as_npy(np.array(1)), "single value"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "header has 4294967307 bytes"),
        (stating((2**40,)), "cut short"),
        (stating((2**40, 2**40, 0)), "impossible size"),
        (stating((2**50, 0)), "rows with no values"),
        (stating((-1,)), "malformed"),
        (stating((0,), "'<f16'"), "not supported"),
        (stating((0,), "[('a', [('b', '<f4')])]"), "within structured"),
        (b"PK\3\4" + bytes(99), "zip directory is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(fr.DataError, match=rf"a\.npy: .*{message}"):
        read(content).take_all()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_damage_is_a_data_error_or_gives_valid_columns(read, save):
    content, rng = io.BytesIO(), random.Random(0)
    save(content, x=values((4, 3)).T, y=values(3, "U2"))
    errors = 0
    for _ in range(200):
        damaged = bytearray(content.getvalue())
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 255, rng.randrange(256)])
        errors += 1
        with contextlib.suppress(fr.DataError):
            read(damaged).to_arrow().validate(full=True)
            errors -= 1
    assert errors > 50
