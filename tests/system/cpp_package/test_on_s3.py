import json
import subprocess
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

import feedrail as fr
from storage.servers import KEY, SECRET


def test_a_program_reads_and_writes_s3_and_keeps_a_cache(
    build_project, bucket, tmp_path, monkeypatch
):
    program = build_project(Path(__file__).parent / "on_s3") / "on_s3"
    library = next(Path(pa.__file__).parent.glob("libarrow_s3.so*"))
    endpoint = urlsplit(bucket.proxy.url).netloc
    query = urlencode({"scheme": "http", "region": "us-east-1", "endpoint_override": endpoint})
    uri = f"s3://{KEY}:{SECRET}@{bucket.name}?{query}"
    table = pa.table({"id": range(5000)})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=1000)
    bucket.put("in/rows.parquet", (tmp_path / "rows.parquet").read_bytes())
    monkeypatch.setenv("FEEDRAIL_CACHE_DIR", str(tmp_path / "cache"))

    def copy(source, target):
        command = [program, library, uri, f"{bucket.url}/{source}", f"{bucket.url}/{target}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    first = copy("in", "first")
    assert first.returncode == 0, first.stderr
    assert json.loads(first.stdout)["iterator"]["rows"] == 5000
    fetched = len(bucket.gets("rows.parquet"))
    assert copy("in", "second").returncode == 0
    assert len(bucket.gets("rows.parquet")) == fetched > 0
    for name in ("first", "second"):
        written = fr.read_tfrecords(f"{bucket.url}/{name}", storage_options=bucket.options)
        assert written.to_arrow().to_pydict() == table.to_pydict()

    absent = copy("absent", "third")
    assert absent.returncode == 1 and f"{bucket.url}/absent" in absent.stderr
    assert SECRET not in absent.stderr
