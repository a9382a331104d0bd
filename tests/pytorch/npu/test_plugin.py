"""`pytest --aclnn-npu`, which also runs all the tests in `on_device`."""

import subprocess
import sys

import pytest

from tests.support.programs import ROOT

pytest.importorskip("torch")


def test_the_device():
    command = sys.executable, "-m", "pytest", "-q", "--aclnn-npu", "-p", "no:cacheprovider"
    done = subprocess.run(
        [*command, "tests/pytorch/npu/on_device"], cwd=ROOT, capture_output=True, text=True
    )
    results, _, report = done.stdout.partition("= aclnn =")
    assert done.returncode == 0, results + done.stderr
    assert "ascend910b" in report and "ascend310p" in report
