"""`aclnn selftest`: its command line, and planted faults that each of its checks must find."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from numpy.lib.stride_tricks import as_strided
from typer.testing import CliRunner

import aclnn
from aclnn.cli.selftest import selftest
from aclnn.dtypes import as_dtype
from aclnn.errors import AclnnError, Status, invalid
from aclnn.selftest.cases import Case, cases_of
from aclnn.selftest.comparison import compare
from aclnn.selftest.memory import LAYOUTS
from aclnn.selftest.runner import Outcome, Trial, run_case
from aclnn.selftest.table import TABLE
from tests.support.calling import array


def invoke(arguments):
    app = typer.Typer()
    app.command()(selftest)
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


def case_named(name):
    operator, sample, dtype, layout = name.split("/")
    (found,) = (each for each in TABLE[operator].samples if each.name == sample)
    return Case(TABLE[operator], found, as_dtype(dtype), layout)


class Faulty:
    """The real operator, and then a fault, which gets the arguments and the workspace."""

    def __init__(self, operator, fault):
        self.name, self.operator, self.fault = operator.name, operator, fault

    def get_workspace_size(self, **arguments):
        self.arguments = arguments
        return self.operator.get_workspace_size(**arguments)

    def run(self, workspace, executor):
        self.before = self.arguments["out"].copy()
        self.operator.run(workspace, executor)
        self.fault(self.arguments | {"workspace": workspace, "poison": self.before})


@pytest.fixture
def plant(monkeypatch):
    def planted(name, fault):
        faulty = Faulty(aclnn.operators[name], fault)
        monkeypatch.setattr(aclnn, "operators", {**aclnn.operators, name: faulty})

    return planted


def flip(name, elements):
    """Change the bits this many elements past the first of an argument, or before it."""

    def fault(arguments):
        tensor = arguments[name].view(f"u{arguments[name].itemsize}")
        offset = tensor.size if elements == "end" else elements
        as_strided(tensor, (2,), (offset * tensor.itemsize,))[1] ^= 1

    return fault


def assign(function):
    def fault(arguments):
        arguments["out"][...] = function(**arguments)

    return fault


def skip_the_last(arguments):
    arguments["out"].flat[-1] = arguments["poison"].flat[-1]


def truncated(input, **_):
    return (np.exp(array(input)).view(np.uint32) & 0xFFFF0000).view(np.float32)


def crash(arguments):
    raise ZeroDivisionError("planted")


def device_failure(arguments):
    raise AclnnError(Status.RUNTIME_ERROR, "planted")


FAULTS = {
    "past the end": ("exp/odd/f32/dense", flip("out", "end"), "`out`: a sentinel"),
    "before the start": ("exp/odd/f32/dense", flip("out", -1), "`out`: a sentinel"),
    "in a gap": ("exp/odd/f32/stepped", flip("out", 1), "`out`: a sentinel"),
    "past an input": ("exp/odd/f32/dense", flip("input", "end"), "`input`: a sentinel"),
    "past the workspace": ("exp/odd/i32/dense", flip("workspace", "end"), "`workspace`: a sent"),
    "before the workspace": ("exp/odd/i32/dense", flip("workspace", -1), "`workspace`: a sent"),
    "into an input": ("exp/odd/f32/dense", flip("input", 5), "`input`: an input was changed"),
    "a skipped float": ("exp/odd/f32/dense", skip_the_last, "1 of 1005 elements still hold"),
    "a skipped integer": ("neg/odd/i8/dense", skip_the_last, "1 of 1005 elements still hold"),
    "a skipped bool": ("lt/odd/f32/dense", skip_the_last, "1 of 1005 elements still hold"),
    "a skipped NaN": ("exp/special/f32/dense", assign(lambda poison, **_: poison), "1005 of 1005"),
    "the last bit of an integer": ("mul/odd/i64/dense", flip("out", 7), "1 of 1005 elements are"),
    "one part in a million": ("exp/odd/f32/dense", assign(lambda out, **_: out * 1.000001), "NMSE"),
    "float32 inside float64": ("exp/odd/f64/dense", assign(lambda out, **_: array(out)), "NMSE"),
    "truncation for rounding": ("exp/odd/bf16/dense", assign(truncated), "NMSE"),
    "a second rounding": (
        "silu/odd/f16/dense",
        assign(lambda input, **_: input * aclnn.sigmoid(input)),
        "NMSE",
    ),
    "the other gelu": (
        "gelu/odd/f16/dense",
        assign(lambda input, **_: aclnn.gelu(input, "tanh")),
        "NMSE",
    ),
    "a lost NaN": (
        "relu/special/f32/dense",
        assign(lambda input, **_: np.fmax(input, 0) + 2 * np.isnan(input)),
        "differ in NaN or infinity",
    ),
    "a crash": ("exp/odd/f32/dense", crash, "ZeroDivisionError: planted"),
    "a device failure": ("exp/odd/f32/dense", device_failure, "361001"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(name, plant):
    label, fault, symptom = FAULTS[name]
    case = case_named(label)
    assert run_case(case, "cpu", "native", False).outcome is Outcome.OK
    plant(case.row.name, fault)
    result = run_case(case, "cpu", "native", False)
    assert result.outcome is Outcome.FAILED and symptom in result.detail


def test_a_bool_must_be_zero_or_one():
    assert compare(np.array([2], np.uint8).view(bool), np.array([True]), 0).problem


def test_a_reference_of_zeros_accepts_only_zeros():
    assert not compare(array([0, -0.0]), np.zeros(2), 1e-7).problem
    assert compare(array([0, 1e-3]), np.zeros(2), 1e-7).problem


def test_the_layouts_are_what_their_names_say():
    tensors = {
        layout: Trial(case_named(f"exp/odd/f32/{layout}"), "cpu").arguments["input"]
        for layout in LAYOUTS
    }
    assert {name for name, each in tensors.items() if each.flags.c_contiguous} == {
        "dense",
        "misaligned",
    }
    assert tensors["dense"].ctypes.data % 64 == 0
    assert tensors["misaligned"].ctypes.data % 16 and tensors["sliced"].ctypes.data % 16
    assert tensors["transposed"].flags.f_contiguous and tensors["stepped"].strides[-1] == 8
    assert max(tensors["negative"].strides) < 0 and 0 in tensors["expanded"].strides


def test_a_refusal_is_a_failure_only_on_native(monkeypatch):
    def refuse(self, **arguments):
        raise invalid("input", "is planted", "it")

    monkeypatch.setattr(type(aclnn.exp), "get_workspace_size", refuse)
    case = case_named("exp/odd/f32/dense")
    assert run_case(case, "cpu", "910b", False).outcome is Outcome.NOT_SUPPORTED
    assert run_case(case, "cpu", "native", False).outcome is Outcome.FAILED


def test_each_coverage_contains_more_than_the_one_before():
    quick, standard, full = (
        {case.name for case in cases_of(TABLE["exp"], each)}
        for each in ("quick", "standard", "full")
    )
    assert len(quick) < len(standard) and quick | standard < full
    pairs = {tuple(name.split("/")[2:]) for name in standard}
    assert len(pairs) == len(TABLE["exp"].dtypes) * len(LAYOUTS)


def test_json_output_and_filters(device):
    result = invoke(f"-o aclnnMuls,mul -o exp -t f32 -l dense,negative -m /odd/ -d {device} --json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["ok"] and report["format"] == 1
    assert (report["device"], report["platform"]) == (device, "native")
    assert report["totals"] == {"ok": 4, "failed": 0, "not supported": 0}
    assert [(case["operator"], case["layout"]) for case in report["cases"]] == [
        (name, layout) for name in ("mul", "exp") for layout in ("dense", "negative")
    ]
    assert all(0 < case["nmse"] <= case["threshold"] < 1e-12 for case in report["cases"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", [True]), ("-p 910B4", [False]), ("--fuse both", [True, False]), ("--fuse off", [False])],
)
def test_fusion_defaults_to_the_profiles(options, expected):
    report = json.loads(invoke(f"-m ^exp/odd/float32/dense --json {options}").stdout)
    assert [case["fuse"] for case in report["cases"]] == expected


def test_a_refused_case_is_listed_and_is_no_failure():
    result = invoke("-o exp -t bf16,f16 -l negative -p 310P3 --verbose")
    assert result.exit_code == 0
    assert "NOT SUPPORTED exp/odd/bfloat16/negative" in result.stdout
    assert result.stdout.endswith("2 cases on cpu, ascend310p: 1 ok, 0 failed, 1 not supported\n")


def test_what_a_decomposition_cannot_give_is_no_failure_and_the_rest_still_runs():
    report = json.loads(invoke("-o silu -t f32 -l dense -p tosa_fp --json").stdout)
    outcomes = {case["sample"]: case["outcome"] for case in report["cases"]}
    assert report["ok"] and (outcomes["special"], outcomes["odd"]) == ("not supported", "ok")


def test_a_failure_is_named_and_exits_with_1(plant):
    plant("exp", assign(lambda out, **_: out * 1e200))
    result = invoke("-o exp,neg -t f64 -l negative")
    assert result.exit_code == 1
    assert "FAILED exp/odd/float64/negative fuse=True `out`: NMSE" in result.stdout
    assert "neg/odd" not in result.stdout and "1 ok, 1 failed" in result.stdout
    report = json.loads(invoke("-o exp -t f64 -l negative --json").stdout)
    assert not report["ok"] and report["cases"][0]["nmse"] is None


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("-o sofmax", "softmax"),
        ("-o ,", "--op"),
        ("-t flaot32", "float32"),
        ("-l transpose", "transposed"),
        ("-m (", "regular expression"),
        ("-m unheard", "no case"),
        ("-o softmax -t int8", "no case"),
        ("-p 910Z", "platform"),
        ("-d tpu", "device"),
        ("--fuse maybe", "--fuse"),
    ],
)
def test_a_bad_call_exits_with_2(arguments, hint):
    result = invoke(arguments)
    assert (result.exit_code, result.stdout) == (2, "") and hint in result.stderr


def test_a_missing_device_exits_with_2(cuda):
    result = invoke("-o exp -d cuda:99")
    assert (result.exit_code, result.stdout) == (2, "") and "99" in result.stderr


def test_the_progress_bar_goes_to_a_terminals_stderr_only(monkeypatch):
    arguments = "-o exp -t f32 -l negative --json"
    assert invoke(arguments).stderr == ""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = invoke(arguments)
    assert "Testing" in result.stderr and math.isfinite(
        json.loads(result.stdout)["cases"][0]["nmse"]
    )


def test_the_command_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; import typer; "
    program += "from aclnn.cli.selftest import selftest; typer.run(selftest)"
    command = [sys.executable, "-c", program, "-o", "glu", "-t", "bf16", "-l", "sliced"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    assert "1 ok, 0 failed" in result.stdout
