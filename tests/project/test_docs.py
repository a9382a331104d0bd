"""The manual's examples run, and its tables are complete."""

import ast
import inspect
import re
import runpy

import pytest

import aclnn
from aclnn.platform.loading import built_in
from tests.support.programs import ROOT, run


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


KEYWORDS = "platform", "fuse"
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
# One shows parts of the library's own source, and the other needs a GPU.
NOT_PROGRAMS = ("docs/adding-an-operator.md", "docs/cuda.md")


@pytest.mark.parametrize(
    "name", [name for name in PAGES if blocks(name, "python") and name not in NOT_PROGRAMS]
)
def test_python_examples_run(name):
    assert run(*blocks(name, "python"), "print('done')").endswith("done")


def test_the_example_profile_loads(tmp_path):
    (path := tmp_path / "own.toml").write_text(*blocks("docs/profiles.md", "toml"))
    x = aclnn.TensorSpec(4, "float32")
    assert aclnn.neg.get_workspace_size(x, x, platform=path)[1].plan.platform == "board"


def rows_of(label, name):
    """The other cells of the table rows whose first cell holds `label`. An empty one repeats."""
    found, first = [], ""
    for line in page(name).splitlines():
        if line.startswith("|"):
            own, *others = (cell.strip() for cell in line.split("|")[1:-1])
            first = own or first
            found += [others] * (label in first)
    return found


def parameter_cell(name):
    cell = rows_of(f"`{name}`", "docs/operators.md")[0][0]
    return re.sub(r"then as `(\w+)`", lambda other: parameter_cell(other[1]), cell)


def parameters_in(cell):
    """Each with its default, from a list such as `input, dims=(), **out** (a list), **mean?**`."""
    call = ast.parse(f"lambda *, {re.sub(r'[*?]| [(]a list[)]', '', cell)}: 0", mode="eval").body
    return [
        (name.arg, inspect.Parameter.empty if default is None else ast.literal_eval(default))
        for name, default in zip(call.args.kwonlyargs, call.args.kw_defaults)
    ]


@pytest.mark.parametrize("name", built_in("native").operators)
def test_an_operator_has_a_row_with_its_parameters_and_one_for_each_option(name):
    operator = aclnn.operators[name]
    cell = parameter_cell(name)
    documented = parameters_in(cell)
    declared = inspect.signature(operator.get_workspace_size).parameters
    assert [key for key, _ in documented] == [key for key in declared if key not in KEYWORDS]
    outputs = [key for key, _ in operator._outputs]
    assert re.findall(r"\*\*(\w+)", cell) == outputs
    one_call = inspect.signature(operator).parameters
    for key, default in documented:
        assert key in outputs or default == one_call[key].default, key

    families = {"pools": "pool" in name, "convolutions": "conv" in name}
    families["all with `cube_math_type`"] = "cube_math_type" in declared
    labels = f"`{name}`", *(family for family, belongs in families.items() if belongs)
    options = " ".join(cells[0] for each in labels for cells in rows_of(each, "docs/profiles.md"))
    of_any = page("docs/profiles.md").partition("| Key of any operator")[2].partition("\n\n")[0]
    for key in built_in("native").operators[name]:
        assert f"`{key}`" in options or f"| `{key}` |" in of_any, key


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    prose = re.sub(r"(`+).*?\1", "", page(name), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = (ROOT / name).parent / path if path else ROOT / name
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_support_table_is_current():
    written = runpy.run_path(str(ROOT / "tools/write_support.py"))["page"]()
    assert written == page("docs/support.md"), "run `make support`"
