"""`vjp` as an operator: its arguments, its results, its plans and its edge cases."""

import inspect
import pickle

import numpy as np
import pytest

import aclnn
from aclnn import AclnnError, Status, vjp
from tests.support.calling import array, assert_near, assert_same_bits, noise
from tests.support.specs import spec


@aclnn.compose
def gate(x, gamma):
    y, _ = aclnn.rms_norm(x, gamma)
    return aclnn.swiglu(y) * 2


def plan_of(backward, *arguments, out, **options):
    return backward.get_workspace_size(*arguments, out=out, **options)[1].plan


def steps(plan):
    return [step.op for step in plan.steps]


def refused(pattern, function, *arguments, status=Status.PARAM_INVALID, **options):
    with pytest.raises(AclnnError, match=pattern) as caught:
        function(*arguments, **options)
    assert caught.value.status is status


def test_there_is_an_entry_for_each_parameter_however_it_was_passed():
    grad, x, bias = noise((3, 4), seed=1), noise((3, 4)), noise(4)
    result = vjp(aclnn.layer_norm)((grad, None, None), bias=bias, normalized_shape=4, input=x)
    assert [each is not None for each in result] == [True, False, False, True, False]
    assert_near(result[3], grad.sum(0))
    grad_x, of_integers = vjp(aclnn.mul)(grad, x, array([2], "int32"))
    assert_near(grad_x, 2 * grad)
    assert of_integers is None
    assert vjp(aclnn.mul)(grad, 2, x)[0] is None
    assert list(inspect.signature(vjp(aclnn.gelu)).parameters)[:3] == [
        *("cotangent", "input", "approximate")
    ]


def test_a_list_is_stopped_by_element_and_a_stopped_piece_keeps_its_place():
    grad, pieces = np.arange(6.0), [np.zeros(1), np.zeros(2), np.zeros(3)]
    (first, second, third), dim = vjp(aclnn.cat, [[False, True, False]])(grad, pieces)
    assert (first.tolist(), second, third.tolist(), dim) == ([0], None, [3, 4, 5], None)
    assert vjp(aclnn.cat, [True])(grad, pieces) == (None, None)

    product = aclnn.compose(lambda scale, *factors: factors[0] * factors[1] * scale)
    scale, (left, right) = vjp(product, [False, [True, False]])(grad, 2, grad, grad + 1)
    assert (scale, left, right.tolist()) == (None, None, (2 * grad * grad).tolist())


def test_what_no_cotangent_reaches_gets_zeros():
    x = noise(5)
    grad, *_ = vjp(aclnn.split_with_size)([None, array([7, 8]), None], x, [2, 2, 1])
    assert grad.tolist() == [0, 0, 7, 8, 0]
    assert_same_bits(vjp(aclnn.exp)(None, x)[0], np.zeros_like(x))
    unused = aclnn.compose(lambda x, y: (x * 2, None, x > y))
    assert_same_bits(vjp(unused)((x, None, x > 0), x, x)[1], np.zeros_like(x))
    through_integers = aclnn.compose(lambda x: aclnn.cast(aclnn.cast(x, "int32"), "float32"))
    assert_same_bits(vjp(through_integers)(x, x)[0], np.zeros_like(x))


@pytest.mark.parametrize("fuse", [False, True])
def test_a_stopped_gradient_costs_no_launch(fuse):
    x, row = spec("f32", 2048, 2048), spec("f32", 2048)
    for operator, other in ((aclnn.mul, row), (aclnn.matmul, x)):
        rest = (None,) * (operator is aclnn.matmul)
        plans = [
            plan_of(vjp(operator, stops), x, x, other, out=(*out, *rest), fuse=fuse)
            for stops, out in (([], (x, other)), ([0, 1], (x, None)), ([1, 1], (None, None)))
        ]
        # Two products may share a launch.
        nests = [sum(len(each.nests) for each in plan.launches) for plan in plans]
        assert nests[0] > nests[1] == 1 and nests[2] == 0


def test_backward_passes_fuse():
    x, half, row = spec("bf16", 512, 1024), spec("bf16", 512, 512), spec("bf16", 1024)
    assert len(plan_of(vjp(gate), half, x, row, out=(x, row)).launches) <= 4
    apart = aclnn.compose(lambda x, gamma, up: aclnn.silu(aclnn.rms_norm(x, gamma)[0]) * up)
    assert len(plan_of(vjp(apart), x, x, row, x, out=(x, row, x)).launches) == 2
    plan = plan_of(vjp(apart, [False, True]), x, x, row, x, out=(x, None, x))
    assert (len(plan.launches), plan.workspace_size) == (1, 0)
    assert "Gelu" not in steps(plan_of(vjp(aclnn.gelu), x, x, out=(x, None)))


@pytest.mark.parametrize("fuse", [False, True])
def test_a_convolutions_workspace_does_not_grow_with_the_batch(fuse):
    def workspace(images):
        x, weight = spec("f32", images, 64, 56, 56), spec("f32", 64, 64, 3, 3)
        out = (x, weight, *[None] * 8)
        plan = plan_of(vjp(aclnn.convolution), x, x, weight, padding=1, out=out, fuse=fuse)
        return plan.workspace_size

    assert workspace(48) < 1.5 * workspace(2)


def test_the_gradients_of_many_slices_are_joined_and_not_added():
    rows = aclnn.compose(lambda x: [row * row for row in x])
    x = spec("f32", 40, 8)
    assert steps(plan_of(vjp(rows), [spec("f32", 8)] * 40, x, out=(x,))).count("ConcatD") == 1


@pytest.mark.parametrize(
    ("function", "dtype", "platform", "refuser"),
    [
        (lambda x: aclnn.softmax(x), "float64", "910B4", "aclnnSoftmaxBackward"),
        (lambda x: aclnn.rms_norm(x, x[0, 0])[0], "float16", "910", "aclnnRmsNormGrad"),
        (lambda x: aclnn.hardswish(x[0, 0, 0]), "float16", "910B4", "aclnnHardswishBackward"),
        (lambda x: aclnn.im2col(x, 2), "float64", "950", "aclnnIm2colBackward"),
        (
            lambda x: aclnn.avg_pool2d(x, 2, cube_math_type=4),
            *("float32", "950", "aclnnAvgPool2dBackward"),
        ),
    ],
)
def test_a_chip_refuses_a_gradient_whose_backward_operator_it_refuses(
    function, dtype, platform, refuser
):
    x, forward = noise((2, 4, 48), dtype), aclnn.compose(lambda x, y: function(x) * y[0, 0, 0])
    cotangent = forward(x, x, platform=platform)
    with pytest.raises(aclnn.AclnnError, match=refuser):
        vjp(forward)(cotangent, x, x, platform=platform)
    # No gradient passes through that operator here.
    assert vjp(forward, [True])(cotangent, x, x, platform=platform)[1].shape == x.shape


@pytest.mark.parametrize("platform", ["native", "ascend910b"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_composite_shares_the_definition_of_its_backward_operator(platform, dtype):
    x, grad, row = noise((5, 64), dtype), noise((5, 64), dtype, seed=1), noise(64, dtype)
    with aclnn.use_platform(platform):
        for name in ("gelu", "silu", "hardswish", "glu", "swiglu", "softmax"):
            forward, backward = aclnn.operators[name], aclnn.operators[f"{name}_backward"]
            cotangent = grad[:, :32] if name.endswith("glu") else grad
            saved = forward(x) if name == "softmax" else x
            assert_same_bits(vjp(forward)(cotangent, x)[0], backward(cotangent, saved), name)

        ours = vjp(aclnn.layer_norm)((grad, None, None), x, 64, row, row)
        _, mean, rstd = aclnn.layer_norm(x, 64, row, row)
        public = aclnn.layer_norm_backward(grad, x, 64, mean, rstd, row, row)
        for pair in zip((ours[0], *ours[2:4]), public, strict=True):
            assert_same_bits(*pair)
        ours = vjp(aclnn.rms_norm)((grad, None), x, row)
        public = aclnn.rms_norm_backward(grad, x, aclnn.rms_norm(x, row)[1], row)
        for actual, expected in zip(ours, public):
            assert_same_bits(actual, expected.astype(actual.dtype))


def test_both_phases_with_rebinding_and_an_output_over_the_cotangent():
    grad, x, gamma = noise((3, 4), seed=1), noise((3, 8)), noise(8)
    backward, out = vjp(gate, stop_gradients=[False, True]), np.empty_like(x)
    _, executor = backward.get_workspace_size(np.zeros_like(grad), x, gamma, out=(out, None))
    executor = executor.rebind(cotangent=grad)
    backward.run(aclnn.empty_workspace(executor), executor)
    assert_same_bits(out, vjp(gate)(grad, x, gamma)[0])
    refused("executor", gate.run, None, executor)

    expected, _ = vjp(aclnn.softmax)(out, x)
    assert vjp(aclnn.softmax)(out, x, out=(out, None))[0] is out
    assert_same_bits(out, expected)


def test_inside_compose_each_argument_is_independent():
    @aclnn.compose
    def partial_derivatives(grad, x):
        captures = aclnn.compose(lambda y: y * x)
        return *vjp(aclnn.div)(grad, x, x), *vjp(aclnn.mul)(grad, x, x * x), *vjp(captures)(grad, x)

    results = partial_derivatives(np.ones(1), np.array([4.0]))
    assert [each.item() for each in results] == [0.25, -0.25, 16, 4, 4]
    assert vjp(partial_derivatives)((np.ones(1),) * 5, np.ones(1), np.array([4.0]))[1] == 10


def test_a_quantized_tensor_gets_the_gradient_of_its_real_values():
    x = noise(6)
    codes = aclnn.quantize(x)
    grad_codes, grad_x, *_ = vjp(aclnn.mul)(np.ones_like(x), codes, x)
    assert_same_bits(grad_codes, x)
    assert_near(grad_x, codes.dequantize())


def test_a_third_derivative_and_pickling():
    x, one = np.array([0.0, 0.7]), np.ones(2)
    third = pickle.loads(pickle.dumps(vjp(vjp(vjp(aclnn.silu)), [True, True, False])))
    *_, result = third((None, one), (one,), one, x)
    s = 1 / (1 + np.exp(-x))
    assert_near(result, s * (1 - s) * (3 * (1 - 2 * s) + x * (1 - 6 * s * (1 - s))), 1e-12, 1e-15)


def test_refusals_when_it_is_built():
    for operator in (aclnn.eq, aclnn.inplace_copy, aclnn.inplace_fill_scalar):
        refused(f"must have a gradient rule; got {operator.name}", vjp, operator)
    refused("must be an operator", vjp, lambda x: x)
    cycle = []
    cycle.append(cycle)
    for stops in (True, None, "no", [2], [False] * 3, [None], cycle):
        refused("stop_gradients", vjp, aclnn.mul, stops)


def test_refusals_when_it_is_called():
    x = noise(4)
    refused(r"vjp\(exp\).*`cotangent` must have shape \[4\]", vjp(aclnn.exp), x[:1], x)
    refused("`cotangent` must have dtype float32", vjp(aclnn.exp), np.ones(4), x)
    refused("must be a tensor or None; got 1.0", vjp(aclnn.exp), 1.0, x)
    refused("must be a tuple of 2.*got a tensor", vjp(aclnn.rms_norm), x, x, x)
    refused("must be a tuple of 2.*got 1 entries", vjp(aclnn.rms_norm), (x,), x, x)
    refused(r"`cotangent2\[1\]` must be None", vjp(vjp(aclnn.gelu)), (x, x), x, x)
    refused("a list of 2 for `tensors`", vjp(aclnn.cat, [[True]]), noise(8), [x, x])
    refused("one flag for `input`", vjp(aclnn.exp, [[True]]), x, x)
    refused("`dim` must lie in", vjp(aclnn.softmax), x, x, 3)
    refused("must be None", vjp(aclnn.mul, [True]), x, x, x, out=(x.copy(), x.copy()))
    refused("sequence of 2", vjp(aclnn.mul), x, x, x, out=x.copy())
    null = {"status": Status.PARAM_NULLPTR}
    refused("`input` is required", vjp(aclnn.exp), x, None, **null)
    refused(r"`out\[1\]` is required", vjp(aclnn.mul), x, x, x, out=(x.copy(), None), **null)
    refused("`out` is required", vjp(aclnn.exp).get_workspace_size, x, x, **null)
