"""Imports point one way: down the layers, and in no circle within one.

Every import counts, inside a function and under TYPE_CHECKING too. So does a string that names one
of our modules, since importlib or sys.modules could be given it.
"""

import ast
import graphlib
import importlib.util

import pytest

from tests.support.programs import ROOT

# From the bottom. docs/architecture.md says what each is for.
LAYERS = [
    *("version", "errors", "lru", "trees"),
    *("dtypes", "layout", "opcodes", "platform", "l0ops", "kernels"),
    *("planner", "tosa", "viewer", "runtime", "api", "ops", "pytorch", "__init__"),
    *("selftest", "pytest_plugin", "cli", "__main__"),
]
# The modules that compute a name to import. Each counts as importing all under the prefixes given.
COMPUTED_IMPORTS = {
    "aclnn": (),  # from a table of strings, which count already
    "aclnn.pytorch.checker.targets": (),  # the user's model
    "aclnn.selftest.table": ("aclnn.selftest.families.",),
}


def lineage(module):
    """The module and the packages that hold it."""
    parts = module.split(".")
    return {".".join(parts[: count + 1]) for count in range(len(parts))}


def names_in(tree, package):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def strings_in(tree):
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {each for each in constants if isinstance(each, str) and "." in each}


def imports_a_computed_name(tree):
    """Whether it may be one of ours. An f-string that starts in another package cannot."""
    for node in ast.walk(tree):
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if called.endswith(("import_module", "__import__")):
            name = node.args[0]
            start = name.values[0] if isinstance(name, ast.JoinedStr) else name
            if not isinstance(start, ast.Constant) or start.value.startswith("."):
                return True
            if start is not name and start.value.startswith("aclnn"):
                return True
    return False


def read_package(root):
    """For each module of the package `aclnn` under `root`, its syntax and its own package."""
    found = {}
    for path in (root / "aclnn").rglob("*.py"):
        *package, stem = path.relative_to(root).with_suffix("").parts
        name = ".".join(package if stem == "__init__" else (*package, stem))
        found[name] = ast.parse(path.read_text()), ".".join(package)
    return found


def import_graph(modules):
    graph = {}
    for module, (tree, package) in modules.items():
        graph[module] = imported = set()
        for name in (*names_in(tree, package), *strings_in(tree) & modules.keys()):
            if ours := lineage(name) & modules.keys():
                # The packages above the importer are running already, unless it names one.
                imported |= (ours - lineage(module)) | {max(ours, key=len)}
        imported |= {each for each in modules if each.startswith(COMPUTED_IMPORTS.get(module, ()))}
        imported.discard(module)
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def upward_imports(graph):
    def layer(module):
        return LAYERS.index(f"{module}.__init__".split(".")[1])

    return [(low, high) for low in graph for high in graph[low] if layer(high) > layer(low)]


@pytest.fixture(scope="module")
def modules():
    return read_package(ROOT)


def test_no_module_imports_from_a_higher_layer(modules):
    assert not upward_imports(import_graph(modules))


def test_no_modules_import_each_other(modules):
    circle = circle_in(import_graph(modules))
    assert not circle, " imports ".join(circle)


def test_no_other_module_imports_by_a_computed_name(modules):
    computed = {name for name, (tree, _) in modules.items() if imports_a_computed_name(tree)}
    assert computed == COMPUTED_IMPORTS.keys()


@pytest.mark.parametrize(
    "disguise",
    [
        "from aclnn.runtime.high import thing",
        "from aclnn.runtime import high",
        "from ..runtime import high",
        "def late():\n    import aclnn.runtime.high",
        "if TYPE_CHECKING:\n    from aclnn.runtime.high import Thing",
        "importlib.import_module('aclnn.runtime.high')",
        "from aclnn import thing",
    ],
)
def test_a_planted_import_is_seen(disguise, tmp_path):
    sources = {
        "__init__": "from aclnn.runtime.high import thing",
        "runtime/high": "import aclnn.planner.low",
        "planner/low": disguise,
    }
    for name, source in sources.items():
        path = tmp_path / "aclnn" / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
    graph = import_graph(read_package(tmp_path))
    assert {"aclnn.planner.low", "aclnn.runtime.high"} <= set(circle_in(graph))
    assert [low for low, _ in upward_imports(graph)] == ["aclnn.planner.low"]
