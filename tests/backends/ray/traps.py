"""Ways to have a node removed, or a worker held, in the middle of its work."""

import contextlib
import ctypes
import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

from fsspec.implementations.local import LocalFileSystem

from backends.ray.support import this_node
from functions.workers.support import wait_until


class Trap:
    """Holds work on the other nodes until some has reached the doomed one."""

    def __init__(self, folder, node):
        self.node = node.node_id
        self.reached, self.removed = folder / "reached", folder / "removed"

    def hang_there(self):
        if this_node() == self.node:
            self.reached.touch()
            time.sleep(600)
        wait_until(self.reached.exists)

    @contextlib.contextmanager
    def removing(self, cluster, node, when=None):
        def remove():
            wait_until(when or self.reached.exists)
            cluster.remove_node(node)
            self.removed.touch()

        with ThreadPoolExecutor(1) as thread:
            removal = thread.submit(remove)
            yield
            removal.result()


class Stalling(LocalFileSystem):
    """On the doomed node, it writes half a file and hangs."""

    def __init__(self, trap):
        super().__init__()
        self.trap = trap

    def _open(self, path, mode="rb", **options):
        if path.endswith(".tmp"):
            with open(path, "wb") as half:
                half.write(b"PAR1")
            self.trap.hang_there()
        return super()._open(path, mode, **options)


class Freezing(LocalFileSystem):
    """It begins a file, and keeps the GIL until it can lock `lock`. No cancelling ends that."""

    def __init__(self, lock):
        super().__init__()
        self.lock = lock

    def _open(self, path, mode="rb", **options):
        opened = super()._open(path, mode, **options)
        if path.endswith(".tmp"):
            with open(self.lock) as lock:
                ctypes.PyDLL(None).flock(lock.fileno(), fcntl.LOCK_SH)
        return opened
