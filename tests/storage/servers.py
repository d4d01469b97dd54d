"""A real S3 server on loopback, and a proxy that adds latency and faults in front of any server.

Tests and benchmarks share these.
"""

import contextlib
import fcntl
import functools
import http.server
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

KEY, SECRET = "feedrail-test-key", "feedrail-test-secret"

# Left to their defaults, the AWS SDKs ask the cloud metadata address for a region and credentials,
# and MinIO looks for updates.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_REGION": "us-east-1",
    "NO_GCE_CHECK": "true",
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "no_proxy": "127.0.0.1",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def s3_server(folder: Path) -> Iterator[int]:
    """Runs MinIO, or moto where that is not on the PATH, and yields its port."""
    port = free_port()
    if shutil.which("minio"):
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
        ready = "/minio/health/cluster"
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        ready = "/moto-api/"
    environment = os.environ | OFFLINE | {"HOME": str(folder)}
    environment |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 90
        while True:
            with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}{ready}"):
                break
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the S3 server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield port
    finally:
        server.kill()
        server.wait()


def s3_client(port: int) -> Any:
    import boto3

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", **keys)


def publish(client: Any, bucket: str, listable: bool = False) -> None:
    """Lets anyone get a bucket's objects."""
    grants = [("s3:GetObject", f"{bucket}/*"), ("s3:ListBucket", bucket)][: 1 + listable]
    rules = [
        {"Effect": "Allow", "Principal": "*", "Action": action, "Resource": f"arn:aws:s3:::{what}"}
        for action, what in grants
    ]
    policy = {"Version": "2012-10-17", "Statement": rules}
    client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))


@contextlib.contextmanager
def web_server(handler: Callable[..., http.server.BaseHTTPRequestHandler]) -> Iterator[int]:
    """Yields the port."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def folder_server(folder: Path) -> contextlib.AbstractContextManager[int]:
    """A web server that lists folders as pages and ignores ranges."""
    return web_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder))


class Request(NamedTuple):
    method: str
    path: str
    query: str
    range: tuple[int, int] | None  # first and last byte


# An HTTP status to answer with; "reset" the connection; "cut" the reply in its body; "stall"
# without an answer; answer "no bucket" or "bad key"; or None to pass the request on.
Fault = int | str | None

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) ([^ ?]+)\??(\S*) HTTP/1\.1\r\n")
_RANGE = re.compile(rb"\r\nrange: bytes=(\d+)-(\d+)", re.IGNORECASE)
_CODES = {403: "AccessDenied", 404: "NoSuchKey", 500: "InternalError", 503: "SlowDown"}
_NAMED = {"no bucket": (404, "NoSuchBucket"), "bad key": (403, "InvalidAccessKeyId")}
_PIPE_BYTES = 1 << 20


class Proxy:
    """Notes each request in `requests`, delays it by `latency` and asks `fault` what to do."""

    def __init__(self, upstream_port: int, latency: float = 0):
        self.latency = latency
        self.fault: Callable[[Request], Fault] = lambda request: None
        self.requests: list[Request] = []
        self._upstream = ("127.0.0.1", upstream_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self._clients: set[socket.socket] = set()
        self._lock = threading.Lock()
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Proxy":
        return self

    def __exit__(self, *_: object) -> None:
        for each in [self._listener, *self._clients.copy()]:
            _hang_up(each)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.add(client)
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        cutting = threading.Event()
        with client, socket.create_connection(self._upstream) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=_relay, args=[server, client, cutting], daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                self._forward(client, server, cutting)
            _hang_up(server)
            replies.join()
        self._clients.discard(client)

    def _forward(
        self, client: socket.socket, server: socket.socket, cutting: threading.Event
    ) -> None:
        while data := client.recv(1 << 16):
            fault = None
            if line := _REQUEST.match(data):  # else it is more of a body
                span = _RANGE.search(data)
                method, path, query = (unquote(part.decode()) for part in line.groups())
                request = Request(method, path, query, span and (int(span[1]), int(span[2])))
                with self._lock:
                    self.requests.append(request)
                    fault = self.fault(request)
                time.sleep(self.latency)
            if fault == "reset":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            if fault == "stall":
                continue
            if isinstance(fault, int) or fault in _NAMED:
                client.sendall(_refusal(fault, with_body=method != "HEAD"))
                client.shutdown(socket.SHUT_WR)
                while client.recv(1 << 16):
                    pass
                return
            if fault == "cut":
                cutting.set()
            server.sendall(data)


def _refusal(fault: int | str, with_body: bool) -> bytes:
    status, code = _NAMED.get(fault, (fault, _CODES.get(fault)))
    body = f"<Error><Code>{code}</Code></Error>" if code else ""
    head = f"HTTP/1.1 {status} Fault\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body * with_body).encode()


def _relay(server: socket.socket, client: socket.socket, cutting: threading.Event) -> None:
    """Passes replies on inside the kernel, so that a benchmark does not measure the proxy."""
    outlet, inlet = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with contextlib.suppress(OSError):
        while size := os.splice(server.fileno(), inlet, _PIPE_BYTES):
            if cutting.is_set():
                head, gap, body = os.read(outlet, size).partition(b"\r\n\r\n")
                client.sendall(head + gap + body[: len(body) // 2])
                break
            while size:
                size -= os.splice(outlet, client.fileno(), size)
    os.close(outlet)
    os.close(inlet)
    if client.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 8) == bytes(8):
        _hang_up(client)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
