"""hf:// paths and tokenizers by name, against a stand-in for the Hub."""

import io
import json
import os
import pickle
import sys
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi, HfFileSystem, constants
from tokenizers import Tokenizer, models

import feedrail as fr
from storage.hub_mock import NAME, TOKEN, running_hub
from storage.mock_server import Reply
from support import all_ids, run_script

TOP = f"hf://datasets/{NAME}"
NOTES = {".gitattributes": b"*.parquet filter=lfs\n", "README.md": b"# A card\n"}


def parquet(first, count=10):
    file = io.BytesIO()
    pq.write_table(pa.table({"id": range(first, first + count)}), file)
    return file.getvalue()


FILES = NOTES | {f"data/train-{n}.parquet": parquet(10 * n) for n in range(5)}
FILES["other/lang=de/a b+%20ü.parquet"] = parquet(50)


@pytest.fixture(scope="module")
def server():
    with running_hub() as hub:
        yield hub


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    """The library has read its variables by now, so its settings are changed too."""
    server.reset()
    server.commit(FILES)
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "HF_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    return server


def read(path="data", **options):
    return fr.read_parquet(f"{TOP}/{path}", storage_options=options)


def test_the_library_understands_the_stand_in(hub):
    hub.page_size = 100
    try:
        assert sorted(HfApi(hub.url).list_repo_files(NAME, repo_type="dataset")) == sorted(FILES)
        path = "other/lang=de/a b+%20ü.parquet"
        found = HfFileSystem(endpoint=hub.url).cat_file(f"{TOP}@main/{path}")
        assert found == FILES[path]
    finally:
        del hub.page_size


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("data", range(50)),
        ("data/", range(50)),
        ("data/train-4.parquet", range(40, 50)),
        ("data/train-[12].parquet", range(10, 30)),
        ("**/train-*.parquet", range(50)),
        ("*/*/*.parquet", range(50, 60)),
        ("other/lang=de/a b+%20ü.parquet", range(50, 60)),
    ],
)
def test_files_folders_and_globs(hub, path, rows):
    assert all_ids(read(path)) == list(rows)


def test_rows_have_their_paths_and_partitions(hub):
    (row,) = fr.read_parquet(f"{TOP}/other", include_paths=True).take(1)
    assert row == {"id": 50, "lang": "de", "path": f"{TOP}/other/lang=de/a b+%20ü.parquet"}


def test_named_files_cost_one_listing_of_their_folder(hub):
    ds = fr.read_parquet([f"{TOP}/data/train-{n}.parquet" for n in range(5)])
    assert all_ids(ds) == list(range(50))
    asked = [call.target for call in hub.calls if call.path.startswith("/api/")]
    assert len(asked) == len(set(asked)) <= 5


@pytest.mark.parametrize(
    ("reader", "name", "content"),
    [
        (fr.read_parquet, "a.parquet", parquet(7, 1)),
        (fr.read_json, "a.jsonl.zst", pa.compress(b'{"id": 7}\n', "zstd", asbytes=True)),
        (fr.read_csv, "a.csv", b"id\n7\n"),
        (fr.read_text, "a.txt", b"7\n"),
    ],
    ids=["parquet", "json", "csv", "text"],
)
def test_a_whole_repository_is_read_without_its_notes(hub, reader, name, content):
    hub.commit(NOTES | {"dataset_infos.json": b'{"default": {}}', name: content}, "alone")
    (row,) = reader(f"{TOP}@alone").take(5)
    assert [int(value) for value in row.values()] == [7]


def test_zarr_is_read_at_one_commit(hub, tmp_path):
    import zarr

    values = np.arange(400).reshape(8, 50)
    array = zarr.create_array(tmp_path / "z", shape=(12, 50), chunks=(2, 50), dtype=values.dtype)
    array[:8] = values
    files = filter(lambda file: file.is_file(), (tmp_path / "z").rglob("*"))
    hub.commit({str(file.relative_to(tmp_path)): file.read_bytes() for file in files})
    ds = fr.read_zarr(f"{TOP}/z").with_options(cache_dir=tmp_path / "cache")
    ds.schema()
    hub.commit({"z/c/0/0": b"broken"})
    for each in (pickle.loads(pickle.dumps(ds)), ds):
        (found,) = next(iter(each.iter_batches(batch_size=12))).values()
        np.testing.assert_array_equal(found, array[:])


@pytest.mark.parametrize(
    ("ref", "written"),
    [
        ("v1.0", "v1.0"),
        ("a/b", "a%2Fb"),
        ("refs/pr/3", "refs/pr/3"),
        ("refs/convert/parquet", "refs%2Fconvert%2Fparquet"),
        ("refs/convert/parquet", "~parquet"),
    ],
)
def test_revisions(hub, ref, written):
    commit = hub.commit({"data/a.parquet": parquet(100, 2)}, ref)
    for revision in (written, commit):
        assert all_ids(fr.read_parquet(f"{TOP}@{revision}/data")) == [100, 101]


def test_a_dataset_keeps_to_the_commit_that_it_listed(hub, backend):
    ds = read(endpoint=hub.url)
    ds.schema()
    hub.commit({"data/train-3.parquet": parquet(90), "data/train-5.parquet": parquet(70)})
    assert all_ids(pickle.loads(pickle.dumps(ds))) == all_ids(ds) == list(range(50))
    assert all_ids(read(endpoint=hub.url))[30:] == [*range(90, 100), *range(40, 50), *range(70, 80)]


def test_a_state_outlasts_commits_to_other_files_only(hub):
    state = read().iter_batches().state_dict()
    hub.commit({"README.md": b"# Better\n"})
    read().iter_batches().load_state_dict(state)
    hub.commit({"data/train-0.parquet": parquet(90)})
    with pytest.raises(fr.UsageError, match="files"):
        read().iter_batches().load_state_dict(state)


def test_the_cache_serves_another_process_until_a_file_changes(hub, tmp_path):
    hub.commit({f"text/{n}.txt": b"%d\n" % n * 100 for n in range(3)})
    source = """
        import sys, feedrail as fr
        fr.read_binary_files(sys.argv[1]).with_options(cache_dir=sys.argv[2]).to_arrow()
    """
    run_script(source, f"{TOP}/text", tmp_path / "cache", env=os.environ | {"HF_TOKEN": TOKEN})
    assert len(hub.downloads()) == 3

    def firsts():
        ds = fr.read_binary_files(f"{TOP}/text").with_options(cache_dir=tmp_path / "cache")
        return [content[:1] for content in ds.to_arrow()["bytes"].to_pylist()]

    assert firsts() == [b"0", b"1", b"2"] and hub.downloads() == []
    hub.commit({"text/1.txt": b"9\n" * 100})
    assert firsts() == [b"0", b"9", b"2"] and hub.downloads() == ["text/1.txt"]


def test_a_signed_address_is_used_until_it_expires(hub):
    ds = read("data/train-0.parquet")
    assert all_ids(ds) == all_ids(ds) == list(range(10))
    assert len(hub.downloads()) == 1
    hub.large.signature = "second-signature"
    assert all_ids(ds) == list(range(10)) and len(hub.downloads()) == 1


@pytest.mark.parametrize("way", ["variable", "login", "option"])
def test_the_token_goes_to_the_hub_and_nowhere_else(hub, way, monkeypatch, tmp_path):
    hub.access = "private"
    if way == "variable":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    if way == "login":
        (tmp_path / "token").write_text(TOKEN + "\n")
    options = {"token": TOKEN} if way == "option" else {}
    ds = read(**options).with_options(cache_dir=tmp_path / "cache")
    assert all_ids(ds) == list(range(50))
    assert hub.large.calls and not any(TOKEN in f"{c.target}{c.headers}" for c in hub.large.calls)

    shown = [repr(ds), ds.explain(), ds.stats().to_dict(), ds.iter_batches().state_dict()]
    shown += [(file, file.is_file() and file.read_bytes()) for file in tmp_path.glob("cache/**/*")]
    shown += [pickle.dumps(ds)] * (way != "option")
    assert TOKEN not in str(shown) and hub.large.signature not in str(shown)
    with pytest.raises(FileNotFoundError, match="no such repository"):
        read(anon=True).count()


@pytest.mark.parametrize("token", [None, TOKEN[:-1] + "x"])
@pytest.mark.parametrize(
    ("access", "path", "error", "message"),
    [
        ("gated", f"{TOP}/data/*", OSError, "is gated. Ask for access.*HF_TOKEN"),
        ("private", f"{TOP}/data/*", FileNotFoundError, "no such repository.*HF_TOKEN"),
        ("public", f"hf://{NAME}", FileNotFoundError, "begins with hf://datasets/"),
        ("public", f"{TOP}@v9/data", FileNotFoundError, "no such branch, tag or commit"),
        ("public", f"{TOP}/none/a.parquet", FileNotFoundError, "none/a.parquet: no such file"),
        ("public", f"{TOP}/data/*.csv", FileNotFoundError, "no file matches"),
        ("public", "hf://datasets/squad", fr.UsageError, "must look like"),
    ],
)
def test_errors_say_what_to_do_without_the_token(hub, token, access, path, error, message):
    hub.access = access
    with pytest.raises(error, match=message) as raised:
        fr.read_parquet(path, storage_options={"token": token}).to_arrow()
    assert TOKEN[:-1] not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("first", [0, 1])
def test_rate_limits_and_outages_are_outlasted(hub, first):
    ds = read()
    if first:
        ds.schema()
    hub.mishaps = [Reply(429, {"RateLimit": '"api";r=0;t=0'}), Reply(503)]
    hub.large.signature = "second-signature"
    assert all_ids(ds) == list(range(50)) and not hub.mishaps


def test_what_is_missing_here_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(fr.StorageError, match="HF_HUB_OFFLINE"):
        read().count()
    monkeypatch.setitem(sys.modules, "huggingface_hub.constants", None)
    with pytest.raises(fr.UsageError, match="pip install huggingface_hub"):
        read()


def test_a_tokenizer_is_found_by_its_name(hub, monkeypatch):
    def tokens(name):
        return fr.from_items([{"text": "a"}]).tokenize("text", name).take(1)[0]["input_ids"][0]

    def saved(number):
        return {"tokenizer.json": Tokenizer(models.WordLevel({"a": number}, "a")).to_str().encode()}

    # Else the library's threads would get the name of one of ours, and seem to have leaked.
    Tokenizer(models.WordLevel({"a": 0}, "a")).encode_batch(["a", "a"])
    hub.kind = "model"
    with pytest.raises(FileNotFoundError, match="has no tokenizer.json"):
        tokens(NAME)
    hub.commit(saved(1), "v1")
    hub.commit(saved(2))
    assert (tokens(f"{NAME}@v1"), tokens(NAME)) == (1, 2)
    with pytest.raises(FileNotFoundError, match="neither a local path nor on the"):
        tokens("owner/other")
    hub.access = "gated"
    hub.commit(saved(3), "v3")
    with pytest.raises(PermissionError, match="is gated"):
        tokens(f"{NAME}@v3")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert tokens(NAME) == 2
    with pytest.raises(fr.StorageError, match="cannot be reached"):
        tokens("owner/other")


def test_the_command_reads_the_hub(hub, capsys):
    from feedrail._cli import main

    main(["inspect", f"{TOP}/data", "--json"])
    assert "parquet" in json.dumps(json.loads(capsys.readouterr().out))
