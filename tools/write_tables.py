"""Writes the manual's tables of operators and of their options, from the definitions."""

import inspect
import re
from pathlib import Path

from aclnn.api import checks
from aclnn.api.definition import REGISTRY
from aclnn.api.parameters import KINDS
from aclnn.platform.declarations import DECLARATIONS

DOCS = Path(__file__).parent.parent / "docs"
# A mark, which may name the modules of `aclnn.ops` that its table lists, and the table so far.
TABLE = re.compile(
    r"(<!-- `make derived` writes the next table(?:\.|, from: (.*)) -->\n)(?:\n(?:\|.*\n)+)?"
)
RELATIONS = {
    None: "own",
    checks.same: "same",
    checks.matching: "matching",
    checks.exact: "exact",
    checks.castable: "cast",
    checks.listed: "listed",
    checks.floating: "float",
    checks.boolean: "bool",
}


def summary(function):
    """The first paragraph of its docstring."""
    return " ".join(inspect.cleandoc(function.__doc__).partition("\n\n")[0].split())


def spelled(parameter):
    kind = KINDS[parameter.annotation]
    if kind.is_output or kind.is_updated:
        optional, several = "None" in parameter.annotation, "list" in parameter.annotation
        return f"**{parameter.name}{'?' * optional}**{' (a list)' * several}"
    if parameter.default is parameter.empty:
        return parameter.name
    if parameter.default is None and "None" not in parameter.annotation:
        return f"{parameter.name} (required)"
    return f"{parameter.name}={parameter.default!r}".replace("'", '"')


def operator_rows(modules):
    yield "Operator", "Parameters", "Result", "ACLNN names", "Dtype rule"
    for name, operator in sorted(REGISTRY.items()):
        if operator._definition.__module__.split(".")[2] not in modules.split():
            continue
        _, *parameters = inspect.signature(operator._definition).parameters.values()
        names = ", ".join(each.removeprefix("aclnn") for each in operator.aclnn_names)
        relation = RELATIONS.get(operator._relation) or summary(operator._relation)
        yield (
            f"`{name}`",
            ", ".join(map(spelled, parameters)),
            summary(operator).replace("*", "\\*").removesuffix("."),
            names or "none",
            relation[0].lower() + relation[1:].removesuffix("."),
        )


def option_rows(_):
    users = {}
    for name, declaration in DECLARATIONS.items():
        for option in declaration.options:
            users.setdefault(option, []).append(f"`{name}`")
    by_operators = {}
    for option, names in users.items():
        by_operators.setdefault(", ".join(names), []).append(option)
    yield "Operators", "Option", "Meaning"
    for names, options in by_operators.items():
        for option in options:
            meaning = option.meaning.replace("*", "\\*") + "."
            yield names if option is options[0] else "the same", f"`{option.key}`", meaning


def with_tables(page, rows_for):
    def table(mark):
        heading, *rows = rows_for(mark[2])
        lines = (f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))
        return f"{mark[1]}\n{''.join(lines)}"

    return TABLE.sub(table, (DOCS / page).read_text())


def pages():
    tables = {"operators.md": operator_rows, "profile-files.md": option_rows}
    return {DOCS / page: with_tables(page, rows_for) for page, rows_for in tables.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
