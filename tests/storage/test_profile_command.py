import json
import subprocess
import sys
from pathlib import Path

import pytest

import feedrail as fr
from feedrail._cli import main
from formats.zarr.reference import numbers, write
from storage.servers import KEY, SECRET, publish


def test_a_store_is_profiled_batch_by_batch_against_the_ideal(bucket, tmp_path, capsys):
    write(tmp_path / "s.zarr", numbers(12, 4, 1024), "g/u", chunks=(4, 2, 1024))
    bucket.publish()
    command = ["profile", bucket.upload(tmp_path / "s.zarr"), "--anon", "--array", "g/u"]
    command += ["--endpoint-url", bucket.proxy.url, "--select", ":, 0:2"]
    command += ["--batch-size", "4", "--step-time", "0.01"]

    assert main(command) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("batch ")]
    assert sum(line.count("MiB/s") == line.count("% of ideal") == 2 for line in lines) == 3

    assert main([*command, "--json"]) == 0
    rates = json.loads(capsys.readouterr().out)["throughput"]
    assert [batch["bytes"] for batch in rates["batches"]] == [4 * 2 * 4096] * 3
    assert rates["ideal_mib_per_s"] == pytest.approx(4 * 2 * 4096 / 2**20 / 0.01)
    share = rates["mib_per_s"] / rates["ideal_mib_per_s"]
    assert 0 < rates["percent_of_ideal"] == pytest.approx(100 * share)
    assert share <= 1


@pytest.mark.parametrize("kind", ["parquet", "tfrecords"])
def test_remote_files_are_told_by_content(bucket, capsys, kind):
    getattr(fr.range(1000), f"write_{kind}")(f"{bucket.url}/d", storage_options=bucket.options)
    command = ["profile", f"{bucket.url}/d", "--endpoint-url", bucket.proxy.url, "--json"]
    command += [f"--storage-option=key={KEY}", f"--storage-option=secret={SECRET}"]
    assert main([*command, "--batches", "2"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["operators"][0]["name"], report["iterator"]["rows"]) == (f"read_{kind}", 512)


def test_a_group_is_refused_in_one_line_that_names_its_arrays(tmp_path, capsys):
    write(tmp_path, numbers(4), "g/u")
    assert main(["profile", str(tmp_path / "g/u")]) == 0
    assert main(["profile", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "'g/u'" in line


def test_a_storage_option_of_the_wrong_type_is_refused_in_one_line(bucket, capsys):
    command = ["profile", bucket.url, "--anon", "--endpoint-url", bucket.proxy.url]
    assert main([*command, "--storage-option", "region_name=5"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "'region_name'" in line


def credentials(bucket, flag="--storage-option"):
    return [f"{flag}={name}={value}" for name, value in bucket.options.items()]


def test_a_store_in_a_bucket_that_cannot_be_listed_is_told_by_content(bucket, tmp_path, capsys):
    write(tmp_path / "a", numbers(6, 2), chunks=(3, 2))
    bucket.publish()
    url = bucket.upload(tmp_path / "a")
    assert main(["inspect", url, "--anon", "--endpoint-url", bucket.proxy.url, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["format"], facts["rows"], facts["arrays"][0]["chunks"]) == ("zarr", 6, [3, 2])


def test_a_remote_groups_arrays_are_listed(bucket, tmp_path, capsys):
    for name in ("g/u", "v"):
        write(tmp_path / "s", numbers(4), name)
    assert main(["inspect", bucket.upload(tmp_path / "s"), *credentials(bucket), "--json"]) == 0
    assert [array["path"] for array in json.loads(capsys.readouterr().out)["arrays"]] == [
        "g/u",
        "v",
    ]


def test_convert_makes_one_object_and_replaces_it_only_if_asked(bucket, tmp_path, capsys):
    fr.range(100, override_num_blocks=4).write_tfrecords(tmp_path / "in")
    url = f"{bucket.url}/out/t.parquet"
    command = ["convert", str(tmp_path / "in"), url, *credentials(bucket)]
    assert main(command) == 0
    assert main([*command, "--limit", "5"]) == 1
    assert bucket.objects() == ["out/t.parquet"]
    assert fr.read_parquet(url, storage_options=bucket.options).count() == 100
    assert main([*command, "--limit", "5", "--overwrite"]) == 0

    back = ["convert", f"{bucket.url}/out/*.parquet", str(tmp_path / "back.tfrecord")]
    assert main([*back, *credentials(bucket)]) == 0
    assert fr.read_tfrecords(tmp_path / "back.tfrecord").take_all() == fr.range(5).take_all()
    assert SECRET not in "".join(capsys.readouterr())


def test_the_destination_may_have_credentials_of_its_own(bucket):
    fr.range(9).write_parquet(f"{bucket.url}/in", storage_options=bucket.options)
    publish(bucket.client, bucket.name, listable=True)
    command = ["convert", f"{bucket.url}/in", f"{bucket.url}/out/", "--to", "tfrecord", "--anon"]
    command += ["--endpoint-url", bucket.proxy.url, *credentials(bucket, "--to-storage-option")]
    assert main(command) == 0
    assert fr.read_tfrecords(f"{bucket.url}/out", storage_options=bucket.options).count() == 9


def test_the_example_trains_on_a_store_that_it_makes():
    example = Path(__file__).parents[2] / "examples/zarr_on_s3.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=150)
    assert "epoch 1: 4 batches of (38, 8, 32, 28)" in done.stdout, done.stderr
