"""A slice of the long run, and the tool that runs it.

Single calls are in tests/ops/test_random_calls.py, and graphs in tests/planner too.
"""

import sys
import textwrap
from unittest import mock

import pytest

import aclnn
from tests.fuzz import __main__ as tool
from tests.fuzz.jobs import Job
from tests.fuzz.journal import Journal

JOBS = {"weights": 10, "graphs": 3, "writes": 12, "decoders": 3}


@pytest.mark.parametrize(("kind", "number"), [(k, n) for k in JOBS for n in range(JOBS[k])])
def test_on_the_cpu(kind, number):
    assert len(list(Job(kind, "cpu", 0, number, draws=3).cases())) == 3


@pytest.mark.parametrize("kind", ["weights", "writes"])
def test_on_cuda(kind, cuda):
    assert len(list(Job(kind, cuda, 0, 0, draws=2).cases())) == 2


@pytest.mark.parametrize(
    ("kind", "name", "wrong"),
    [
        ("writes", "cast", lambda x, dtype: aclnn.neg(x)),
        ("decoders", "rms_norm", lambda x, gamma, eps: [x * gamma]),
    ],
)
def test_a_wrong_operator_is_noticed(kind, name, wrong):
    with mock.patch.object(aclnn, name, wrong):
        record = Job(kind, "cpu", 0, 0, draws=3).record()
    assert "AssertionError" in record["failure"] and "draw=0" in record["failure"]


@pytest.mark.skipif(sys.platform == "win32", reason="the tool needs POSIX signals")
def test_the_command(tmp_path, capsys):
    line = ["--kinds", "writes", "--jobs", "1", "--draws", "3", "--journal", str(tmp_path / "file")]
    assert tool.main(line) == 0
    assert "3 cases with state" in capsys.readouterr().out


WORKER = """
    import os, signal, sys
    from tests.fuzz import __main__ as tool, jobs
    def cases(job):
        yield jobs.Checked(f"plan {job.number // 2}", frozenset(["state"]))
        if job.number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        assert job.number != 2, "a wrong number"
    jobs.Job.cases, tool.prepare = cases, lambda device: str
    tool.main(["--worker", "--kinds", "writes", "--jobs", *sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the tool needs POSIX signals")
def test_a_run_survives_a_crash_and_resumes(tmp_path, capsys):
    journal = Journal(tmp_path / "journal")
    for jobs in ("4", "6"):
        program = textwrap.dedent(WORKER)
        tool.supervise([sys.executable, "-c", program, jobs, "--journal", journal.path], journal)
    assert len(journal.entries()) == 2 * 6
    assert tool.report(journal) == 1
    printed = capsys.readouterr().out
    assert "crashed (-9)" in printed and "--replay writes/cpu/0/1/16" in printed
    assert "a wrong number" in printed and "--replay writes/cpu/0/2/16" in printed
    (total,) = (line for line in printed.splitlines() if line.startswith("all"))
    assert total.split()[1:4] == ["7", "3", "2"] and "5 cases with state" in printed
