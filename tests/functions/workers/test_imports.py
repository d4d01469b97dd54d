"""How the user's code gets to the workers, and what the server imports for them."""

import functools
import importlib
import os
import random
import sys
import threading
from textwrap import dedent

import numpy as np
import psutil
import pytest

import feedrail as fr
from feedrail._core import cores
from functions.workers.support import ask, column, on_workers, wait_until

RECORDS_IMPORTER = """
    import os
    IMPORTER = os.getpid()

    def report(_=None):
        return {"importer": [IMPORTER], "server": [os.getppid()]}
"""


def define(source):
    """The function `f` of `source`, as a notebook's cell would define it."""
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return namespace["f"]


def test_lambdas_closures_and_classes_of_a_script_need_no_main_guard(start_script):
    script = start_script("""
        print("top level")
        OFFSET = 100

        def scale_by(factor):
            return lambda batch: {"id": batch["id"] * factor}

        class Shift:
            def __init__(self, by):
                self.by = by

            def __call__(self, row):
                return {"id": row["id"] + self.by + OFFSET}

        dataset = fr.range(3).map_batches(scale_by(2), compute="processes")
        dataset = dataset.map(Shift, fn_constructor_args=(10,), compute="processes")
        print([int(row["id"]) for row in dataset.take_all()])
    """)
    assert script.stdout.read() == "top level\n[110, 112, 114]\n"


def test_cached_functions_and_properties_of_a_script_travel(start_script):
    script = start_script("""
        import functools

        @functools.lru_cache(maxsize=50)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        class Look:
            @functools.cached_property
            def table(self):
                return [self.entry(n) for n in (10, 80)]

            @functools.cache
            def entry(self, n):
                return fibonacci(n)

            def __call__(self, row):
                assert self.table is self.table and fibonacci.cache_info().maxsize == 50
                return {"id": self.table[row["id"]]}

        print([int(row["id"]) for row in fr.range(2).map(Look, compute="processes").take_all()])
    """)
    assert script.stdout.read() == "[55, 23416728348467685]\n"


def test_a_cached_function_of_a_module_is_that_modules_own(write_module):
    name = write_module("""
        import functools
        f = functools.cache(lambda: 1)

        @functools.cache
        def load():
            return object()
    """)
    module = importlib.import_module(name)
    load, nameless = module.load, module.f

    def check(_):
        return {"same": [load() is module.load() and nameless() == 1]}

    assert fr.range(1).map_batches(check, compute="processes").take_all() == [{"same": True}]


def test_a_module_that_parses_the_command_line_sees_the_scripts(
    fresh_server, write_module, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["train.py", "--size", "224"])
    name = write_module("""
        import argparse, sys
        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=32)
        SIZE = parser.parse_args().size

        def report(_):
            return {"size": SIZE, "script": sys.argv[0]}
    """)
    dataset = fr.range(1).map(importlib.import_module(name).report, compute="processes")
    assert dataset.take_all() == [{"size": 224, "script": "train.py"}]


@pytest.mark.parametrize(
    "source",
    [
        "from NAME import report as f",
        "import NAME\nf = lambda _: NAME.report()",
        "def f(_):\n import NAME\n return NAME.report()",
        "def g():\n from NAME import report\n return report()\nf = lambda _: g()",
        "class f:\n def __init__(self):\n  import NAME\n  self.go = NAME.report\n"
        " def __call__(self, _):\n  return self.go()",
    ],
    ids=["its own module", "a global", "inside", "inside a helper", "inside a constructor"],
)
def test_a_module_that_the_function_uses_is_imported_by_the_server(write_module, source):
    dataset = on_workers(define(source.replace("NAME", write_module(RECORDS_IMPORTER))))
    assert all(row["importer"] == row["server"] for row in dataset.take_all())


def test_preload_imports_in_the_server_before_any_dataset(write_module, tmp_path, fresh_server):
    name = write_module(RECORDS_IMPORTER + f"\n    open({str(tmp_path / 'done')!r}, 'x').close()")
    fr.preload(name)
    wait_until((tmp_path / "done").exists)
    (importer,) = set(ask(lambda: importlib.import_module(name).IMPORTER))
    assert psutil.Process(importer).ppid() == os.getpid()


@pytest.mark.parametrize(
    ("name", "error"),
    [("no_such_module", ModuleNotFoundError), ("a b", ValueError), (os, TypeError)],
)
def test_preload_refuses_what_is_no_module_name(name, error):
    with pytest.raises(error, match="preload"):
        fr.preload(name)


def test_an_import_waits_for_the_variable_that_the_function_sets_before_it(write_module):
    name = write_module("import os; SEEN = os.environ.get('CHOICE')")
    source = (
        f"def f():\n import os\n os.environ['CHOICE'] = 'a'\n import {name} as m\n return m.SEEN"
    )
    assert ask(define(source)) == ["a", "a"]


def test_a_failing_import_is_raised_only_if_the_function_reaches_it(write_module):
    name = write_module("raise RuntimeError('broken module')")
    function = define(f"def f(batch, use):\n if use:\n  import {name}\n return batch")
    assert on_workers(function, fn_args=(False,)).count() == 2
    with pytest.raises(RuntimeError, match="broken module"):
        on_workers(function, fn_args=(True,)).take_all()


def test_new_workers_see_a_module_that_was_edited(write_module, tmp_path):
    name = write_module("VALUE = 1")
    question = define(f"def f():\n import {name}\n return {name}.VALUE")
    assert ask(question) == [1, 1]
    write_module("VALUE = 22", name)
    os.utime(tmp_path / f"{name}.py", (0, 0))
    assert ask(question) == [22, 22]


def test_a_module_that_was_loaded_by_hand_travels_with_its_function(start_script, tmp_path):
    (tmp_path / "plug-in.py").write_text("STEP = 5\ndef add(row): return {'id': row['id'] + STEP}")
    script = start_script(f"""
        import importlib.util

        spec = importlib.util.spec_from_file_location("plugin", {str(tmp_path / "plug-in.py")!r})
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        print(fr.range(1).map(plugin.add, compute="processes").take_all()[0]["id"])
    """)
    assert script.stdout.read() == "5\n"


def test_a_module_may_run_a_dataset_while_it_is_imported(write_module, tmp_path):
    name = write_module(f"""
        import feedrail as fr

        open({str(tmp_path / "once")!r}, "x").close()

        def double(row):
            return {{"id": 2 * row["id"]}}

        ROWS = fr.range(2).map(double, compute="processes").take_all()
    """)
    assert importlib.import_module(name).ROWS == [{"id": 0}, {"id": 2}]


def test_a_module_that_calls_preload_starts_no_server_inside_the_server(write_module, fresh_server):
    name = write_module("import feedrail; feedrail.preload('json')" + dedent(RECORDS_IMPORTER))
    rows = on_workers(define(f"def f(_):\n import {name}\n return {name}.report()"))
    assert len(psutil.Process(column(rows, "server")[0]).children()) == 2


def test_a_module_that_starts_a_thread_gets_spawned_workers_and_a_warning(
    write_module, fresh_server
):
    name = write_module("""
        import threading
        THREAD = threading.Thread(target=threading.Event().wait, daemon=True)
        THREAD.start()
    """)
    with pytest.warns(UserWarning, match=f"importing {name} started a thread. It spawns"):
        assert all(ask(define(f"def f():\n import {name}\n return {name}.THREAD.is_alive()")))
    harmless = on_workers(define(f"from {write_module(RECORDS_IMPORTER)} import report as f"))
    assert all(row["importer"] == row["server"] for row in harmless.take_all())


def test_a_module_that_crashes_on_import_ends_in_a_worker_error(write_module, fresh_server):
    name = write_module("import os; os._exit(9)")
    with pytest.warns(UserWarning, match="died"), pytest.raises(fr.WorkerError, match="status 9"):
        ask(define(f"def f():\n import {name}"), 1)


def test_forked_workers_are_seeded_afresh_and_sized_to_their_share(fresh_server, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def probe(_):
        import numpy.random
        import pyarrow
        import threadpoolctl
        import torch

        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        torch.ones(200, 200) @ torch.ones(200, 200)  # would hang in a poisoned fork
        return {
            "draws": np.array([[random.random(), numpy.random.random(), float(torch.rand(1))]]),
            "threads": [sorted({torch.get_num_threads(), pyarrow.cpu_count(), *pools})],
        }

    crowd = on_workers(probe, 2, concurrency=max(2, cores())).take_batch()
    assert len(np.unique(crowd["draws"])) == 6
    assert [list(each) for each in crowd["threads"]] == [[1], [1]]
    share = min(2, cores())
    assert column(on_workers(probe, 1, num_cpus=share), "threads") == [[share]]


def test_what_cannot_be_pickled_is_named():
    guard = threading.Lock()

    class Model:
        def __init__(self, settings):
            self.settings = settings

        def __call__(self, batch):
            return batch

    with_global = define("import threading\nLOCK = threading.Lock()\nf = lambda batch: LOCK")
    for function, options, route in [
        (lambda batch: guard, {}, "variable 'guard'"),
        (with_global, {}, "global 'LOCK'"),
        (Model({"db": guard}), {}, "attribute 'settings' > item 'db'"),
        (functools.partial(print, end=guard), {}, "keywords > item 'end'"),
        (Model, {"fn_constructor_args": (guard,)}, "fn_constructor_args > item 0"),
        (lambda batch, key: batch, {"fn_kwargs": {"key": guard}}, "fn_kwargs > item 'key'"),
    ]:
        with pytest.raises(TypeError, match=f"{route} is a _thread.lock"):
            on_workers(function, **options).take_all()


def test_what_a_worker_prints_is_not_lost(capfd):
    ask(lambda: print("from a worker", end=""), 1)
    assert capfd.readouterr().out == "from a worker"
