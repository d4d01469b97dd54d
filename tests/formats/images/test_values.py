"""An image gives the values that its file stores, or is refused."""

import io
import random
import struct

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import feedrail as fr
from formats.images.files import netpbm, png, tiff


def values_of(kind, bands=1):
    shape, draw = (5, 7, bands) if bands > 1 else (5, 7), np.random.default_rng(bands)
    if np.dtype(kind).kind == "f":
        return draw.normal(size=shape).astype(kind)
    least, most = np.iinfo(kind).min, np.iinfo(kind).max
    values = draw.integers(least, most, shape, kind)
    values[0, 0], values[0, 1] = least, most
    return values


def saved(image, form="PNG", **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def images(*contents, **options):
    tables = [pa.table({"image": [content]}) for content in contents]
    return fr.from_arrow(tables).decode_images(**options)


def decoded(content, **options):
    return images(content, **options).take_all()[0]["image"]


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_png_keeps_16_bits_and_is_scaled_to_an_8_bit_mode(bands):
    values = values_of("u2", bands)
    assert_same(decoded(png(values)), values)
    mode = ["L", "LA", "RGB", "RGBA"][bands - 1]
    assert_same(decoded(png(values), mode=mode), (values >> 8).astype("u1"))
    exif = Image.Exif()
    exif[0x0112] = 8
    assert_same(decoded(png(values, eXIf=exif.tobytes()[6:])), np.rot90(values))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("planar", [False, True])
def test_a_tiff_keeps_its_values_or_is_refused(order, deflate, planar):
    kept = set()
    for kind in ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"):
        for bands, extra in [(1, 0), (2, 0), (2, 2), (3, 0), (4, 0), (4, 2), (4, None), (5, 0)]:
            values = values_of(kind, bands)
            content = tiff(values, order, deflate=deflate, planar=planar, extra=extra)
            try:
                assert decoded(content).tolist() == values.tolist(), (kind, bands, extra)
            except fr.DataError as error:
                assert "imagecodecs" in str(error)
            else:
                kept.add((kind, bands))
    assert kept >= {(kind, 1) for kind in ("u1", "i1", "u2", "i2", "i4", "f4")} | {("u1", 3)}
    assert planar or kept >= {("u1", 2), ("u1", 4), ("u2", 3), ("u2", 4)}


def test_a_mode_chooses_the_colours_of_a_tiff_with_more_bands():
    values = values_of("u1", 5)
    assert_same(decoded(tiff(values), mode="RGB"), values[..., :3])


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("bits", [10, 16])
def test_netpbm_keeps_its_values(plain, bands, bits):
    values = values_of("u2", bands) >> (16 - bits)
    content = netpbm(values, 2**bits - 1, plain)
    assert_same(decoded(content), values)
    narrow = decoded(content, mode="RGB" if bands == 3 else "L")
    assert_same(narrow, (values >> (bits - 8)).astype("u1"))
    with pytest.raises(fr.DataError, match="truncated"):
        decoded(content[:-12])


def test_jpeg_2000_keeps_the_values_of_one_band_and_refuses_deep_colour():
    gray = values_of("u2")
    assert_same(decoded(saved(Image.fromarray(gray), "JPEG2000")), gray)
    signed = saved(Image.fromarray(gray), "JPEG2000", signed=True)
    assert_same(decoded(signed), gray.view("i2"))
    colour = saved(Image.new("RGB", (4, 4)), "JPEG2000", no_jp2=True)
    deep = colour.replace(b"\7\1\1" * 3, b"\x0f\1\1" * 3)
    for mode in (None, "RGB"):
        with pytest.raises(fr.DataError, match="16 bits a band"):
            decoded(deep, mode=mode)


def test_an_avif_of_more_than_8_bits_needs_a_mode():
    content = bytearray(saved(Image.new("RGB", (8, 8)), "AVIF"))
    content[content.index(b"av1C") + 6] |= 0x40
    content[:] = content.replace(b"\3\x08\x08\x08", b"\3\x0a\x0a\x0a")
    with pytest.raises(fr.DataError, match="more than 8 bits.*mode='RGB'"):
        decoded(bytes(content))


@pytest.mark.parametrize(("kind", "bands"), [("u2", 3), ("u1", 4), ("i1", 1), ("u4", 1)])
def test_each_band_is_resized_by_itself_in_its_own_type(kind, bands):
    values = values_of(kind, bands)
    found = decoded(tiff(values), size=(3, 4))
    assert (found.dtype, found.shape) == (values.dtype, (3, 4, *values.shape[2:]))
    for band, stored in zip(np.atleast_3d(found).T, np.atleast_3d(values).T, strict=True):
        expected = Image.fromarray(stored.T.astype("f4")).resize((4, 3), Image.Resampling.BILINEAR)
        np.testing.assert_allclose(band.T, expected, rtol=1e-6, atol=1)


@pytest.mark.parametrize(
    ("value", "kind", "holds", "refuses"),
    [
        (200, "i4", ["L", "RGB", "I;16", "F"], []),
        (300, "i2", ["I;16", "I", "F"], ["L", "RGB"]),
        (-1, "i1", ["I", "F"], ["L", "I;16"]),
        (0.5, "f4", ["F"], ["L", "I", "I;16"]),
        (2**24 + 1, "i4", ["I"], ["F", "I;16"]),
        (2**31, "u4", ["F"], ["I"]),
    ],
)
def test_a_mode_holds_wide_and_signed_values_exactly_or_refuses_them(value, kind, holds, refuses):
    content = tiff(np.full((1, 1), value, kind))
    for mode in holds:
        assert set(decoded(content, mode=mode).flat) == {value}
    for mode in refuses:
        with pytest.raises(fr.DataError, match=f"mode='{mode}' cannot hold"):
            decoded(content, mode=mode)


def test_a_wide_gray_mode_keeps_the_depth_of_16_bit_colour():
    gray = values_of("u2")
    for bands in ([gray] * 3, [gray, gray // 2]):
        assert_same(decoded(png(np.dstack(bands)), mode="I;16"), gray)


@pytest.mark.ray_sample(every=4)
@pytest.mark.parametrize("size", [None, (2, 2)])
@pytest.mark.parametrize("modes", [("P", "L"), ("RGBA", "CMYK"), ("LAB", "RGB"), ("PA", "LA")])
def test_values_of_another_meaning_never_share_a_column(modes, size, backend):
    first, other = (saved(Image.new(mode, (2, 2)), "TIFF") for mode in modes)
    ds = images(*[first] * 3, *[other] * 3, size=size, on_error="skip")
    with pytest.raises(fr.SchemaError, match="Pass mode='RGB'"):
        ds.map(lambda row: {"total": int(row["image"].sum())}).take_all()


def test_images_that_different_workers_decode_are_compared(ray_cluster):
    from feedrail._images.pillow import Decoder

    ds = images(saved(Image.new("P", (1, 1)))).with_options(backend="ray")
    ds.take_all()
    assert [decoder.kind.name for decoder in ds._objects_of(Decoder)] == ["P"]


def test_8_and_16_bits_never_share_a_column():
    with pytest.raises(fr.SchemaError, match="uint16"):
        images(png(values_of("u1", 3)), png(values_of("u2", 3))).take_all()


def test_masks_that_are_partly_gray_give_their_indices_on_request():
    indices = values_of("u1")
    mask = Image.fromarray(indices).convert("P")
    mask.putpalette(bytes(reversed(range(256))) * 3)
    batch = images(saved(mask), png(indices), mode="P", size=(2, 3)).take_batch(2)
    assert_same(batch["image"], np.stack([mask.resize((3, 2), Image.Resampling.NEAREST)] * 2))
    with pytest.raises(fr.DataError, match="mode is RGB"):
        decoded(png(values_of("u1", 3)), mode="P")


def test_indices_beside_alpha_are_not_blended():
    mask = Image.frombytes("PA", (2, 1), bytes([0, 255, 200, 255]))
    mask.putpalette(bytes(768))
    assert set(decoded(saved(mask, "TIFF"), size=(1, 5))[..., 0].flat) == {0, 200}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_damaged_exif_leaves_the_pixels(form):
    exif = Image.Exif()
    exif.update({0x011A: 72.0, 0x0128: 2, 0x010F: "A maker of cameras"})
    sound = saved(Image.fromarray(values_of("u1", 3)), form, exif=exif.tobytes())
    start, draw = sound.index(exif.tobytes()[6:]), random.Random(5)
    contents = [sound]
    for at in range(start, start + len(exif.tobytes()) - 6):
        contents.append(sound[:at] + bytes([draw.choice([0, 1, 2, 7, 255])]) + sound[at + 1 :])
    for row in images(*contents).take_all():
        assert_same(row["image"], np.asarray(Image.open(io.BytesIO(sound))))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cut_exif_and_a_wild_pointer_to_it_leave_the_pixels():
    values = values_of("u1")
    assert_same(decoded(png(values, eXIf=b"MM\0*\0")), values)
    pointer = struct.pack("<HHII", 0x8769, 3, 1, 9)
    content = tiff(values, tags={0x8769: [9]})
    assert pointer in content
    assert_same(decoded(content.replace(pointer, struct.pack("<HHIi", 0x8769, 9, 1, -1))), values)


@pytest.mark.filterwarnings("ignore")
def test_damage_to_a_deep_image_is_only_ever_a_bad_row():
    deep, draw = values_of("u2", 3), random.Random(1)
    gray = saved(Image.fromarray(deep[..., 0].copy()), "JPEG2000")
    for sound in (png(deep), tiff(deep), netpbm(deep, 65535), netpbm(deep, 65535, True), gray):
        for _ in range(40):
            content = bytearray(sound)
            content[draw.randrange(-150, 150)] = draw.randrange(256)
            ds = images(bytes(content), on_error="skip").with_options(max_image_pixels=10_000)
            assert all(row["image"].ndim in (2, 3) for row in ds.take_all())


@pytest.mark.parametrize(("first", "second"), [("P", "L"), ("CMYK", "RGBA")])
@pytest.mark.parametrize("convert", [False, True])
def test_modes_do_not_mix_across_datasets_either(first, second, convert):
    one, other = (
        images(saved(Image.new(mode, (1, 1)), "TIFF"), mode=mode if convert else None)
        for mode in (first, second)
    )
    assert one.union(one).count() == 2
    for both in (one.union(other), fr.mix([one, other], [1, 1])):
        with pytest.raises(fr.SchemaError, match="modes that do not mix"):
            both.take_all()
