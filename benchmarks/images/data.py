"""JPEGs in tar shards, and the decoding that the peers share."""

import io
import tarfile
from typing import NamedTuple

import numpy as np
from PIL import Image

SIZE = (224, 224)
BATCH_SIZE = 64
SHUFFLE_ROWS = 1000
SHARDS = 8


class Pictures(NamedTuple):
    width: int
    height: int
    per_shard: int
    detail: float  # of the finest noise, which sets the files' size


# ImageNet's commonest size, and one that draft decoding halves.
PICTURES = {"usual": Pictures(500, 375, 384, 9), "large": Pictures(1024, 768, 128, 4)}


def _scene(pictures, rng):
    """Noise at several scales, which compresses about as a photograph does."""
    size = (2 * pictures.width, 2 * pictures.height)
    scene = np.full((size[1], size[0], 3), 128, np.float32)
    for cell, strength, channels in ((96, 45, 3), (12, 16, 3), (3, 12, 1), (1, pictures.detail, 1)):
        for channel in range(channels):
            grid = rng.standard_normal((size[1] // cell, size[0] // cell), np.float32)
            layer = np.asarray(Image.fromarray(grid).resize(size, Image.Resampling.BICUBIC))
            scene[..., channel::channels] += strength * layer[..., None]
    return Image.fromarray(scene.clip(0, 255).astype(np.uint8))


def write_shards(pictures, folder):
    rng = np.random.default_rng(0)
    for shard in range(SHARDS):
        scene = _scene(pictures, rng)
        with tarfile.open(folder / f"{shard:03}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for row in range(shard * pictures.per_shard, (shard + 1) * pictures.per_shard):
                left, top = rng.integers(pictures.width), rng.integers(pictures.height)
                jpeg = io.BytesIO()
                crop = scene.crop((left, top, left + pictures.width, top + pictures.height))
                crop.save(jpeg, "JPEG", quality=90)
                for suffix, content in (("cls", b"%d" % row), ("jpg", jpeg.getvalue())):
                    member = tarfile.TarInfo(f"{row:06}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return SHARDS * pictures.per_shard


def decode(jpeg):
    image = Image.open(io.BytesIO(jpeg))
    image.draft("RGB", SIZE)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image.resize(SIZE, Image.Resampling.BILINEAR))


def decode_batch(batch):
    return {
        "jpg": np.stack([decode(jpeg) for jpeg in batch["jpg"]]),
        "cls": np.array([int(label) for label in batch["cls"]]),
    }
