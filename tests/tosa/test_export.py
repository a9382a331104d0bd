"""`to_tosa` and the command line."""

import json
import re
import shlex
import sys

import pytest
from typer.testing import CliRunner

import aclnn
from aclnn import AclnnError
from aclnn.cli import app
from tests.support.programs import ROOT, run
from tests.tosa.helpers import INTEGER_PROFILES, normal, planned


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("x", "platform", "reason"),
    [(normal(3), "native", "must be an Arm profile"), (normal(0), "tosa_fp", "no empty tensor")],
)
def test_what_is_no_tosa_graph_is_refused(x, platform, reason):
    with pytest.raises(AclnnError, match=reason):
        planned(aclnn.gelu, x, platform=platform)[0].to_tosa()


def test_the_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tosa_tools", None)
    result = command("plan", "gelu", "f32[4]", "--platform", "tosa_fp", "--tosa", tmp_path / "g")
    assert result.exit_code == 2 and "aclnn[tosa]" in result.output
    assert not list(tmp_path.iterdir())


def test_the_command_writes_tosa_1_0(arm_tools, tmp_path):
    from tosa_tools import tosa_serializer

    tensors = "i8[4,8](0.05,-3)", "out=i8[4,8](0.02,-100)"
    result = command("plan", "gelu", *tensors, "--platform", "u55", "--tosa", tmp_path / "g.tosa")
    assert result.exit_code == 0 and "Table" in result.output
    x, out = (
        aclnn.Quantized(aclnn.TensorSpec((4, 8), "int8"), *n) for n in ((0.05, -3), (0.02, -100))
    )
    exported = aclnn.gelu.get_workspace_size(x, out=out, platform="u55")[1].plan.to_tosa()
    assert (tmp_path / "g.tosa").read_bytes() == exported
    reader = tosa_serializer.TosaSerializer()
    assert reader.deserializeFlatbuffer(exported)
    assert reader.getGraphTosaVersion().to_string() == "1.0.0"


def test_the_manuals_examples_run():
    page = (ROOT / "docs" / "arm.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert run(*examples, "print('done')").endswith("done")
    call, note = page.partition("$ aclnn ")[2].splitlines()[:2]
    assert note in command(*shlex.split(call)).output


def test_the_command_refuses_a_bad_scale():
    result = command("plan", "gelu", "i8[4](0)", "--platform", "u55")
    assert result.exit_code == 2 and "`scale`" in result.output


def test_ops_shows_what_really_plans():
    options = [f"--platform={each}" for each in ("tosa_fp", *INTEGER_PROFILES)]
    printed = command("ops", "gelu", "lt", "softmax", "--json", *options).output
    operators = json.loads(printed)["operators"]

    def support(name, platform):
        row = operators[name]["platforms"][platform]
        return row["dtypes"], row["quantized_dtypes"]

    assert support("gelu", "tosa_fp") == (["float16", "float32"], [])
    assert support("gelu", "ethos_u55") == ([], ["int8", "int16"])
    assert support("lt", "ethos_u55") == support("softmax", "tosa_int") == ([], [])
    assert support("lt", "ethos_u85")[0] == ["bool", "int8", "int16", "int32"]
    row = command("ops", "softmax", "--platform=u55").output.splitlines()[1]
    assert row.split() == ["softmax", "calibrated"]
