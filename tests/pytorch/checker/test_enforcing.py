"""`aclnn.enforce_platform`, and the pytest plugin."""

import threading

import pytest

import aclnn

torch = pytest.importorskip("torch")
nn = torch.nn
pytest_plugins = ["pytester"]


def test_a_refused_op_raises_and_has_written_nothing():
    x = torch.ones(4, dtype=torch.bfloat16)
    with aclnn.enforce_platform("Atlas 300I Duo"), pytest.raises(aclnn.AclnnError) as caught:
        x.mul_(2)
    assert caught.value.status == 161002 and x.eq(1).all()
    assert "aclnnInplaceMuls failed with 161002 (PARAM_INVALID) on ascend310p" in str(caught.value)
    assert x.mul_(2).eq(2).all()


def test_a_refusal_in_backward_raises_too():
    x = torch.ones(4, dtype=torch.float64, requires_grad=True)
    with aclnn.enforce_platform("910b"):
        loss = x.softmax(0).sum()
        with pytest.raises(aclnn.AclnnError, match="aclnnSoftmaxBackward"):
            loss.backward()


@pytest.mark.parametrize("chip", ["910b", "310p"])
def test_accepted_code_gives_pytorchs_results(chip):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu")
    x = torch.randn(5, 2, 8)

    def step():
        torch.manual_seed(0)
        loss = nn.functional.dropout(layer(x)).pow(3).sum()
        return loss, torch.autograd.grad(loss, list(layer.parameters()))

    with aclnn.enforce_platform(chip) as report:
        result = step()
    torch.testing.assert_close(result, step(), rtol=1e-4, atol=1e-4)
    assert report.ok and ("differs", "aclnnGelu") in {
        (each.verdict, each.aclnn_op) for each in report.findings
    }


def test_double_gives_float32_with_a_warning():
    with aclnn.enforce_platform("910b"), pytest.warns(UserWarning, match="float32"):
        assert torch.ones(2).half().double().dtype is torch.float32


def test_the_innermost_block_decides_and_other_threads_are_free():
    x = torch.ones(2, 2, dtype=torch.bfloat16)
    results = []
    with aclnn.enforce_platform("310p"):
        with aclnn.enforce_platform("910b"):
            results.append(x @ x)
        thread = threading.Thread(target=lambda: results.append(x @ x))
        thread.start()
        thread.join()
        assert aclnn.check(torch.matmul, (x, x), "910b").ok
        with pytest.raises(aclnn.AclnnError, match="aclnnMatmul"):
            x @ x
    assert [each.tolist() for each in results] == [[[2, 2], [2, 2]]] * 2


def test_our_own_operators_get_the_profile():
    x = torch.ones(2, 64, dtype=torch.float16)
    with aclnn.enforce_platform("910ProB"):
        assert aclnn.neg(x).tolist() == [[-1] * 64] * 2
        with pytest.raises(aclnn.AclnnError, match="aclnnSwiGlu"):
            aclnn.swiglu(x)


SUITE = """
import numpy as np, pytest, torch, unittest, aclnn

def planned():
    x = aclnn.TensorSpec(4, "float32")
    return aclnn.neg.get_workspace_size(x, x)[1].plan.platform

@pytest.fixture
def weights():
    return torch.ones(2, dtype=torch.bfloat16) * 2

def test_plain(aclnn_platform):
    assert planned() == aclnn_platform

@pytest.mark.aclnn_platform("910B4", "ascend310p", enforce=True)
def test_pinned(weights):
    weights + 1

@pytest.mark.aclnn_platform
def test_bare(aclnn_platform):
    assert planned() == aclnn_platform

def test_eager(weights):
    weights + 1

class TestOld(unittest.TestCase):
    def test_case(self):
        print("ran under", planned())
"""


def outcomes(pytester, *options):
    pytester.makepyfile(SUITE)
    reports = pytester.inline_run(*options).getreports("pytest_runtest_logreport")
    return {each.head_line: each for each in reports if each.when == "call"}


def test_markers_and_the_fixture(pytester):
    found = outcomes(pytester)
    assert [name for name, each in found.items() if each.failed] == ["test_pinned[ascend310p]"]
    assert "aclnnAdds failed with 161002" in found["test_pinned[ascend310p]"].longreprtext
    assert {"test_plain", "test_eager", "test_pinned[ascend910b]"} < set(found)
    assert sum(name.startswith("test_bare[ascend") for name in found) == 6


def test_the_option_repeats_every_test_that_is_not_pinned(pytester):
    found = outcomes(pytester, "--aclnn-platform", "910ProB,native", "--aclnn-enforce")
    assert [name for name, each in found.items() if each.failed] == [
        "test_pinned[ascend310p]",
        "test_eager[ascend910]",
    ]
    assert {"test_plain[ascend910]", "test_bare[native]", "test_eager[native]"} < set(found)
    assert len(found) == 9 and "ran under ascend910" in found["TestOld.test_case"].capstdout


def test_a_wrong_name_is_an_error_with_a_suggestion(pytester):
    result = pytester.runpytest_inprocess("--aclnn-platform", "911b")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and "nearest" in result.stderr.str()
    pytester.makepyfile("import pytest\n@pytest.mark.aclnn_platform('911b')\ndef test_it(): 1")
    result = pytester.runpytest_inprocess()
    assert result.ret == pytest.ExitCode.INTERRUPTED and "nearest" in result.stdout.str()
