"""An index saves reading, and changes no row."""

import gzip
import os
import shutil

import numpy as np
import pytest

import feedrail as fr
from feedrail._cli import main
from formats.conformance.formats import FORMATS
from formats.conformance.rows import Stored
from support import settle

NAMES = ("tfrecord", "csv", "json lines", "text", "tar")
PLAIN = [form for form in FORMATS if form.name in NAMES]
COUNTS = (1500, 40, 900, 1000)


@pytest.fixture(scope="module", params=PLAIN, ids=lambda form: form.name)
def original(request, tmp_path_factory):
    folder = request.param.write(tmp_path_factory.mktemp("rows") / "data", COUNTS, 2000)
    return Stored(request.param, folder, list(range(sum(COUNTS))))


@pytest.fixture
def stored(original, tmp_path):
    folder = shutil.copytree(original.folder, tmp_path / "data")
    settle()
    return Stored(original.form, folder, original.all)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def counted(dataset):
    """As for equal shards. `count()` would read every row."""
    halves = (dataset.shard(0, 2, remainder=remainder) for remainder in ("drop", "pad"))
    return sum(len(half.iter_batches(batch_size=1)) for half in halves)


def one_rank(stored, **options):
    """Its rows, and the share of the files' bytes that it reads."""
    dataset = stored.read(**options).shuffle(seed=1, window=256).shard(2, 8)
    rows = stored.numbers(dataset)
    return rows, dataset.stats().to_dict()["io"]["bytes"] / size_of(stored.folder)


def test_with_an_index_a_rank_reads_its_share(stored, cache):
    rows, first = one_rank(stored)
    again, second = one_rank(stored)
    assert len(set(rows)) == len(stored.all) // 8 and again == rows
    assert first > 0.9 and second < 0.35
    # Another cut needs no other entries.
    entries = sorted(cache.rglob("*.entry"))
    assert counted(stored.read(override_num_blocks=9)) == len(stored.all)
    assert sorted(cache.rglob("*.entry")) == entries


@pytest.mark.ray_sample(every=3)
def test_the_command_stores_it_beside_the_data(stored, cache, capsys, backend):
    rows, _ = one_rank(stored)
    assert main(["index", str(stored.folder)]) == 0
    assert "Indexed 4 files" in capsys.readouterr().out
    shutil.rmtree(cache)
    again, share = one_rank(stored)
    assert again == rows and share < 0.35 and not cache.exists()
    assert stored.numbers(stored.form.read(f"{stored.folder}/**/*")) == stored.all


def test_the_small_pieces_of_a_list_of_files_use_the_index(tmp_path, cache):
    file = tmp_path / "paths.csv"
    file.write_text("path\n" + "".join(f"images/{n:020}.jpg\n" for n in range(210_000)))
    settle()
    for _ in range(2):
        dataset = fr.read_csv(file).shuffle(seed=1).shard(2, 8)
        assert len(dataset.to_arrow()) == 210_000 // 8
    assert dataset.stats().to_dict()["io"]["bytes"] < 0.35 * file.stat().st_size


def test_damaged_entries_are_made_again(stored, cache):
    rows, _ = one_rank(stored)
    main(["index", str(stored.folder)])
    random = np.random.default_rng(0)
    for file in [*cache.rglob("*.entry"), *stored.folder.glob("_feedrail_index/.*")]:
        content = bytearray(file.read_bytes())
        content[random.integers(len(content))] ^= 1
        file.write_bytes(content)
    again, share = one_rank(stored)
    assert again == rows and share > 0.9
    assert one_rank(stored)[1] < 0.35


def test_a_cache_folder_that_cannot_be_made_costs_only_time(stored, cache):
    cache.write_text("in the way")
    rows, _ = one_rank(stored)
    cache.unlink()
    assert one_rank(stored)[0] == one_rank(stored)[0] == rows


def test_a_file_rewritten_with_its_size_and_time_is_counted_again(tmp_path):
    file = tmp_path / "rows.txt"
    file.write_text("abc\n" * 30_000)
    before = file.stat()
    settle()
    assert main(["index", str(file), "--format", "text"]) == 0
    file.write_text("abc\n" * 5000 + "abcde\n" * 2000 + "abc\n" * 22_000)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counted(fr.read_text(file)) == 29_000


def test_entries_go_by_the_options_that_change_rows(tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("a,b\n" + 'x,"y\nz"\n\n' * 10_000)
    settle()
    for _ in range(2):
        assert counted(fr.read_csv(file)) == 10_000
        assert counted(fr.read_csv(file, header=False)) == 10_001
        assert counted(fr.read_csv(file, drop_empty_lines=False)) == 20_000
        assert counted(fr.read_text(file)) == 20_001
        assert counted(fr.read_text(file, drop_empty_lines=False)) == 30_001


def test_compressed_files_are_counted_once(tmp_path, cache):
    random = np.random.default_rng(0)
    for part in range(16):
        text = "".join(random.bytes(500).hex() + "\n" for _ in range(100))
        (tmp_path / f"{part:02}.txt.gz").write_bytes(gzip.compress(text.encode(), 1))
    settle()
    shares = []
    for _ in range(2):
        rank = fr.read_text(tmp_path).shard(3, 16)
        assert rank.to_arrow().num_rows == 100
        shares.append(rank.stats().to_dict()["io"]["bytes"] / size_of(tmp_path))
    assert shares[0] > 1 and shares[1] < 0.2


def test_a_file_of_several_segments(tmp_path, cache):
    file = tmp_path / "rows.txt"
    file.write_text("".join(f"{n:<9999}\n" for n in range(4000)))
    settle()
    assert len(fr.read_text(file).limit(5).shard(0, 1).take_all()) == 5
    assert len(list(cache.rglob("*.entry"))) == 1
    table = fr.read_text(file, include_row_ids=True).shuffle(seed=1).shard(1, 4).to_arrow()
    assert [int(text) for text in table["text"].to_pylist()] == table["row_id"].to_pylist()
    assert table.num_rows == 1000 and len(list(cache.rglob("*.entry"))) == 3


def test_tiny_files_get_no_entry(tmp_path, cache):
    (tmp_path / "rows.txt").write_text("a\nb\n")
    assert counted(fr.read_text(tmp_path)) == 2 and not cache.exists()


def test_cache_dir_holds_the_index(stored, cache, tmp_path):
    counted(stored.read().with_options(cache_dir=tmp_path / "mine"))
    assert list((tmp_path / "mine").rglob("*.entry")) and not cache.exists()


def test_an_index_in_a_bucket(stored, bucket, cache):
    url = bucket.upload(stored.folder)
    settings = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    assert main(["index", url, *settings]) == 0
    assert sum("/_feedrail_index/" in key for key in bucket.objects()) == 4
    shutil.rmtree(cache)
    remote = stored.form.read(url, storage_options=bucket.options)
    rank = remote.shuffle(seed=1, window=256).shard(2, 8)
    rows = stored.numbers(rank)
    assert rank.stats().to_dict()["io"]["bytes"] < 0.4 * size_of(stored.folder)
    assert not cache.exists() and rows == one_rank(stored)[0]

    last = max(stored.folder.iterdir())
    bucket.put(f"data/{last.name}", min(stored.folder.iterdir()).read_bytes())
    changed = stored.form.read(url, storage_options=bucket.options)
    assert counted(changed) == sum(COUNTS[:-1]) + COUNTS[0]


def test_an_indexed_folder_can_be_overwritten(tmp_path):
    fr.range(20_000).write_csv(tmp_path)
    assert main(["index", str(tmp_path)]) == 0
    fr.range(30_000).write_csv(tmp_path, mode="overwrite")
    assert counted(fr.read_csv(tmp_path)) == 30_000
