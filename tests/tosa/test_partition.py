"""What an integer profile cannot take is refused, or with `+host` stays on the host."""

import json

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError, Quantized, TensorSpec
from tests.tosa import calls
from tests.tosa.helpers import INTEGER_PROFILES, every_code, normal, planned, real, work

X = calls.X


def on_host(plan):
    return {plan.steps[index].op: reason for index, reason in plan.host_steps.items()}


def codes(*shape):
    return Quantized(np.ones(shape, np.int8), 0.1)


@pytest.mark.parametrize("platform", INTEGER_PROFILES)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_a_float_gelu_is_refused_or_stays_whole_on_the_host(platform, approximate):
    out = np.full_like(X, 7)
    with pytest.raises(AclnnError, match=rf"on {platform}: `input`.*Gelu.*no float32.*\+host"):
        aclnn.gelu(X, approximate, out=out, platform=platform)
    assert (out == 7).all()
    plan, result = planned(aclnn.gelu, X, approximate, platform=f"{platform}+host")
    assert plan.platform == f"{platform}+host" and work(plan) == ["Gelu"]
    assert on_host(plan)["Gelu"] == "the profile has no float32 tensors"
    np.testing.assert_array_equal(result, aclnn.gelu(X, approximate))


def test_a_pass_through_step_on_an_unquantised_result_is_not_taken():
    operator = aclnn.compose(lambda x, y: [aclnn.reshape(aclnn.gelu(each), -1) for each in (x, y)])
    plan, _ = planned(operator, X, aclnn.quantize(X), platform="tosa_int+host")
    reshapes = [step for step in plan.steps if step.op == "Reshape"]
    assert [step.index in plan.host_steps for step in reshapes] == [True, False]
    assert "passes on unquantised float32" in on_host(plan)["Reshape"]
    with pytest.raises(AclnnError, match="passes on unquantised float32"):
        aclnn.reshape(X, X.shape, platform="tosa_int")


def test_the_plan_lists_each_host_step_with_its_reason():
    operator, x = aclnn.compose(lambda x: aclnn.softmax(aclnn.gelu(x))), aclnn.quantize(X)
    plan, result = planned(operator, x, platform="U55+host")
    assert work(plan) == ["Table", "Dequantize", "Softmax"]
    assert on_host(plan).keys() == {"Dequantize", "Softmax", "ViewCopy"}
    assert "aclnn.calibrate" in on_host(plan)["Softmax"]
    listed = {each["step"]: each["reason"] for each in json.loads(plan.to_json())["host_steps"]}
    assert listed == plan.host_steps
    assert all(f"#{n} stays on the host: {reason}" in str(plan) for n, reason in listed.items())
    np.testing.assert_allclose(result, aclnn.softmax(real(aclnn.gelu(x))), 1e-5)
    with pytest.raises(AclnnError, match="no step on the host"):
        plan.to_tosa()


@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (lambda x: x > 0, every_code("int8"), "no bool tensors"),
        (lambda x: aclnn.where(x > 0, x, 1.0), every_code("int8"), "no bool tensors"),
        (lambda x: aclnn.cast(x, "int8"), np.ones(4, np.int32), "no Cast from int32 to int8"),
        (lambda x: aclnn.amax(x), np.ones(4, np.int32), "no ReduceMax of int32"),
        (lambda x: x[::-1], every_code("int8"), "no Reverse of int8"),
        (lambda x: aclnn.reduce_sum(x, 1), codes(2, 65537), r"65,536, and are \[2, 65537, 1\]"),
        (lambda x: aclnn.reduce_sum(x, 2), codes(257, 256, 2), r"are \[65792, 2, 1\]"),
        (lambda x: aclnn.mean(x, 0), codes(2, 257, 256), r"are \[1, 2, 65792\]"),
        (lambda x: aclnn.permute(x, (2, 1, 0)), codes(2, 256, 129), "at most 65,536 elements"),
        (lambda x: aclnn.permute(x, (1, 0)), codes(2, 65537), "at most 65,536 rows"),
    ],
)
def test_the_limits_of_an_ethos_u55(function, x, reason):
    operator = aclnn.compose(function)
    with pytest.raises(AclnnError, match=reason):
        operator(x, platform="ethos_u55")
    taken, expected = planned(operator, x, platform="ethos_u85")
    plan, result = planned(operator, x, platform="ethos_u55+host")
    assert plan.host_steps and not taken.host_steps
    np.testing.assert_array_equal(*(getattr(each, "values", each) for each in (result, expected)))


def test_a_sum_at_the_limit_is_taken():
    result = aclnn.mean(codes(2, 65536), 1, platform="ethos_u55")
    np.testing.assert_allclose(real(result), 0.1, 1e-6)


def test_rank_and_size_bind_only_what_leaves_the_host():
    huge = Quantized(TensorSpec(1 << 31, "int8"), 0.1)
    for x, reason in ((codes(*[2] * 7), "rank"), (huge, "bytes")):
        with pytest.raises(AclnnError, match=reason):
            aclnn.tanh.get_workspace_size(x, x, platform="tosa_int")
        plan = aclnn.tanh.get_workspace_size(x, x, platform="tosa_int+host")[1].plan
        assert reason in on_host(plan)["Table"]


def test_an_empty_float_is_refused_too():
    with pytest.raises(AclnnError, match="no float32"):
        aclnn.gelu(normal(0, 3), platform="tosa_int")
    assert aclnn.gelu(codes(0, 3), platform="tosa_int").values.shape == (0, 3)


@pytest.mark.parametrize(
    ("name", "resolved"),
    [
        ("Ethos-U55-128", "ethos_u55"),
        ("u85", "ethos_u85"),
        ("TOSA-1.0+INT", "tosa_int"),
        ("TOSA-1.0+FP+HOST", "tosa_fp+host"),
    ],
)
def test_names_as_people_type_them(name, resolved):
    assert planned(aclnn.add, *calls.integers("int32"), platform=name)[0].platform == resolved


@pytest.mark.parametrize("name", ["native+host", "910B+host", "+host", "u55" + "+host" * 2000])
def test_only_a_profile_with_primitives_has_a_host(name):
    with pytest.raises(AclnnError, match="`platform`"):
        aclnn.gelu(X, platform=name)
