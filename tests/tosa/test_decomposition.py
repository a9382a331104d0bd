"""Float steps expand into a profile's primitives, in the documented chains."""

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError
from tests.support.calling import assert_same_bits, run
from tests.tosa import calls
from tests.tosa.helpers import gelu, gelu_inputs, leaves, normal, planned, work

X, ROW = calls.X, calls.ROW
# From the specification's PRO-FP, under the names of this library's steps.
FLOAT_OPERATORS = {
    *("Add", "Sub", "Mul", "Neg", "Abs", "Maximum", "Minimum", "Equal", "Greater", "GreaterEqual"),
    *("Select", "LogicalAnd", "LogicalOr", "LogicalNot", "Cast", "ReduceSum", "ReduceMax"),
    *("ConcatD", "Pad", "Reverse", "Slice", "Transpose", "BatchMatMul", "Erf", "Sigmoid", "Tanh"),
    *("Exp", "Log", "Pow", "Reciprocal", "Rsqrt", "Sin", "Cos"),
}
MEAN = "ReduceSum Mul"


@pytest.mark.parametrize(
    ("operator", "arguments", "chain", "numbers"),
    [
        (aclnn.gelu, (X,), "Mul Erf Add Mul Mul", [0.7071067811865476, 1, 0.5]),
        (
            aclnn.gelu,
            (X, "tanh"),
            "Mul Mul Mul Add Mul Tanh Add Mul Mul",
            [0.044715, 1.4142135623730951 * 1.1283791670955126 * 0.5, 1, 0.5],
        ),
        (aclnn.div, (X, ROW), "Reciprocal Mul", []),
        (aclnn.softmax, (X,), "ReduceMax Sub Exp ReduceSum Reciprocal Mul", []),
        (aclnn.log_softmax, (X,), "ReduceMax Sub Exp ReduceSum Log Sub", []),
        (
            aclnn.layer_norm,
            (X, 16, ROW, ROW),
            f"{MEAN} Sub Mul {MEAN} Add Rsqrt Mul Mul Add",
            [1 / 16, 1 / 16, 1e-5],
        ),
        (aclnn.silu, (X,), "Sigmoid Mul", []),
        (aclnn.hardswish, (X,), "Add Maximum Minimum Mul Mul", [3, 0, 6, 1 / 6]),
        (aclnn.glu, (X,), "Slice Slice Sigmoid Mul", []),
    ],
)
def test_the_documented_chains(operator, arguments, chain, numbers):
    plan, _ = planned(operator, *arguments, platform="tosa_fp")
    assert work(plan) == chain.split()
    constants = [x.value for step in plan.steps for x in step.inputs if x.value is not None]
    assert constants == [np.float32(number) for number in numbers]
    for step in plan.steps:
        assert step.op == "Reshape" or len({len(x.shape) for x in step.inputs + step.outputs}) == 1


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_on_executorchs_inputs(device, approximate):
    for x in gelu_inputs().values():
        result = run(aclnn.gelu, device, x, approximate, platform="tosa_fp")
        np.testing.assert_allclose(result, gelu(x.astype(float), approximate), 1e-6, 1e-6)


@pytest.mark.parametrize("name", calls.FLOAT)
def test_only_primitives_remain_and_the_values_hold(name):
    function, *tensors = calls.FLOAT[name]
    operator = aclnn.compose(function)
    plan, results = planned(operator, *tensors, platform="tosa_fp", fuse=True)
    assert set(work(plan)) <= FLOAT_OPERATORS
    expected = operator(*(each.astype(float) for each in tensors))
    for ours, exact in zip(leaves(results), leaves(expected)):
        np.testing.assert_allclose(ours, exact, 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("name", calls.PLAIN)
def test_narrow_integers_are_widened_and_still_wrap(name, dtype):
    operator, tensors = aclnn.compose(calls.PLAIN[name]), calls.integers(dtype)
    plan, results = planned(operator, *tensors, platform="tosa_int", fuse=True)
    arithmetic = [step for step in plan.steps if step.op in ("Add", "Mul", "Greater", "ReduceSum")]
    assert arithmetic and all(step.inputs[0].dtype == "int32" for step in arithmetic)
    for ours, exact in zip(results, operator(*tensors)):
        np.testing.assert_array_equal(ours, exact)


def test_a_chain_rounds_at_every_step_whether_fused_or_not():
    x = X.astype(np.float16)
    expected = x * np.clip(x + np.float16(3), 0, 6) * np.float16(1 / 6)
    for fuse in (False, True):
        assert_same_bits(aclnn.hardswish(x, platform="tosa_fp", fuse=fuse), expected)


def test_a_long_row_of_float16_does_not_overflow_its_norm():
    x = (30 * normal(2, 4096)).astype(np.float16)
    ours, exact = (aclnn.layer_norm(x, 4096, platform=each)[0] for each in ("tosa_fp", "native"))
    np.testing.assert_allclose(ours, exact, 2e-3, 2e-3)


def test_gradients_expand_too():
    backward = aclnn.vjp(aclnn.compose(lambda x, w: aclnn.softmax(aclnn.gelu(x @ w))))
    arguments = normal(3, 4, 8), X, calls.MATRIX
    plan, results = planned(backward, *arguments, platform="tosa_fp", fuse=True)
    assert set(work(plan)) <= FLOAT_OPERATORS
    for ours, exact in zip(results, backward(*(each.astype(float) for each in arguments))):
        np.testing.assert_allclose(ours, exact, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: aclnn.gelu(X, "fast"), "`approximate` must be 'none' or 'tanh'"),
        (lambda: aclnn.glu(X, 0), "even extent"),
        (lambda: aclnn.gelu(X.astype(float)), "no float64"),
        (lambda: aclnn.gelu(normal(*[1] * 7)), "rank at most 6"),
        (lambda: aclnn.cast(X, "int32"), "rounds, where this one truncates"),
        (lambda: aclnn.embedding(X[0], np.zeros(2, np.int32)), "no decomposition of Gather"),
        (lambda: aclnn.avg_pool2d(normal(1, 1, 70, 70), 65), "only up to 64 cells"),
    ],
)
def test_what_cannot_expand_is_refused_with_the_reason(call, reason):
    with aclnn.use_platform("tosa_fp"), pytest.raises(AclnnError, match=reason):
        call()


def test_a_profile_of_ones_own_narrows_the_primitives(tmp_path):
    (path := tmp_path / "own.toml").write_text('extends = "tosa_fp"\nprimitives = { erf = [] }')
    assert "Tanh" in work(planned(aclnn.gelu, X, "tanh", platform=path)[0])
    with pytest.raises(AclnnError, match="no Erf of float32"):
        aclnn.gelu(X, platform=path)
    assert planned(aclnn.gelu, X, platform=f"{path}+host")[0].host_steps.keys() == {1}
    path.write_text('extends = "tosa_fp"\nprimitives = { Gelu = ["f32"] }')
    with pytest.raises(AclnnError, match=r"`primitives\.Gelu` is unknown"):
        aclnn.gelu(X, platform=path)
