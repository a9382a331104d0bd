"""`aclnn plan`, `aclnn ops` and `aclnn info`."""

import json

import pytest
from typer.testing import CliRunner

from aclnn.cli import app


def invoke(line, code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_plan_infers_the_outputs():
    printed = invoke("plan glu_backward f16[4,64] f16[4,128] -1 --platform 910B4")
    assert printed.startswith(
        "aclnnGluBackward on ascend910b (cpu, fuse=False): 13 steps, 10 launches"
    )
    assert "out: f16[4,128] = ViewCopy" in printed


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("aclnnGlu bf16[4,8][1,4] dim=0 out=f32[2,8] --no-fuse", "out: f32[2,8]"),
        ("glu f32[4,8] -1 f32[4,4] --platform 910 --fuse", "1 launch,"),
        ("cat [f16[2,3],float32[1,3]]", "out: f32[3,3]"),
        ("clamp f32[] none -inf", "Minimum(%0, -inf)"),
        ("gelu f32[2] approximate=none", "approximate=none"),
        ("gelu F32[2] tanh", "approximate=tanh"),
        ("layer_norm f16[2,8] [8] mean=None", "rstd: f32[2,1]"),
        ("reduce_sum i8[2,8] [-1] true i32", "out: i32[2,1]"),
        ("inplace_fill_scalar i8[3] 8.88", "ViewCopy(8)"),
        ("exp f32[8] --loops", "v0: f32 = input[i0]"),
        ("exp f32[8] --source", "define void @kernel"),
        ("exp f32[8] --source --device cuda", "__global__"),
    ],
)
def test_plan_reads_every_kind_of_argument(line, words):
    assert words in invoke(f"plan {line}")


@pytest.mark.parametrize("command", ["", "plan", "ops", "check", "selftest", "info"])
def test_each_command_has_help(command):
    assert invoke(f"{command} --help").startswith("Usage: ")


def test_plan_prints_json():
    assert json.loads(invoke("plan mul f32[2] 3 --json"))["operator"] == "aclnnMuls"


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("plan glu bf16[4] --platform 310P3", 1, "161002"),
        ("plan glu None", 1, "161001"),
        ("plan gluu f32[4]", 2, "the nearest is glu"),
        ("plan glu", 2, "glu(input, dim, out)"),
        ("plan glu f32[4] size=3", 2, "size"),
        ("plan glu f33[4]", 2, "`dtype`"),
        ("plan glu f32[4", 2, "f32[4"),
        ("plan glu exit(3)", 2, "exit(3)"),
        ("plan glu f32[4] --platfrom 910", 2, "--platfrom"),
        ("plan glu f32[4] --platform 911", 2, "the nearest is"),
        ("plan glu f32[4] --device npu", 2, "`device`"),
        ("plan inplace_copy src=f32[4]", 2, "out"),
        ("ops nothing", 2, "`operator`"),
    ],
)
def test_a_refusal_exits_with_1_and_a_bad_call_with_2(line, code, words):
    assert words in invoke(line, code)


def test_ops_shows_each_profile():
    rows = [
        line.split()
        for line in invoke("ops glu swiglu --platform native --platform 310B").splitlines()
    ]
    assert rows[:3] == [
        ["operator", "native", "ascend310b"],
        ["glu", "floats", "f16", "f32", "f64*"],
        ["swiglu", "floats", "no"],
    ]
    assert "add_rms_norm" in invoke("ops")
    support = json.loads(invoke("ops --json"))["operators"]["glu_backward"]["platforms"]
    assert support["ascend310p"]["dtypes"] == ["float16", "float32", "float64"]


def test_info_describes_this_machine():
    printed = invoke("info")
    assert all(
        word in printed for word in ("llvmlite", "-bit vectors", "kernel cache", "ascend950")
    )


def test_a_selftest_in_which_nothing_could_run_does_not_pass(monkeypatch):
    assert "Nothing ran" in invoke("selftest -o swiglu --platform 310B", 2)
    monkeypatch.setattr("llvmlite.__version__", "0.46.0")
    assert invoke("selftest -o neg", 2).count("need llvmlite 0.48") == 1
