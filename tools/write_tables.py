"""Writes the manual's tables of operators and of their options, from the definitions."""

import inspect
import re
from pathlib import Path

from aclnn.api import checks
from aclnn.api.definition import REGISTRY
from aclnn.api.parameters import KINDS
from aclnn.platform.declarations import DECLARATIONS

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- `make derived` writes the next table. -->\n\n"
RELATIONS = {
    None: "its own",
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


def operator_rows():
    yield "Python", "Parameters", "Gives", "ACLNN (`aclnn` + ...)", "Relation"
    for name, operator in REGISTRY.items():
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


def option_rows():
    users = {}
    for name, declaration in DECLARATIONS.items():
        for option in declaration.options:
            users.setdefault(option, []).append(f"`{name}`")
    yield "Operators", "Option", "Meaning"
    for option, names in users.items():
        yield ", ".join(names), f"`{option.key}`", option.meaning.replace("*", "\\*")


def with_table(page, rows):
    heading, *rows = rows
    lines = (f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))
    before, _, after = (DOCS / page).read_text().partition(MARK)
    return before + MARK + "".join(lines) + re.sub(r"\A(\|.*\n)*", "", after)


def pages():
    tables = {"operators.md": operator_rows(), "profiles.md": option_rows()}
    return {DOCS / page: with_table(page, rows) for page, rows in tables.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
