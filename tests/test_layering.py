"""The C++ folders and the Python subpackages use only what docs/architecture.md lets them."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ENGINE = Path(__file__).parents[1] / "cpp" / "feedrail"
LAYERS = [
    *("options", "core", "stats", "storage", "formats", "operators", "plan"),
    *(f"exec/{name}" for name in ("runtime", "scan", "operators", "write", "compile", "remote")),
    *("jobs", "loader", "api"),
]


def includes(folder):
    return [
        (str(file.relative_to(ENGINE.parent)), name)
        for file in sorted(folder.rglob("*"))
        if file.suffix in (".h", ".cc")
        for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', file.read_text(), re.MULTILINE)
    ]


def test_every_folder_is_a_layer():
    folders = [*ENGINE.glob("*/"), *ENGINE.glob("exec/*")]
    assert {str(path.relative_to(ENGINE)) for path in folders} == {"exec", *LAYERS}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_only_itself_and_those_before_it(layer):
    allowed = tuple(f"feedrail/{name}/" for name in LAYERS[: LAYERS.index(layer) + 1])
    found = includes(ENGINE / layer)
    ours = [(file, name) for file, name in found if name.startswith("feedrail/") or ".." in name]
    assert ours
    assert [(file, name) for file, name in ours if not name.startswith(allowed)] == []


def test_nothing_in_the_engine_knows_of_clusters_but_their_own_folder():
    users = [file for file, name in includes(ENGINE) if name.startswith("feedrail/exec/remote/")]
    assert users and all(file.startswith("feedrail/exec/remote/") for file in users)


def test_the_engine_includes_nothing_of_python():
    python = re.compile(r"Python\.h|(arrow/python|bindings|nanobind|numpy)/")
    assert [(file, name) for file, name in includes(ENGINE) if python.match(name)] == []


def test_only_storage_uses_a_filesystem_of_arrows():
    users = [
        file
        for file, name in includes(ENGINE) + includes(ENGINE.parent / "bindings")
        if name.startswith("arrow/filesystem/") and not name.endswith("type_fwd.h")
    ]
    assert users and all(file.startswith("feedrail/storage/") for file in users)


PACKAGE = Path(__file__).parents[1] / "python" / "feedrail"
# Each subpackage and loose module may import those before it.
PYTHON_LAYERS = [
    "_version",
    "_printable",
    "_errors",
    "_arguments",
    "_conversion",
    "_plan",
    "_storage",
    "_images",
    "_functions",
    "_report",
    "_backends",
    "_loader",
    "_torch",
    "_integrations",
    "_dataset",
    "_readers",
    "xgboost",
    "accelerate",
    "transformers",
    "__init__",
    "_cli",
    "__main__",
]


def python_imports():
    """The package's files that each one imports, in functions and for type checkers too."""

    def file_of(parts):
        path = PACKAGE.parent.joinpath(*parts)
        return next(
            (f for f in (path / "__init__.py", path.with_suffix(".py")) if f.exists()), None
        )

    def names(file):
        package = file.parent.relative_to(PACKAGE.parent).parts
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                module = [*base, *(node.module.split(".") if node.module else ())]
                for alias in node.names:
                    if alias.name != "_core":
                        yield [*module, alias.name] if file_of([*module, alias.name]) else module

    def imported(file):
        for parts in names(file):
            # A module's packages are imported with it, except those that the importer is in.
            for end in range(1, len(parts) + 1):
                found = file_of(parts[:end])
                if found and (end == len(parts) or found.parent not in file.parents):
                    yield found.relative_to(PACKAGE)

    return {file.relative_to(PACKAGE): set(imported(file)) for file in PACKAGE.rglob("*.py")}


def python_layer(file):
    return file.parts[0].removesuffix(".py")


def test_every_subpackage_and_loose_module_is_a_layer():
    assert set(map(python_layer, python_imports())) == set(PYTHON_LAYERS)


def test_a_python_layer_imports_only_itself_and_those_before_it():
    edges = [(file, other) for file, others in python_imports().items() for other in others]
    assert edges
    assert [
        f"{file} imports {other}"
        for file, other in edges
        if PYTHON_LAYERS.index(python_layer(other)) > PYTHON_LAYERS.index(python_layer(file))
    ] == []


def test_python_modules_import_each_other_in_no_cycle():
    graphlib.TopologicalSorter(python_imports()).prepare()


def test_few_python_modules_are_outside_the_subpackages():
    assert len(list(PACKAGE.glob("*.py"))) <= 12


def test_python_looks_into_a_plan_only_to_pickle_it():
    users = [
        file.name
        for file in (ENGINE.parents[1] / "python").rglob("*.py")
        if "_plan.to_json" in file.read_text()
    ]
    assert users == ["planned.py"]
