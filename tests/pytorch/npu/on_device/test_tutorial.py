"""Each step in docs/npu.md shows the fault that the page says."""

import pytest

import aclnn
from tests.pytorch.npu.tutorial import blocks, versions


def run(step):
    exec(compile(versions()[step], "finetune.py", "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("step", [0, -1])
def test_it_runs_on_a_910b(step, found):
    run(step)
    assert not found("refused", "unknown")


@pytest.mark.aclnn_platform("310p")
@pytest.mark.parametrize("step", [0, 1])
def test_the_refusals(step):
    with pytest.raises(aclnn.AclnnError) as caught:
        run(step)
    assert str(caught.value).startswith(blocks("text")[step].strip())


@pytest.mark.aclnn_platform("310p")
def test_the_overflow():
    with pytest.raises(AssertionError, match="the loss is nan"):
        run(2)
    # The step before overflowed too, so the finding may not be new.
    findings = [x for x in aclnn.simulate_npu("910b").findings if x.platform == "ascend310p"]
    (finding,) = (x for x in findings if x.reason.startswith(blocks("text")[2].strip()))
    line = int(finding.source.removeprefix("finetune.py:"))
    assert "self.qkv(x)" in versions()[2].splitlines()[line - 1]


@pytest.mark.aclnn_platform("310p")
def test_the_mended_script_runs_on_a_310p(found):
    run(-1)
    assert not found("refused", "unknown")
