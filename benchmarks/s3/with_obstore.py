"""obstore reading a folder of objects, `window` at a time, with asyncio or on threads.

It neither orders the objects nor copies them into columns, which is less work than Feedrail does.
"""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from obstore.store import S3Store

from benchmarks.s3.data import BATCH_SIZE, measure


def _with_asyncio(store, objects, window, pinned, deliver):
    async def work():
        for meta in objects:
            if pinned:
                reply = await store.get_async(meta["path"], options={"if_match": meta["e_tag"]})
                deliver(await reply.bytes_async())
            else:  # one wait instead of two, but it takes no condition
                deliver(await store.get_range_async(meta["path"], start=0, end=meta["size"]))

    async def work_together():
        await asyncio.gather(*(work() for _ in range(window)))

    asyncio.run(work_together())


def _with_threads(store, objects, window, pinned, deliver):
    def work():
        for meta in objects:
            if pinned:
                deliver(store.get(meta["path"], options={"if_match": meta["e_tag"]}).bytes())
            else:
                deliver(store.get_range(meta["path"], start=0, end=meta["size"]))

    with ThreadPoolExecutor(window) as pool:
        for worker in [pool.submit(work) for _ in range(window)]:
            worker.result()


def _prefetched(fetch, count):
    """Batches of what `fetch(deliver)` gets in the background, however far ahead that runs."""
    arrived = queue.SimpleQueue()

    def take():
        if (contents := arrived.get()) is None:
            raise fetching.exception()
        return contents

    with ThreadPoolExecutor(1) as background:
        fetching = background.submit(fetch, arrived.put)
        fetching.add_done_callback(lambda _: arrived.put(None))
        for start in range(0, count, BATCH_SIZE):
            yield [take() for _ in range(min(BATCH_SIZE, count - start))]


def read(bucket, folder, access, window, threads=False, as_loader=False, verify=False, step=None):
    """Drops each object as it comes or, `as_loader`, sends If-Match and prefetches batches."""

    def epoch(consume):
        store = S3Store(
            bucket,
            endpoint=access["endpoint_url"],
            region="us-east-1",
            access_key_id=access["key"],
            secret_access_key=access["secret"],
            client_options={"allow_http": True},
        )
        objects = store.list(folder).collect()
        method = _with_threads if threads else _with_asyncio
        fetch = partial(method, store, iter(objects), window, as_loader)
        if as_loader:
            for batch in _prefetched(fetch, len(objects)):
                consume(batch)
        else:
            fetch(lambda contents: consume([contents]))

    return measure(epoch, verify, step)
