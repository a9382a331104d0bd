"""Which profile torch.compile follows, and how it reports what a chip refuses."""

import warnings

import pytest
import torch
from torch.nn import functional

import aclnn
from tests.support.programs import run


def compiled(function, **options):
    return torch.compile(function, backend="aclnn", **options)


@pytest.fixture
def glu():
    """An input, a cotangent, and the gradients of two profiles that round differently."""
    x, grad = torch.randn(16, 64).bfloat16(), torch.randn(16, 32).bfloat16()
    expected = {each: aclnn.glu_backward(grad, x, platform=each) for each in ("native", "910B")}
    assert not torch.equal(*expected.values())
    return x.requires_grad_(), grad, expected


def test_each_call_follows_the_ambient_profile_and_its_gradient_keeps_it(glu, monkeypatch):
    x, grad, expected = glu
    function = compiled(lambda x: functional.glu(x))
    for platform in ("native", "910B", "native", "910B"):
        with aclnn.use_platform(platform):
            result = function(x)
        assert torch.equal(torch.autograd.grad(result, x, grad)[0], expected[platform])
    monkeypatch.setenv("ACLNN_PLATFORM", "910B")
    assert torch.equal(torch.autograd.grad(function(x), x, grad)[0], expected["910B"])


@pytest.mark.parametrize("platform", ["native", "910B"])
def test_an_option_overrides_the_ambient_profile(glu, platform):
    x, grad, expected = glu
    with aclnn.use_platform("310P3"):
        result = compiled(lambda x: functional.glu(x), options={"platform": platform})(x)
    assert torch.equal(torch.autograd.grad(result, x, grad)[0], expected[platform])


@pytest.mark.parametrize("op", [torch.exp, torch.abs, torch.clone, lambda x: x.logcumsumexp(0)])
def test_every_call_reports_a_refusal(op):
    function, x = compiled(lambda x: op(x)), torch.randn(4).bfloat16()
    for _ in range(2):
        with warnings.catch_warnings(action="error", category=UserWarning):
            function(x)
        refusal = r"at test_profiles.py:\d+ stays in PyTorch.*ascend310p.*bfloat16"
        with aclnn.use_platform("310P3"), pytest.warns(UserWarning, match=refusal):
            assert torch.equal(function(x), op(x))


def test_an_op_that_is_left_for_speed_is_judged_too():
    x, options = torch.randn(64, 64).double(), {"platform": "910B", "everything": False}
    with pytest.warns(UserWarning, match="aten.mm.*float64"):
        compiled(lambda x: x @ x, options=options)(x)


def test_enforcement_sees_compiled_code_and_leaves_it_compiled():
    function, x = compiled(lambda x: x.exp(), fullgraph=True), torch.randn(4).bfloat16()
    for _ in range(2):
        with aclnn.enforce_platform("310P3"), pytest.raises(aclnn.AclnnError, match="aclnnExp"):
            function(x)
        with aclnn.use_platform("310P3"), pytest.warns(UserWarning, match="bfloat16"):
            function(x)


@pytest.mark.parametrize("block", [aclnn.use_platform, aclnn.enforce_platform])
def test_explain_follows_the_ambient_profile(block):
    x = torch.randn(4).bfloat16()
    with block("310P3"):
        report = aclnn.explain(lambda x: x.exp(), x)
        assert aclnn.explain(lambda x: x.exp(), x, platform="native").regions
    assert report.platform == "ascend310p" and "bfloat16" in report.fallbacks[0].reason


SUITE = """
import pytest, torch, aclnn

function = torch.compile(lambda x: x.exp() + 1, backend="aclnn", dynamic=False)
x = torch.ones(4).bfloat16()

def test_native():
    function(x)

@pytest.mark.aclnn_platform("910B4", "310P3")
@pytest.mark.parametrize("length", range(1, 4))
def test_chip(length):
    function(x[:length])

@pytest.mark.aclnn_platform("310P3")
def test_expected():
    for _ in range(2):
        with pytest.raises(aclnn.AclnnError, match="bfloat16"):
            function(x)
"""


def test_a_refusal_fails_every_test_that_runs_under_the_chip(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    program = f"""
    import pytest, torch
    torch._dynamo.config.recompile_limit = 2
    pytest.main([{str(tmp_path)!r}, "-q", "-rA", "--tb=no", "-p", "no:cacheprovider"])
    """
    lines = [each for each in run(program).splitlines() if each.startswith(("PASSED", "FAILED"))]
    assert len(lines) == 8
    assert all(each.startswith("FAILED") == ("test_chip[ascend310p" in each) for each in lines)
