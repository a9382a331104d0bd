"""The verdicts of tools/check_gpu.py, and that the stand-in sees the overread which it plants."""

import importlib
import json
import sys
import threading

import pytest

import aclnn
from tests import standin
from tests.gpu import journal
from tests.gpu.planted import read_one_element_too_many
from tests.support.programs import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it stops process groups")

PASS = "@ passed a.py::one\n"
BY_DESIGN = "@ skipped a.py::two (Skipped: needs the stand-in driver)\n"
NO_CUPY = "@ skipped a.py::two (Skipped: could not import 'cupy')\n"


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("check_gpu")


@pytest.mark.parametrize(
    ("code", "output", "verdict"),
    [
        (0, PASS, "passed"),
        (0, PASS + BY_DESIGN, "passed"),
        (0, BY_DESIGN, "incomplete"),
        (0, PASS + NO_CUPY, "incomplete"),
        (5, "", "incomplete"),
        (0, PASS + "@ failed a.py::two\n", "failed"),
        (-11, PASS, "failed"),
    ],
)
def test_only_tests_that_ran_pass(code, output, verdict, tool):
    assert tool.judge_tests(code, output)[0] == verdict


@pytest.mark.parametrize(
    ("summary", "verdict"),
    [
        ("========= ERROR SUMMARY: 0 errors", "passed"),
        ("========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)", "passed"),
        ("========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)", "failed"),
        ("========= ERROR SUMMARY: 10 errors", "failed"),
        ("", "failed"),
    ],
)
def test_a_sanitizer_must_say_that_it_found_nothing(summary, verdict, tool):
    assert tool.judge_sanitized(0, PASS + summary)[0] == verdict


def test_a_planted_overread_must_be_reported_by_any_run_of_a_sanitizer(tool, tmp_path):
    (stage,) = tool.chosen(tool.stages(False, tmp_path), ["memcheck"])
    names = [each.name for each in stage.steps]
    assert names[:3] == ["planted", "planted-torch", "memcheck.0"]
    judge = stage.steps[0].judge
    assert judge(1, "========= Invalid __global__ read of size 4 bytes")[0] == "passed"
    assert judge(0, PASS)[0] == judge(1, "========= Error: Device not supported")[0] == "failed"


def test_the_stand_in_sees_a_read_of_one_element_past_a_tensor(standin_cuda):
    with pytest.raises(aclnn.AclnnError):
        read_one_element_too_many(standin_cuda)
    assert [fault.kind for fault in standin.take_faults()] == ["bounds"]


def test_a_lost_context_is_noticed(standin_cuda):
    assert not journal.has_lost_its_context()
    standin.inject("cuCtxSynchronize", standin.Status.ILLEGAL_ADDRESS)
    assert journal.has_lost_its_context()


def test_a_missed_target_fails_on_a_card(tool, tmp_path):
    (stage,) = tool.chosen(tool.stages(False, tmp_path), ["benchmark"])
    judge, totals = stage.steps[0].judge, "Of 2 jobs, 0 failed and 1 missed a target"
    assert [judge(code, totals)[0] for code in (0, 1, 3)] == ["passed", "failed", "missed targets"]
    assert judge(0, "")[0] == "failed"


def test_every_file_of_tests_on_real_tensors_is_a_step(tool):
    steps = {f"test_{each.name}.py" for each in tool.tensor_steps(False)}
    assert steps == {each.name for each in ROOT.glob("tests/gpu/test_*.py")}


def test_what_is_cut_off_or_missing_keeps_its_log_and_does_not_pass(tool, tmp_path, monkeypatch):
    monkeypatch.setattr(tool, "CORES", 1)
    hanging = f"print({PASS!r}); import signal; signal.pause()"
    steps = [
        tool.Step("missing", (str(tmp_path / "no program"),)),
        tool.Step("hanging", (sys.executable, "-c", hanging), tool.judge_tests),
        tool.Step("later", (sys.executable, "-c", "")),
    ]
    stage, log = tool.Stage("stage", 0, steps), tmp_path / "stage.log"
    check = tool.Check(tmp_path, [stage], is_rehearsal=False)
    (runner := threading.Thread(target=check.run, args=(stage, 300))).start()
    while runner.is_alive() and not (log.exists() and log.read_text()):
        runner.join(0.01)
    check.stopping.set()
    runner.join()
    summary = json.loads((tmp_path / "summary.json").read_text())
    verdicts = [each["verdict"] for each in summary["steps"].values()]
    assert verdicts == ["incomplete", "cut off", "not run"] and not summary["passed"]
    assert log.read_text().startswith(f"hanging| {PASS}")
