"""Pins what is public, since none of it can be taken back after a release.

After a change that is meant, rewrite the pin with `python tests/test_public_api.py`, and bring
docs/api.md up to date.
"""

import argparse
import dataclasses
import inspect
import pickle
import pkgutil
import re
from pathlib import Path

import pytest

import feedrail as fr
import feedrail.accelerate
import feedrail.transformers
import feedrail.xgboost
from feedrail._cli import _make_parser

PIN = Path(__file__).with_name("public_api.txt")
ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/api.md"
MODULES = (fr, feedrail.accelerate, feedrail.transformers, feedrail.xgboost)
PROTOCOLS = ("__arrow_c_stream__", "__enter__", "__exit__", "__iter__", "__len__", "_repr_html_")


def parameters(function):
    """As a caller sees them: without `self`, and without annotations, which may be sharpened."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return re.sub(r"'([^'\"]*)'(?=[,)])", r'"\1"', str(inspect.Signature(bare)))


def members(owner):
    """Those that Feedrail gives the class, by name."""
    found = {}
    for base in reversed(owner.__mro__):
        if base.__module__.partition(".")[0] == "feedrail":
            found |= vars(base)
    if dataclasses.is_dataclass(owner):
        found |= {field.name: field for field in dataclasses.fields(owner)}
    return {name: found[name] for name in sorted(found) if name[0] != "_" or name in PROTOCOLS}


def definitions():
    """Each public thing by its full name, and the class that `to_torch` returns."""
    found = {
        f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in sorted(m.__all__)
    }
    found["to_torch()"] = type(fr.range(1).to_torch())
    for name, value in found.items():
        yield name, value
        if inspect.isclass(value) and name != "feedrail.transformers.Trainer":  # It only overrides.
            yield from ((f"{name}.{key}", member) for key, member in members(value).items())


def keys_of(figures, path):
    if isinstance(figures, list) and figures:
        yield from keys_of(figures[0], f"{path}[]")
    elif isinstance(figures, dict) and not path.endswith("tasks_per_node"):
        for key in sorted(figures):
            yield from keys_of(figures[key], f"{path}.{key}")
    else:
        yield path


def command_line(parser):
    """Each command's operands and flags: how many values they take, their choices and defaults."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name in sorted(action.choices):
                yield from command_line(action.choices[name])
        elif not isinstance(action, argparse._HelpAction):
            words = [", ".join(action.option_strings) or action.metavar]
            if action.option_strings and action.nargs != 0:
                words.append("|".join(action.choices or ["VALUE"]) + "..." * (action.nargs == "+"))
                words += ["(required)"] * action.required
                words += [] if action.default in (None, []) else [f"(default {action.default})"]
            yield f"{parser.prog} {' '.join(words)}"


def variables():
    """Those that the sources name in a string, but for what the benchmark tells its own workers."""
    sources = [*(ROOT / "python").rglob("*.py"), *(ROOT / "cpp").rglob("*.cc")]
    found = {
        name for file in sources for name in re.findall(r'"(FEEDRAIL_\w+[A-Z])"', file.read_text())
    }
    return sorted(name for name in found if not name.startswith("FEEDRAIL_BENCH_"))


def surface():
    for name, value in definitions():
        if inspect.isclass(value) and issubclass(value, BaseException):
            yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
        else:
            yield name + (parameters(value) if inspect.isfunction(value) else "")
    dataset = fr.range(10)
    list(dataset.iter_batches())
    yield from keys_of(dataset.stats().to_dict(), "to_dict()")
    yield from command_line(_make_parser())
    yield from (f"${name}" for name in variables())


def test_names_signatures_statistics_flags_and_variables_are_those_pinned():
    assert list(surface()) == PIN.read_text().splitlines(), __doc__


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_shows_nothing_that_it_does_not_export(module):
    files = [each.name for each in pkgutil.iter_modules(module.__path__)]
    shown = {name for name in [*vars(module), *files] if not name.startswith("_")}
    inner = {each.__name__.removeprefix(f"{module.__name__}.") for each in MODULES}
    assert shown - inner == set(module.__all__)


def test_objects_gain_no_public_attribute_by_being_used():
    dataset = fr.range(10).map(lambda row: row)
    loader, for_torch = dataset.iter_batches(), dataset.to_torch()
    assert list(loader) and list(for_torch)
    for each in (dataset, loader, loader.stats(), for_torch):
        assert [name for name in vars(each) if not name.startswith("_")] == []


@pytest.mark.parametrize("kind", [fr.Dataset, fr.Loader, fr.Stats])
def test_a_class_that_only_feedrail_makes_says_where_to_get_one(kind):
    with pytest.raises(TypeError, match="comes? from"):
        kind()


def test_classes_are_pickled_by_their_public_names():
    for module in MODULES:
        classes = filter(inspect.isclass, (getattr(module, name) for name in module.__all__))
        assert all(b"._" not in pickle.dumps(each, 0) for each in classes)


def test_the_manual_has_every_variable():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in variables() if name not in manual] == []


def split(text):
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|\([^)]*\)|[^, ])+""", text)
    return [item for item in items if item != "*"]


def test_the_reference_has_every_name_with_its_signature():
    page = REFERENCE.read_text()
    groups = dict(re.findall(r"`(\*\*\w+)` is `([^`]*)`", page.replace("\n", " ")))

    def expanded(text):
        return sorted(item for each in split(text) for item in split(groups.get(each, each)))

    documented = [(name, expanded(text)) for name, text in re.findall(r"`(\w+)\(([^`]*)\)`", page)]
    missing = []
    for path, value in definitions():
        name = path.rpartition(".")[2].removesuffix("()")
        if name in PROTOCOLS:
            continue
        if not inspect.isfunction(value):
            missing += [] if re.search(rf"`{name}\b", page) else [path]
        elif (name, expanded(parameters(value)[1:-1])) not in documented:
            missing.append(path + parameters(value))
    assert missing == []


if __name__ == "__main__":
    PIN.write_text("".join(f"{line}\n" for line in surface()))
