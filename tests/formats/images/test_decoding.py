import io
import os
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import feedrail as fr
from support import run_script

BILINEAR = Image.Resampling.BILINEAR


def noise(height, width, mode="RGB", seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1")
    return Image.fromarray(pixels).convert(mode)


def encoded(image, form="PNG", **options):
    content = io.BytesIO()
    image.save(content, form, **options)
    return content.getvalue()


def opened(content):
    return Image.open(io.BytesIO(content))


def column_of(contents):
    return fr.from_arrow(
        pa.table({"image": pa.array(contents, pa.binary())}), override_num_blocks=1
    )


def decoded(contents, **options):
    return [row["image"] for row in column_of(contents).decode_images(**options).take_all()]


def folder_of(root, names):
    for n, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encoded(Image.new("RGB", (3, 2), (n, 0, 0))))
    return root


def assert_same(found, expected):
    np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "JPEG2000"])
def test_formats_are_told_by_content_and_keep_their_sizes(form):
    contents = [encoded(noise(*size), form) for size in ((9, 14), (20, 5))]
    for found, content in zip(decoded(contents), contents, strict=True):
        assert_same(found, opened(content))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "CMYK", "F"])
def test_images_of_any_mode_are_converted_and_resized_into_one_array(mode):
    stored = [
        noise(9, 7 + n, kind) for n, kind in enumerate(["RGB", "RGBA", "L", "P", "1", "CMYK"])
    ]
    ds = column_of([encoded(image, "TIFF") for image in stored]).decode_images(
        size=(4, 6), mode=mode
    )
    expected = np.stack([image.convert(mode).resize((6, 4), BILINEAR) for image in stored])
    assert_same(ds.take_batch(6)["image"], expected)
    assert tuple(ds.schema().field("image").type.shape) == expected.shape[1:]


RESIZES = """
import io, numpy as np, feedrail as fr
from PIL import Image

rng = np.random.default_rng(0)
images = [Image.new("RGB", (50, 41), "white")]
edges = [(1, 1), (2, 90), (33, 2), (24, 40), (224, 17)]
for height, width in [*edges, *rng.integers(3, 260, (12, 2))]:
    images.append(Image.fromarray(rng.integers(0, 256, (height, width, 3), "u1")))
files = [io.BytesIO() for _ in images]
for image, file in zip(images, files):
    image.save(file, "BMP")
ds = fr.from_items([{"image": file.getvalue()} for file in files])
for size in [(1, 1), (24, 40), (7, 9), (224, 224), (3, 301)]:
    expected = [image.resize(size[::-1], Image.Resampling.BILINEAR) for image in images]
    np.testing.assert_array_equal(ds.decode_images(size=size).take_batch(99)["image"], expected)
"""


@pytest.mark.parametrize("kernels", ["", "portable"])
def test_the_engines_resizing_gives_pillows_very_pixels(kernels):
    run_script(RESIZES, env=os.environ | {"FEEDRAIL_SIMD": kernels})


def test_an_image_that_pillow_holds_in_several_blocks_is_read():
    image = noise(50, 50).resize((2100, 2100), Image.Resampling.NEAREST)
    assert_same(
        decoded([encoded(image, "BMP")], size=(64, 64))[0], image.resize((64, 64), BILINEAR)
    )


@pytest.mark.parametrize(("orientation", "scale"), [(1, 2), (6, 4)])
def test_a_jpeg_is_decoded_at_the_smallest_scale_that_is_large_enough(orientation, scale):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(noise(160, 320), "JPEG", exif=exif)
    draft = opened(content)
    draft.draft(None, (320 // scale, 160 // scale))
    expected = ImageOps.exif_transpose(draft).resize((30, 70), BILINEAR)
    assert_same(decoded([content], size=(70, 30))[0], expected)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_images_are_turned_upright(form):
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112] = orientation
        content = encoded(noise(8, 12), form, exif=exif)
        (found,) = decoded([content])
        assert found.shape == ((12, 8, 3) if 5 <= orientation <= 8 else (8, 12, 3))
        assert_same(found, ImageOps.exif_transpose(opened(content)))


def test_without_a_mode_values_are_kept_and_16_bits_are_scaled_with_one():
    depth = np.array([[0, 256, 65535]], "u2")
    for image in (Image.fromarray(depth), Image.frombytes("I;16B", (3, 1), depth.byteswap())):
        assert_same(decoded([encoded(image, "TIFF")])[0], depth)
        assert decoded([encoded(image, "TIFF")], mode="L")[0].tolist() == [[0, 1, 255]]
    mask = noise(8, 8, "P")
    assert_same(decoded([encoded(mask)], size=(3, 3))[0], mask.resize((3, 3), 0))


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_modes_that_cannot_share_a_column_ask_for_one(on_error):
    gray, rgb, rgba = (encoded(noise(4, 4, mode)) for mode in ("L", "RGB", "RGBA"))
    assert [image.shape[2] for image in decoded([rgb, rgba])] == [3, 4]
    for contents, size in (([gray, rgb], None), ([rgb, rgba], (2, 2))):
        with pytest.raises(fr.SchemaError, match="Pass mode='RGB'"):
            decoded(contents, size=size, on_error=on_error)


@pytest.mark.parametrize("options", [{}, {"size": (2, 3)}, {"size": (2, 3), "mode": "RGB"}])
def test_null_stays_null(options):
    found = decoded([None, encoded(noise(2, 3)), None], **options)
    assert found[0] is None and found[2] is None
    assert_same(found[1], noise(2, 3))
    assert decoded([None], **options) == [None]


def test_bytes_in_tfrecord_parquet_and_tar_columns_decode_alike(tmp_path):
    contents = [encoded(noise(30, 40, seed=n), "JPEG") for n in range(3)]
    for n, content in enumerate(contents):
        (tmp_path / f"{n}.jpg").write_bytes(content)
    column_of(contents).write_tfrecords(tmp_path / "records")
    hugging_face = pa.table({"image": [{"bytes": content, "path": None} for content in contents]})
    pq.write_table(hugging_face, tmp_path / "a.parquet")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for n in range(3):
            tar.add(tmp_path / f"{n}.jpg", f"{n}.image")
    expected = fr.read_images(tmp_path, size=(8, 8)).take_batch(3)["image"]
    for ds in (
        fr.read_tfrecords(tmp_path / "records"),
        fr.read_parquet(tmp_path / "a.parquet"),
        fr.read_webdataset(tmp_path / "a.tar"),
    ):
        batch = next(iter(ds.decode_images(size=(8, 8)).iter_torch_batches()))
        assert_same(batch["image"].numpy(), expected)


def test_folders_give_labels_and_other_files_are_passed_over(tmp_path):
    folder_of(tmp_path, ["cat/a.PNG", "cat/young/b.png", "dog 1/c.png"])
    (tmp_path / "README.txt").write_text("pets")

    def labels(paths, **options):
        rows = fr.read_images(paths, **options).take_all()
        return [(row["image"][0, 0, 0], row["label"], row["label_name"]) for row in rows]

    assert labels(tmp_path, labels=True) == [(0, 0, "cat"), (1, 0, "cat"), (2, 1, "dog 1")]
    assert labels(tmp_path / "dog 1", labels=["ant", "dog 1"]) == [(2, 1, "dog 1")]
    assert fr.read_images(tmp_path, include_paths=True).columns() == ["image", "path"]
    with pytest.raises(fr.SchemaError, match="class 'cat' is not among"):
        labels(tmp_path, labels=["dog 1"])
    with pytest.raises(fr.DataError, match=r"loose\.png lies in no class folder"):
        labels(folder_of(tmp_path, ["loose.png"]), labels=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "no image"),
        (encoded(noise(40, 40), "JPEG")[:-300], "truncated"),
        (b"P6 99999 99999 255 ", "exceeds limit"),
    ],
    ids=["empty", "postscript", "cut", "bomb"],
)
def test_a_bad_image_is_named_even_after_a_shuffle_or_is_skipped_alone(tmp_path, content, message):
    folder_of(tmp_path, [f"{n}.png" for n in range(5)])
    (tmp_path / "2.png").write_bytes(content)
    with pytest.raises(fr.DataError, match=rf"2\.png: .*{message}"):
        fr.read_images(tmp_path).shuffle().take_all()
    ds = fr.read_images(tmp_path, mode="RGB", include_paths=True, on_error="skip")
    with pytest.warns(UserWarning, match=r"2\.png"):
        rows, paths = ds.limit(4).take_all(), ds.select_columns("path").take_all()
    assert [(row["image"][0, 0, 0], row["path"][-5]) for row in rows] == [
        (n, str(n)) for n in (0, 1, 3, 4)
    ]
    assert len(paths) == 4


def test_a_bad_image_in_a_shard_is_named_by_its_key():
    ds = fr.from_items([{"__key__": "007", "jpg": b"?", "__url__": "a.tar", "cls": 1}])
    with pytest.raises(fr.DataError, match=r"a\.tar, sample '007', column 'jpg'"):
        ds.decode_images("jpg", mode="RGB").select_columns("jpg").shuffle().take_all()


def test_only_the_rows_that_are_kept_are_decoded_and_last(tmp_path):
    folder_of(tmp_path, [f"{kind}/{n:02}.png" for kind in "ab" for n in range(20)])
    (tmp_path / "a/00.png").write_bytes(b"never decoded")
    images = fr.read_images(tmp_path, size=(2, 2), mode="RGB", labels=True)
    assert images.count() == len(images.select_columns("label").take_all()) == 40
    ds = images.filter(expr=pc.field("label") == 1).drop_columns("label_name")
    ds = ds.shard(0, 2, remainder="keep").train_test_split(0.2)[0].shuffle().with_options(threads=2)
    assert repr(ds).endswith("decode_images(image) size=2x2 mode=RGB -> drop_columns(label_name))")
    rows = ds.take_all()
    assert ds.stats().to_dict()["operators"][-2]["rows"]["total"] == len(rows) > 0
    assert repr(pickle.loads(pickle.dumps(ds)).take_all()) == repr(rows)
    assert "decode_images(image) size=2x2 mode=RGB -> filter" in repr(
        images.filter(expr=pc.field("image").is_valid())
    )


@pytest.mark.parametrize("split", [False, True])
def test_a_folder_sorted_by_class_is_mixed_well_by_a_small_window(tmp_path, split):
    content = encoded(noise(1, 1))
    for kind in range(40):
        (tmp_path / f"{kind:02}").mkdir()
        for n in range(50):
            (tmp_path / f"{kind:02}/{n}.png").write_bytes(content)
    ds = fr.read_images(tmp_path, mode="RGB", labels=True)
    ds = (ds.train_test_split(0.2)[0] if split else ds).shuffle(window=200).select_columns("label")
    batches = ds.iter_batches(batch_size=64, drop_last=True)
    # 64 independent draws from 40 classes hold 32 of them on average.
    assert np.mean([len(set(batch["label"])) for batch in batches]) > 30


def test_blocks_are_cut_by_their_decoded_size_but_keep_a_functions_batches_whole():
    ds = fr.from_items([{"image": encoded(noise(2, 2))}] * 2000).decode_images(size=(256, 256))
    assert next(iter(ds.iter_batches(batch_size=None)))["image"].nbytes <= 4 << 20
    sizes = ds.map_batches(lambda batch: {"rows": [len(batch["image"])]}, batch_size=100)
    assert sizes.take(1) == [{"rows": 100}]


def test_a_state_does_not_fit_another_size(tmp_path):
    folder_of(tmp_path, ["a.png"])
    state = fr.read_images(tmp_path, size=(2, 2)).iter_batches().state_dict()
    with pytest.raises(fr.UsageError, match="plan"):
        fr.read_images(tmp_path, size=(2, 3)).iter_batches().load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"size": 224}, TypeError, "height, width"),
        ({"size": (0, 1)}, ValueError, "at least 1"),
        ({"size": (10**6, 10**6)}, ValueError, "at most"),
        ({"mode": "rgb"}, ValueError, "one of RGB"),
        ({"column": "absent"}, fr.SchemaError, "no column 'absent'"),
        ({"column": "id"}, fr.SchemaError, "'id' is int64"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        fr.range(1).decode_images(**options).schema()


def test_pillow_is_needed_only_for_images(tmp_path):
    source = """
        import sys
        sys.modules["PIL"] = None
        import feedrail as fr
        try:
            fr.read_images(sys.argv[1])
        except ImportError as error:
            print(error)
    """
    assert "pip install pillow" in run_script(source, tmp_path)


@pytest.mark.parametrize("pattern", ["", "*/*", "**/*.[jJ]*"])
def test_pictures_that_a_camera_names_with_an_underscore_are_read(tmp_path, pattern):
    others = ["a/_SUCCESS", "a/._DSC0001.JPG", "_temporary/c.jpg"]
    folder_of(tmp_path, ["a/_DSC0001.JPG", "a/b.jpg", *others])
    for read in (fr.read_images, fr.read_binary_files):
        rows = read(tmp_path / pattern, include_paths=True).take_all()
        assert [os.path.basename(row["path"]) for row in rows] == ["_DSC0001.JPG", "b.jpg"]


def test_a_16_bit_pgm_is_scaled_like_other_16_bit_gray():
    content = b"P5\n2 1\n65535\n\x10\x00\x80\x00"
    assert decoded([content], mode="L")[0].tolist() == [[16, 128]]
    assert decoded([content])[0].tolist() == [[0x1000, 0x8000]]


def test_an_image_that_is_only_a_path_is_not_taken_for_null():
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([None, {"bytes": None, "path": None}, {"bytes": None, "path": "a.png"}], kind)
    nulls = fr.from_arrow(pa.table({"image": images[:2]})).decode_images(mode="L")
    assert nulls.take_all() == [{"image": None}] * 2
    with pytest.raises(fr.SchemaError, match="a path but no bytes"):
        fr.from_arrow(pa.table({"image": images})).decode_images(mode="L").take_all()
