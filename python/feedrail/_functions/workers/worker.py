"""A worker process, from its start to its end."""

import atexit
import contextlib
import gc
import os
import pickle
import sys
import traceback
from typing import NoReturn

import cloudpickle
import pyarrow as pa

from . import lifeline
from .channel import Channel, Hangup
from .context import Context
from .failure import Failure
from .hosted import HostedFunction


def main(channel: int, life: int, inherited: Context | None = None) -> NoReturn:
    """`inherited` is the server's context, in a worker that was forked."""
    status = 0
    try:
        lifeline.attach(life)
        if inherited is not None:
            atexit._clear()  # what the server's imports would clean up, the other workers still use
        gc.enable()
        _serve(Channel.adopt(channel), inherited or Context.inherited())
    except Hangup:
        pass
    except BaseException:
        traceback.print_exc()
        status = 1
    # The user's objects and exit handlers get their turn. Tearing down the modules too would
    # copy every shared page, for nothing.
    gc.collect()
    atexit._run_exitfuncs()
    flush_output()
    os._exit(status)


def _serve(channel: Channel, inherited: Context) -> NoReturn:
    context, _ = channel.receive()
    context.replace(inherited)
    _size_thread_pools(context.threads)
    _seed_afresh()
    function = HostedFunction(channel)
    reply: tuple[str, object]
    while True:
        request, descriptors = channel.receive()
        try:
            match request:
                case ("run", task):
                    reply = "done", cloudpickle.dumps(pickle.loads(task)())
                case ("load", pickled):
                    function.load(pickled)
                    reply = "done", None
                case ("apply", *arguments):
                    reply = "done", function.apply(descriptors, *arguments)
        except Hangup:
            raise
        except BaseException as error:
            reply = "failed", Failure.of(error)
        flush_output()
        channel.send(reply)


def _size_thread_pools(threads: int) -> None:
    """Widens the libraries that the server loaded with one thread. Others read the variables."""
    pa.set_cpu_count(threads)
    if threads > 1:
        import threadpoolctl

        threadpoolctl.threadpool_limits(threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)


def _seed_afresh() -> None:
    """Every fork has the server's generators. Python's own `random` sees to itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
