"""Worker processes, forked from a server that has done their imports for them.

In the user's process:
    function     runs a user's function on a pool, batch by batch, and recovers from crashes
    pool         a set of workers that lasts; also runs any callable in one
    resources    how many workers, with which cores and GPUs
    fitting      how many fit on a machine, which holds for Ray's nodes too
    launcher     chooses and starts servers
    handles      one server and one worker, as their owner sees them
    pickling     packs functions, with the modules that they need

In the children:
    server       imports, forks and reaps
    worker       answers its owner's requests
    hosted       the worker's half of `function`

On both sides: channel, arena, context, failure, lifeline, modules.
"""


def preload(*modules: str) -> None:
    """Starts the server of the process workers, and has it import `modules` for them.

    Returns at once, so call it early: the imports then overlap with your own. Workers are forked
    from the server and share its memory. Modules that a function is seen to use need no naming.

    Raises:
        ModuleNotFoundError: A module is not installed.
    """
    from . import launcher

    launcher.preload(modules)


def shutdown() -> None:
    """Ends all worker processes and their server, and forgets what was preloaded.

    Datasets stay usable: the next batch that needs a worker starts one, with a new instance if the
    function is a class. It also happens at exit.
    """
    from . import pool

    pool.shutdown()
