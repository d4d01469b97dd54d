"""MinIO on loopback with one bucket, for the workloads that read from S3."""

import contextlib
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness.driver import ROOT

sys.path.append(str(ROOT / "tests"))
from storage.servers import KEY, SECRET, Proxy, publish, s3_client, s3_server

BUCKET = "bench"


class Bucket:
    """An empty bucket. Unless it is `public`, it refuses requests that are not signed."""

    def __init__(self, port, public):
        self._port, self._client = port, s3_client(port)
        self.endpoint = f"http://127.0.0.1:{port}"
        self.access = {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}
        self._client.create_bucket(Bucket=BUCKET)
        if public:
            publish(self._client, BUCKET, listable=True)

    def upload(self, folder, files):
        """Stores each file under its path relative to `folder`."""

        def put(file):
            key = str(file.relative_to(folder))
            self._client.put_object(Bucket=BUCKET, Key=key, Body=file.read_bytes())

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, files))
        os.sync()  # so that write-back does not run beside a measurement

    def proxy(self, latency=0):
        return Proxy(self._port, latency)


@contextlib.contextmanager
def minio_bucket(options, public=False):
    """Yields a `Bucket`. The server and its objects last for the `with` block."""
    if not shutil.which("minio"):
        raise SystemExit("This needs minio on the PATH: conda-forge has it as minio-server.")
    options.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.data) as home, s3_server(Path(home)) as port:
        yield Bucket(port, public)
