"""Uses an installed Feedrail, in an environment that holds nothing but what it depends on."""

import functools
import http.server
import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedrail as fr

ROWS = [{"id": n, "square": n * n} for n in range(1000)]


def add_square(batch):
    return {**batch, "square": batch["id"] ** 2}


def check_files():
    package = Path(fr.__file__).parent
    assert package.is_relative_to(sys.prefix), package
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    maps = Path("/proc/self/maps").read_text().splitlines()
    arrow = {Path(line.split(maxsplit=5)[-1]).parent for line in maps if "/libarrow" in line}
    assert arrow == {Path(pa.__file__).parent.resolve()}, arrow


def check_formats(folder):
    dataset = fr.range(len(ROWS), override_num_blocks=4).map_batches(add_square)
    for name in ("parquet", "tfrecords", "csv", "json"):
        getattr(dataset, f"write_{name}")(folder / name)
        assert getattr(fr, f"read_{name}")(folder / name).take_all() == ROWS, name
    assert pq.read_table(folder / "parquet").to_pylist() == ROWS


def check_storage(folder):
    """A web server stands in for each cloud, whose libraries must find their credentials."""
    (folder / "bucket").mkdir()
    (folder / "bucket/rows.txt").write_text("row\n")
    (folder / "account").symlink_to(folder)
    (folder / "aws").write_text("[default]\naws_access_key_id = a\naws_secret_access_key = b\n")
    os.environ |= {"AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws"), "no_proxy": "127.0.0.1"}
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "default"}
    for module in ("azure.identity", "google.auth.transport.requests"):
        importlib.import_module(module)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = {"endpoint_url": f"http://127.0.0.1:{server.server_port}", "retries": 1}
        azure = {"account_name": "account", "account_key": "a2V5"}
        for scheme, options in [("s3", {}), ("gs", {"token": "text"}), ("az", azure)]:
            url = f"{scheme}://bucket/rows.txt"
            rows = fr.read_text(url, storage_options=endpoint | options).take_all()
            assert rows == [{"text": "row"}], scheme
        server.shutdown()


def check_workers():
    dataset = fr.range(len(ROWS)).map_batches(add_square, compute="processes").shuffle(seed=1)
    batches = list(dataset.iter_batches(batch_size=100))
    squares = np.concatenate([batch["square"] for batch in batches]).tolist()
    assert squares != sorted(squares) == [row["square"] for row in ROWS]
    assert "map_batches(add_square)" in str(dataset.stats())


def check_command(folder):
    command = [Path(sys.prefix, "bin/feedrail"), "inspect", folder / "parquet", "--json"]
    assert json.loads(subprocess.check_output(command))["rows"] == len(ROWS)


if __name__ == "__main__":
    check_files()
    check_workers()
    with tempfile.TemporaryDirectory() as scratch:
        check_formats(Path(scratch))
        check_command(Path(scratch))
        check_storage(Path(scratch))
    print(f"The installed package works with NumPy {np.__version__} and pyarrow {pa.__version__}.")
