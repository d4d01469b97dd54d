"""Runs every block of Python and every `feedrail` command in the manual, each page's in order."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import feedrail as fr
import feedrail.xgboost
from feedrail._cli import _parse, main
from system.manual.pages import PAGES, ROOT, examples_of
from system.manual.settings import SETTINGS, common_names, records

# Each is known by its page and a piece of its text.
CANNOT_RUN = {
    ("workers.md", "class Embed"): "needs two GPUs",
    ("ray.md", "map_batches(Embed"): "needs two GPUs, and downloads a package",
    ("ray-training.md", "TorchTrainer("): "needs eight GPUs; examples/ray_train.py runs on CPUs",
    ("ray-training.md", "RAY_ADDRESS=http://head"): "needs another machine's cluster",
}
RUN_ELSEWHERE = (
    "migrating.md",  # With the snippets in its tables, by test_migrating.py.
    "hugging-face.md",  # On two processes, by integrations/hugging_face.
)
ON_RAY = ("ray.md", "ray-training.md")
FOR_A_SMALL_CLUSTER = {"num_workers=10": "num_workers=2", "cpus_per_worker=12": "cpus_per_worker=1"}

LOCAL = [page for page in PAGES if examples_of(page) and page not in (*RUN_ELSEWHERE, *ON_RAY)]


def runnable(page):
    pieces = [piece for where, piece in CANNOT_RUN if where == page]
    return [each for each in examples_of(page) if not any(piece in each.text for piece in pieces)]


@pytest.fixture
def names(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    yield common_names() | (SETTINGS.get(page, records)() or {})
    fr.shutdown()


def run(page, names, replacements):
    for example in runnable(page):
        text = example.text
        assert "://" not in text.replace("s3://bucket/", ""), "it could reach a real host"
        for written, actual in replacements.items():
            text = text.replace(written, actual)
        if not example.is_python:
            assert text.startswith("feedrail ") and main(example._replace(text=text).arguments) == 0
            continue
        # One statement at a time, since a lazy dataset that is replaced would never have run.
        for statement in ast.parse(text).body:
            before = dict(names)
            exec(compile(ast.Module([statement], []), page, "exec"), names)
            for name, value in list(names.items()):
                if isinstance(value, fr.Dataset) and value is not before.get(name):
                    assert value.take(1), ast.unparse(statement)


@pytest.mark.parametrize("page", LOCAL)
def test_a_pages_examples_run(page, names, request, monkeypatch):
    replacements = {}
    if any("s3://" in example.text for example in runnable(page)):
        bucket = request.getfixturevalue("bucket")
        key, secret, endpoint = (bucket.options[each] for each in ("key", "secret", "endpoint_url"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        names |= {"key": key, "secret": secret, "endpoint": endpoint}
        for folder in Path("bucket").glob("*"):
            bucket.upload(folder)
        bucket.publish()
        replacements = {"s3://bucket": bucket.url}
    run(page, names, replacements)


@pytest.mark.parametrize("page", ON_RAY)
def test_a_pages_examples_run_on_ray(ray_cluster, page, names, tmp_path):
    # A folder for the bucket: the cluster's workers lack the variables that lead to the S3 server.
    run(page, names, {"s3://bucket": str(tmp_path / "bucket"), **FOR_A_SMALL_CLUSTER})


@pytest.mark.parametrize(("page", "piece"), CANNOT_RUN)
def test_an_example_that_cannot_run_here_fits_the_signatures(page, piece):
    (example,) = [each for each in examples_of(page) if piece in each.text]
    if not example.is_python:
        assert _parse(example.arguments).run
        return
    checked = 0
    for call in ast.walk(ast.parse(example.text)):
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
            continue
        owner = ast.unparse(call.func.value)
        if owner in ("fr", "frx"):
            function = getattr(fr if owner == "fr" else feedrail.xgboost, call.func.attr)
        elif re.match(r"fr\.|ds\b|config\['dataset'\]", owner):
            function = getattr(fr.range(1), call.func.attr)
        else:
            continue
        inspect.signature(function).bind(*call.args, **{each.arg: each for each in call.keywords})
        checked += 1
    assert checked


def test_every_script_among_the_examples_has_a_test():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    scripts = [script.name for script in (ROOT / "examples").glob("*.py")]
    assert scripts and [name for name in scripts if f'{name}"' not in tests] == []
