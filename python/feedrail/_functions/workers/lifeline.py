"""Ties a child's life to a pipe whose other end its owner holds.

When that end closes, by choice or because the owner was killed, the kernel itself sends SIGKILL to
the child and to all that the child started. So it works in the middle of an import or a native
call, needs no watching thread, and can never hit a reused process id. PR_SET_PDEATHSIG would
follow the thread that started the child, not its process.

A worker that ends first takes its end of the pipe along, so its server kills what it started.
"""

import fcntl
import os
import select
import signal


def attach(descriptor: int) -> None:
    """Takes the pipe's reading end. This process must lead its process group."""
    os.set_inheritable(descriptor, False)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    already_cut = select.poll()
    already_cut.register(descriptor, select.POLLIN)
    if already_cut.poll(0):
        os._exit(1)
