"""The package's imports point one way."""

import ast
import graphlib
from pathlib import Path

import wellhead
from wellhead._parsing import tree_of

PACKAGE = Path(wellhead.__file__).parent
# Each may import from those after it, as docs/internals.md has them.
LAYERS = [
    ["yaml"],
    ["__init__", "_yaml"],
    ["testing", "_kafka", "_tail"],
    ["_batches", "_files"],
    ["_rows"],
    ["_read", "_watch"],
    ["_state"],
    ["_exported"],
    ["_contracts", "_beam"],
    ["_arguments", "_log", "_main_classes", "_pickled_paths"],
    ["_parsing", "_time", "_native"],
]


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


FILES = {name_of(path): path for path in PACKAGE.rglob("*.py")}
MODULES = {*FILES, "wellhead._native"}


def imports_of(path):
    """All of them: within functions and for type checkers too."""
    for node in ast.walk(tree_of(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            if name.partition(".")[0] == "wellhead":
                owner = name.rpartition(".")[0]
                candidates = [name, f"{name}.__init__", owner, f"{owner}.__init__"]
                yield next(module for module in candidates if module in MODULES)


IMPORTS = {name: set(imports_of(path)) for name, path in FILES.items()}


def test_no_modules_import_each_other():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_imports_between_folders_point_down():
    depths = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}
    pairs = {(a, b) for a, imported in IMPORTS.items() for b in imported}
    folders = {(a, b): (a.split(".")[1], b.split(".")[1]) for a, b in pairs}
    assert [p for p, (a, b) in folders.items() if a != b and depths[a] >= depths[b]] == []


def test_only_the_beam_folder_imports_beams_worker_and_internals():
    private = ("apache_beam.internal", "apache_beam.runners", "apache_beam.portability")
    users = {name for name, path in FILES.items() if any(map(path.read_text().count, private))}
    assert {name.split(".")[1] for name in users} == {"_beam"}
