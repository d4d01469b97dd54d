"""Checks that a node has the driver's version of a package."""

from collections.abc import Callable

from ..._version import __version__


def make_check(package: str = "Feedrail", wanted: str = __version__) -> Callable[[], str | None]:
    """A function that says what is wrong with the process that calls it, if anything is.

    It is a closure, which Ray sends by value, so it runs where the package cannot be imported.
    """

    def check() -> str | None:
        import importlib
        import socket
        import sys

        import ray

        try:
            found = getattr(
                importlib.import_module(package.lower()), "__version__", "of no version"
            )
        except Exception as error:
            problem = f"cannot import {package} ({type(error).__name__}: {error})"
        else:
            if found == wanted:
                return None
            problem = f"has {package} {found}"
        return (
            f"the Ray node {socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]}) "
            f"{problem}, but the driver runs {package} {wanted}. Install that version for "
            f"{sys.executable} on every node, or name its wheel in the job's runtime_env."
        )

    return check
