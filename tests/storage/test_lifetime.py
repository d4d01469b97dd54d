"""Exits, forks, cancellation and the hosts that are contacted, mostly in fresh processes."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedrail as fr
from formats.zarr.reference import numbers, write
from storage.servers import KEY, SECRET, Proxy

EXITS = int(os.environ.get("FEEDRAIL_EXIT_RUNS", 6))


@pytest.fixture
def where(bucket, tmp_path):
    write(tmp_path / "s.zarr", numbers(40, 2, 1000), chunks=(1, 2, 1000))
    return {"url": bucket.upload(tmp_path / "s.zarr"), "options": bucket.options}


def test_a_script_that_leaves_a_loader_half_consumed_exits_cleanly(bucket, where, script):
    bucket.publish()
    web = {"url": where["url"].replace("s3:/", bucket.proxy.url), "options": None}
    # At the exit some requests are on the wire and some are backing off.
    bucket.proxy.latency = 0.02
    bucket.proxy.fault = lambda request: 503 if "/c/4/" in request.path else None
    source = """
        batches = iter(fr.read_zarr(url, storage_options=options).iter_batches(batch_size=1))
        for _ in range(1 + run % 3):
            next(batches)
    """
    places = [where] * EXITS + [web] * (EXITS // 3)
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(lambda run: script(source, run=run, **places[run]), range(len(places)))
        assert {(done.returncode, done.stderr) for done in runs} == {(0, "")}


def test_a_child_forked_after_s3_was_used_reads_and_harms_nothing(where, script, tmp_path):
    source = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        dataset = fr.read_zarr(url, storage_options=options)
        batches = iter(dataset.iter_batches(batch_size=1))
        next(batches)
        if os.fork() == 0:
            for each in (dataset, fr.read_zarr(url, storage_options=options)):
                print(len(each.take_all()))
            print(len(fr.read_zarr(local).take_all()))
            sys.exit(0)
        print(os.wait()[1], len(list(batches)), len(dataset.take_all()))
    """
    done = script(source, local=str(tmp_path / "s.zarr"), **where)
    assert done.stdout.split() == ["40", "40", "40", "0", "39", "40"], done.stderr


def test_a_child_forked_before_s3_was_used_reads(where, script):
    source = """
        import os
        dataset = fr.read_zarr(url, storage_options=options)
        if os.fork() != 0:
            os.wait()
        print(len(dataset.take_all()))
    """
    assert script(source, **where).stdout.split() == ["40", "40"]


def test_threads_and_descriptors_do_not_accumulate(where, script):
    source = """
        import os
        loader = fr.read_zarr(url, storage_options=options).iter_batches(batch_size=8)
        for epoch in range(12):
            list(loader)
            links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
            # Each pooled connection, of which there are no more than chunks, has up to three.
            pooled = sum(":[" in link for link in links)
            print(len(os.listdir("/proc/self/task")), len(links) - pooled, pooled <= 3 * 50)
    """
    lines = script(source, **where).stdout.splitlines()
    assert len(lines) == 12 and len(set(lines)) == 1 and lines[0].endswith("True")


@pytest.mark.parametrize("fault", [503, "stall"])
def test_closing_interrupts_backoff_and_waits_for_no_server(bucket, where, fault):
    failing = threading.Event()

    def spoil(request):
        if "/c/1/" in request.path:
            failing.set()
            return fault

    bucket.proxy.fault = spoil
    patient = where["options"] | {"retries": 1000, "read_timeout": 1000}
    loader = fr.read_zarr(where["url"], storage_options=patient).iter_batches(batch_size=1)
    batches = iter(loader)
    next(batches)
    assert failing.wait(30)
    closing = threading.Thread(target=loader.close, daemon=True)
    closing.start()
    closing.join(20)
    assert not closing.is_alive()


def test_ctrl_c_interrupts_the_retries_of_an_open(bucket, where, script):
    bucket.proxy.fault = lambda request: 503
    source = """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        dataset = fr.read_zarr(url, storage_options=options | {"retries": 1000})
        try:
            signal.setitimer(signal.ITIMER_REAL, 1)
            dataset.schema()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert script(source, **where).stdout == "interrupted\n"


@pytest.mark.parametrize("credentials", [{"anon": True}, {"key": KEY, "secret": SECRET}])
def test_only_the_given_endpoint_is_contacted(bucket, server, where, script, credentials):
    bucket.publish()
    source = "print(len(fr.read_zarr(url, storage_options=options).take_all()))"
    options = credentials | {"endpoint_url": bucket.proxy.url}
    # Every other address that the SDK knows is moved to a decoy on loopback.
    with Proxy(server[0]) as decoy:
        decoy.fault = lambda request: 404
        env = {k: v for k, v in os.environ.items() if "REGION" not in k}
        for name in ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_CONTAINER_CREDENTIALS_FULL_URI"):
            env[name] = decoy.url
        env |= {"AWS_ENDPOINT_URL": decoy.url, "AWS_ENDPOINT_URL_S3": decoy.url}
        done = script(source, url=where["url"], options=options, env=env)
    assert (done.stdout, decoy.requests) == ("40\n", []), done.stderr


def test_an_endpoint_that_refuses_connections_is_a_storage_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        options = {"anon": True, "endpoint_url": url, "retries": 1}
        for reader in (fr.read_zarr, fr.read_parquet):
            with pytest.raises(fr.StorageError, match="s3://bucket/key.*connect"):
                reader("s3://bucket/key", storage_options=options).count()


def test_local_reads_load_no_cloud_library(where, script, tmp_path):
    source = """
        import sys
        fr.read_zarr(path).take_all()
        print("libcurl" in open("/proc/self/maps").read(), "fsspec" in sys.modules)
    """
    assert script(source, path=str(tmp_path / "s.zarr")).stdout == "False False\n"
