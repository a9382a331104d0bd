"""The manual's examples run, and its tables are complete."""

import re

import pytest

import aclnn
from aclnn.platform.loading import built_in
from tests.programs import ROOT, run


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.parametrize("name", ["README.md", "docs/api.md", "docs/gradients.md", "docs/plans.md"])
def test_python_examples_run(name):
    assert run(*blocks(name, "python"), "print('done')").endswith("done")


def test_the_example_profile_loads(tmp_path):
    (path := tmp_path / "own.toml").write_text(*blocks("docs/profiles.md", "toml"))
    x = aclnn.TensorSpec(4, "float32")
    assert aclnn.neg.get_workspace_size(x, x, platform=path)[1].plan.platform == "board"


def test_every_operator_and_option_is_documented():
    for name, row in built_in("native").operators.items():
        assert f"`{name}`" in page("docs/operators.md")
        assert all(f"`{key}`" in page("docs/profiles.md") for key in row)
