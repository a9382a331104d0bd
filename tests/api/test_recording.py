"""A composed function means what its Python says, at the time of each call."""

import gc
import itertools
import types
import weakref

import numpy as np
import pytest
import torch

import aclnn
from tests.support.calling import array, assert_near, run
from tests.support.plans import counting_plans

SCALE = 1.0


def refused(pattern):
    return pytest.raises(aclnn.AclnnError, match=rf"161002.*{pattern}")


def test_a_captured_number_is_read_in_each_call(device):
    config = types.SimpleNamespace(temperature=1)
    cooled, x = aclnn.compose(lambda x: x / config.temperature), array([1, 3])
    for config.temperature in (1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 1, 0.25):
        assert_near(run(cooled, device, x), x / config.temperature)


def test_so_is_whatever_else_decides_the_steps(monkeypatch):
    settings = {"activation": aclnn.relu, "dims": [0], "repeats": 1, "dtype": "float32"}

    @aclnn.compose
    def layer(x):
        for _ in range(settings["repeats"]):
            x = settings["activation"](x * SCALE)
        return aclnn.cast(aclnn.amax(x, settings["dims"]), settings["dtype"])

    def thrice():
        *_, result = (layer(array([[1, -2], [-3, 4]])) for _ in range(3))
        return result.tolist(), result.dtype.name

    assert thrice() == ([1, 4], "float32")
    settings["activation"] = aclnn.neg
    assert thrice() == ([3, 2], "float32")
    settings["dims"][0] = 1
    assert thrice() == ([2, 3], "float32")
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert thrice() == ([6, 9], "float32")
    settings.update(repeats=2, dtype="int8")
    assert thrice() == ([9, 36], "int8")


def test_each_executor_keeps_what_its_phase_one_saw():
    factors = itertools.count(2)
    scaled, x = aclnn.compose(lambda x: x * next(factors)), array([1])
    outs = [array([0]) for _ in range(3)]
    executors = [scaled.get_workspace_size(x, out=out)[1] for out in outs]
    for executor in executors * 3:
        scaled.run(None, executor)
    assert np.concatenate(outs).tolist() == [2, 3, 4]
    scaled.run(None, executors[1].rebind(x=outs[0], out=outs[0]))
    assert outs[0].tolist() == [6]
    assert "Mul(x, 4.0)" in str(executors[2].plan)


def test_the_backward_pass_differentiates_what_the_forward_pass_recorded():
    x = torch.ones(2, requires_grad=True)
    y = x
    for factor in (2, 3, 5):
        y = aclnn.compose(lambda h: h * factor)(y)  # noqa: B023
    y.sum().backward()
    assert x.grad.tolist() == [30, 30]


def test_so_does_a_second_derivative_after_the_steps_have_changed():
    state = {"formula": lambda x: x * x * x * 2}
    x = torch.tensor([3.0], requires_grad=True)
    y = aclnn.compose(lambda x: state["formula"](x))(x)
    state["formula"] = aclnn.exp
    (first,) = torch.autograd.grad(y, x, create_graph=True)
    state["formula"] = aclnn.neg
    assert (first.item(), torch.autograd.grad(first, x)[0].item()) == (54, 36)


def test_vjp_and_calibrate_follow_the_function():
    factor = 2.0
    scaled, x = aclnn.compose(lambda x: x * x * factor), array([0.5, 1])
    backward = aclnn.vjp(scaled)
    second, calibrated = aclnn.vjp(backward), aclnn.calibrate(scaled, [x]).operator
    for factor in (2.0, 2.0, 2.0, 1.5, 0.5):
        assert_near(backward(np.ones_like(x), x)[0], 2 * factor * x)
        assert_near(second((np.ones_like(x),), np.ones_like(x), x)[1], 2 * factor)
        assert_near(calibrated(x).dequantize(), factor * x * x, atol=0.02)


def test_a_gradient_inside_a_function_may_capture_its_tensors_and_plans_once():
    @aclnn.compose
    def slope(x, weight, factor):
        inner = aclnn.compose(lambda y: y * y * weight * x * factor)
        return aclnn.vjp(inner)(x * 0 + 1, x)[0]

    x, weight = (torch.tensor([each], requires_grad=True) for each in (3.0, 5.0))
    slope(x, weight, 7.0)
    with counting_plans() as plans:
        result = slope(x, weight, 2.0)  # 2 x * weight * x * factor
    assert not plans.call_count
    gradients = torch.autograd.grad(result, (x, weight))
    assert [each.item() for each in (result, *gradients)] == [180, 120, 36]


def test_a_refusal_that_depends_on_a_number_is_raised_inside_the_function():
    @aclnn.compose
    def lenient(x, exponent):
        try:
            return x**exponent
        except aclnn.AclnnError:
            return -x

    x = array([2], "int8")
    assert [lenient(x, each).item() for each in (4, -1, 5, 300, 6)] == [16, -2, 32, -2, 64]


def test_a_function_and_what_it_captured_can_be_collected():
    config = torch.nn.Dropout(0.5)
    operator = aclnn.compose(lambda x, config=None: x * reference().p)
    reference = weakref.ref(config)
    operator.config = config
    assert operator(array([2])).tolist() == [1]
    del config, operator
    gc.collect()
    assert reference() is None


def subtracts(p, g):
    p -= 0.5 * g
    return p


def scales_each(p, g):
    for each in (p, g):
        each *= 2
    return p


def adds_to_a_row(p, g):
    row = p[0]
    row += 1
    return p


def calls_one_that_does(p, g):
    doubled = p * 2
    aclnn.compose(subtracts)(doubled, g)
    return doubled


@pytest.mark.parametrize("function", [subtracts, scales_each, adds_to_a_row, calls_one_that_does])
def test_an_augmented_assignment_to_an_argument_is_refused(function):
    with refused(r"`p = p [-*+] x`"):
        aclnn.compose(function)(array([1, 2]), array([1, 1]))


def appends(x, cache):
    cache.append(x)
    return aclnn.cat(cache)


def replaces(x, cache):
    cache[0] = cache[0] - x
    return cache[0]


@pytest.mark.parametrize("function", [appends, replaces])
def test_so_is_a_change_to_a_list_among_the_arguments(function):
    x, composed = array([1, 2]), aclnn.compose(function)
    for operator in (composed, aclnn.compose(lambda x, cache: composed(x, [*cache]))):
        with refused(r"`cache` must not be changed"):
            operator(x, [x])
    on_a_copy = aclnn.compose(lambda x, cache: function(x, list(cache)))
    assert on_a_copy(x, [x]).tolist() == {appends: [1, 2, 1, 2], replaces: [0, 0]}[function]


@pytest.mark.parametrize("sign", ["+", "-", "*", "/", "**", "@"])
def test_one_to_another_tensor_gives_numpys_result(sign):
    namespace = {}
    exec(f"def function(x):\n y = x + 1\n y {sign}= x\n return y", namespace)
    x = array([[1, 2], [3, 4]])
    assert_near(aclnn.compose(namespace["function"])(x), namespace["function"](x))


@pytest.mark.parametrize(
    ("written", "read", "shared"),
    [
        (None, None, True),
        (None, np.s_[1:], True),
        (np.s_[:2], None, True),
        (np.s_[:2], np.s_[1:3], True),
        (np.s_[::-1], np.s_[3], True),
        (np.s_[:2], np.s_[2:], False),
        (np.s_[::2], np.s_[1::2], False),
    ],
    ids=str,
)
def test_elements_that_numpy_would_have_updated_cannot_be_read(written, read, shared):
    def function(x):
        y = x * 2
        updated, other = (y if index is None else y[index] for index in (written, read))
        updated += 1
        return updated, other

    x = array([1, 2, 3, 4])
    if shared:
        with refused(r"`y = y \+ x`"):
            aclnn.compose(function)(x)
    else:
        np.testing.assert_array_equal(aclnn.compose(function)(x), function(x))
