"""multiprocessing's fork server, with torch and the workers' own code preloaded."""

import multiprocessing

from benchmarks.workers.work import WORKERS, import_torch

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", __name__])
_workers = []


def _work(connection):
    connection.send(import_torch())
    connection.recv()


def start():
    for _ in range(WORKERS):
        ours, theirs = _context.Pipe()
        process = _context.Process(target=_work, args=(theirs,))
        process.start()
        _workers.append((process, ours))
    return [connection.recv() for _, connection in _workers]


def stop():
    while _workers:
        process, connection = _workers.pop()
        connection.send(None)
        process.join()
