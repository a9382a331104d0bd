"""The manual's examples run, and its tables are complete."""

import re
import runpy

import pytest

import aclnn
from aclnn.api.definition import REGISTRY
from tests.support.programs import ROOT, run
from tools import write_results


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
# One shows parts of the library's own source, and the other needs a GPU.
NOT_PROGRAMS = ("docs/adding-an-operator.md", "docs/cuda.md")


@pytest.mark.parametrize(
    "name", [name for name in PAGES if blocks(name, "python") and name not in NOT_PROGRAMS]
)
def test_python_examples_run(name):
    assert run(*blocks(name, "python"), "print('done')").endswith("done")


def test_the_example_profile_loads(tmp_path):
    (path := tmp_path / "own.toml").write_text(*blocks("docs/profile-files.md", "toml"))
    x = aclnn.TensorSpec(4, "float32")
    assert aclnn.neg.get_workspace_size(x, x, platform=path)[1].plan.platform == "board"


def test_the_tables_of_operators_and_options_are_current():
    for path, text in runpy.run_path(str(ROOT / "tools/write_tables.py"))["pages"]().items():
        assert text == path.read_text(), "run `make derived`"


def test_every_operator_is_in_the_table_of_one_family():
    rows = re.findall(r"^\| `(\w+)` \|.*\*\*", page("docs/operators.md"), re.MULTILINE)
    assert sorted(rows) == sorted(REGISTRY), "name its module in a mark of docs/operators.md"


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
    assert written == page("docs/support.md"), "run `make derived`"


def test_the_tables_of_speeds_are_those_of_the_stored_results():
    for path, text in write_results.pages().items():
        assert text == path.read_text(), "run `make results`"
