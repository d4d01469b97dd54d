"""What a write leaves behind, when it succeeds and when it does not."""

import signal
import subprocess
import time

import pyarrow.parquet as pq
import pytest

import feedrail as fr
from support import all_ids, eventually, script
from support.tables import assert_same, every_type

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=["parquet", "tfrecords"])
def kind(request):
    return request.param


def write(dataset, kind, folder, **options):
    getattr(dataset, f"write_{kind}")(folder, **options)


def read(kind, folder):
    return all_ids(getattr(fr, f"read_{kind}")(folder))


def failing(rows=100):
    dataset = fr.range(rows, override_num_blocks=10)
    return dataset.map_batches(lambda batch: batch if batch["id"][0] < 90 else 1 / 0)


def test_pyarrow_reads_every_type_that_is_written(tmp_path):
    table = every_type(3).drop_columns(["fixed", "fixed_floats"])
    fr.from_arrow(table).write_parquet(tmp_path, compression="zstd")
    assert_same(pq.read_table(tmp_path), table)
    assert_same(fr.read_parquet(tmp_path).to_arrow(), table)


def test_chosen_blocks_become_files_in_the_order_of_their_rows(tmp_path, kind):
    write(fr.range(120, override_num_blocks=12), kind, tmp_path / "a" / "b")
    assert len(list((tmp_path / "a" / "b").iterdir())) == 12
    assert read(kind, tmp_path / "a" / "b") == list(range(120))


def test_a_large_dataset_is_cut_into_files_within_the_memory_limit(tmp_path):
    dataset = fr.range_tensor(12_000, shape=(1000,)).with_options(memory_limit="24MiB")
    dataset.write_tfrecords(tmp_path)
    assert len(list(tmp_path.iterdir())) > 1
    stats = dataset.stats().to_dict()
    assert stats["memory"]["peak_bytes"] <= 24 * 2**20
    assert (stats["operators"][-1]["name"], stats["operators"][-1]["rows"]["total"]) == (
        "write_tfrecords",
        12_000,
    )
    assert [n for b in fr.read_tfrecords(tmp_path).iter_batches() for n in b["data"][:, 0]] == list(
        range(12_000)
    )


def test_the_modes_refuse_replace_and_add(tmp_path, kind):
    write(fr.range(3), kind, tmp_path)
    with pytest.raises(FileExistsError, match="already holds data.*mode='overwrite'"):
        write(fr.range(5), kind, tmp_path)
    write(fr.range(2), kind, tmp_path, mode="append")
    assert read(kind, tmp_path) == [0, 1, 2, 0, 1]
    write(fr.range(1), kind, tmp_path, mode="overwrite")
    assert read(kind, tmp_path) == [0]
    assert len(list(tmp_path.iterdir())) == 1


def test_a_dataset_can_replace_the_files_that_it_reads(tmp_path, kind):
    write(fr.range(50, override_num_blocks=5), kind, tmp_path)
    doubled = getattr(fr, f"read_{kind}")(tmp_path).map_batches(
        lambda batch: {"id": 2 * batch["id"]}
    )
    write(doubled, kind, tmp_path, mode="overwrite")
    assert read(kind, tmp_path) == list(range(0, 100, 2))


def test_a_failed_write_leaves_nothing(tmp_path, kind):
    with pytest.raises(ZeroDivisionError):
        write(failing(), kind, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_failed_write_keeps_the_old_data(tmp_path, kind, mode):
    write(fr.range(3), kind, tmp_path)
    before = list(tmp_path.iterdir())
    with pytest.raises(ZeroDivisionError):
        write(failing(), kind, tmp_path, mode=mode)
    assert list(tmp_path.iterdir()) == before
    assert read(kind, tmp_path) == [0, 1, 2]


@pytest.mark.local_only  # its stalled blocks would hold every CPU of the cluster
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_overwrite_leaves_only_the_old_data_to_read(tmp_path, how):
    fr.range(3).write_parquet(tmp_path)
    stalls = """
        import sys, time, feedrail as fr
        def stall(batch):
            time.sleep(0 if batch["id"][0] < 50 else 600)
            return batch
        ds = fr.range(100, override_num_blocks=10).map_batches(stall)
        ds.write_parquet(sys.argv[1], mode="overwrite")
    """
    with subprocess.Popen(script(stalls, tmp_path), stderr=subprocess.DEVNULL) as writer:
        try:
            assert eventually(lambda: len(list(tmp_path.rglob("*.tmp"))) >= 5, 60)
            writer.send_signal(how)
            writer.wait(60)
        finally:
            writer.kill()
    assert read("parquet", tmp_path) == pq.read_table(tmp_path)["id"].to_pylist() == [0, 1, 2]
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    fr.range(1).write_parquet(tmp_path, mode="overwrite")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_whose_files_were_half_moved_is_refused_until_overwritten(tmp_path):
    fr.range(3).write_parquet(tmp_path)
    token = next(tmp_path.iterdir()).name.split("-")[1]
    (tmp_path / f"_feedrail-publishing-{token}").touch()
    with pytest.raises(fr.Error, match="0.1.0 was cut short"):
        read("parquet", tmp_path)
    fr.range(2).write_parquet(tmp_path, mode="overwrite")
    assert read("parquet", tmp_path) == [0, 1]


def test_a_file_is_no_destination(tmp_path):
    (tmp_path / "file").write_text("precious")
    with pytest.raises(FileExistsError, match="is a file"):
        fr.range(3).write_parquet(tmp_path / "file", mode="overwrite")
    assert (tmp_path / "file").read_text() == "precious"


def test_ranks_append_their_own_rows(tmp_path):
    with pytest.raises(ValueError, match="mode='append'"):
        fr.range(9).shard(0, 2).write_parquet(tmp_path, mode="overwrite")
    for rank in range(2):
        fr.range(9).shard(rank, 2, remainder="keep").write_parquet(tmp_path, mode="append")
    assert read("parquet", tmp_path) == list(range(9))


def test_an_empty_dataset_keeps_its_columns(tmp_path):
    fr.range(0).write_parquet(tmp_path)
    assert fr.read_parquet(tmp_path).to_arrow().schema.names == ["id"]


@pytest.mark.local_only  # it takes many rounds for the failure to fall between two blocks
def test_a_file_that_cannot_be_begun_gets_no_further_blocks(tmp_path):
    unfit = fr.from_items([{"nested": {"a": [n]}} for n in range(8)], override_num_blocks=8)
    slow = unfit.map_batches(lambda batch: time.sleep(0.001) or batch, concurrency=1)
    for _ in range(30):
        with pytest.raises(fr.SchemaError, match="nested"):
            slow.write_tfrecords(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
