"""Imports point one way."""

import ast

from tests.support.programs import ROOT

LAYERS = [
    *("version", "errors", "lru", "dtypes", "layout", "opcodes", "platform", "l0ops", "kernels"),
    *("planner", "tosa", "viewer", "runtime", "api", "ops", "pytorch", "__init__"),
    *("selftest", "pytest_plugin", "cli", "__main__"),
]


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, second, *_ = f"{prefix}{alias.name}.".split(".")
                if top == "aclnn":
                    yield second if second in LAYERS else "__init__"


def test_no_module_imports_from_a_higher_layer():
    for path in (ROOT / "aclnn").rglob("*.py"):
        own = path.relative_to(ROOT / "aclnn").parts[0].removesuffix(".py")
        assert set(imported_layers(path)) <= set(LAYERS[: LAYERS.index(own) + 1]), path
