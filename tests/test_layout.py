"""Rules for the structure of `gateway/`. The order of its layers is checked by import-linter, in pyproject.toml."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def modules():
    """Return the syntax tree of every module, by its path."""
    files = sorted((ROOT / "gateway").rglob("*.py"))
    assert files
    return {file.relative_to(ROOT): ast.parse(file.read_bytes()) for file in files}


def test_no_two_classes_share_a_name(modules):
    places = defaultdict(list)
    for path, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                # A search for `Entry` also finds `_Entry`, so the underscore does not make it another name.
                places[node.name.lstrip("_")].append(f"{path}:{node.lineno}")
    shared = {name: found for name, found in places.items() if len(found) > 1}
    assert not shared, "Give each of these classes a name that says which one it is."


def test_every_module_and_package_has_a_docstring(modules):
    undocumented = [str(path) for path, tree in modules.items() if not ast.get_docstring(tree)]
    assert not undocumented, "Say what each is for. A package's `__init__.py` also says where to start reading."


def test_modules_do_not_import_each_other_in_a_circle():
    # The graph includes imports inside functions and under TYPE_CHECKING, which hide a circle without removing it.
    graph = grimp.build_graph("gateway", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
    assert any(imports.values())
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        pytest.fail(f"{circle}. Move what these modules share into one that imports none of them.", pytrace=False)
