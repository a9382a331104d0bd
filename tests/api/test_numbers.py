"""Users' numbers are run-time values: a new one plans nothing, and keeps its meaning."""

import json
import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import aclnn
from aclnn.l0ops.variables import Uses, Variable
from tests.support.calling import array, assert_near, assert_same_bits, noise, run
from tests.support.machines import forget_plans
from tests.support.plans import counting_plans


def adamw(p, g, m, v, lr, step):
    m = m * 0.9 + g * 0.1
    v = v * 0.999 + g * g * 0.001
    update = m / (1 - 0.9**step) / ((v / (1 - 0.999**step)) ** 0.5 + 1e-8)
    return p * (1 - lr * 0.01) - lr * update, m, v


def test_a_new_learning_rate_plans_nothing(device):
    step = aclnn.compose(adamw)
    tensors = noise(67), noise(67, seed=1), noise(67, seed=2), np.abs(noise(67, seed=3))
    run(step, device, *tensors, 0.5, 1)
    with counting_plans() as plans:
        for count, lr in enumerate(np.linspace(0.1, 0, 20), 2):
            expected = adamw(*(each.astype(float) for each in tensors), lr, count)
            for ours, theirs in zip(run(step, device, *tensors, lr, count), expected):
                assert_near(ours, theirs, 1e-5, 1e-6)
    assert not plans.call_count


def test_nor_does_it_in_place_in_two_phases_or_in_a_backward_pass():
    descend = aclnn.compose(lambda p, g, lr: aclnn.sub(p, g * g, alpha=lr))
    p, g = array([0, 0]), array([1, 2])
    x = torch.tensor([1.0, 2.0], requires_grad=True)

    def step(lr):
        _, executor = descend.get_workspace_size(p, g, lr, out=p)
        descend.run(aclnn.empty_workspace(executor), executor)
        descend(x, x, lr).sum().backward()

    step(2.0)
    with counting_plans() as plans:
        for lr in (3.0, 0.5, 4.5):
            step(lr)
    assert not plans.call_count
    assert (p.tolist(), x.grad.tolist()) == ([-10, -40], [4 - 20, 4 - 40])


CALLS = {
    "add": lambda x, n: aclnn.add(x, n),
    "alpha": lambda x, n: aclnn.sub(x, x * x, alpha=n),
    "mul": lambda x, n: n * x,
    "div": lambda x, n: n / x,
    "exponent": lambda x, n: x**n,
    "base": lambda x, n: n**x,
    "compare": lambda x, n: x < n,
    "clamp": lambda x, n: aclnn.clamp(x, n, 4),
    "where": lambda x, n: aclnn.where(x > 0, x, n),
    "pad": lambda x, n: aclnn.constant_pad_nd(x, [1, 2], n),
    "pool": lambda x, n: aclnn.max_pool2d(aclnn.constant_pad_nd(x[None], [1, 1], n) * n, 2, 1),
    "layer_norm": lambda x, n: aclnn.layer_norm(x, 16, eps=n)[0],
    "rms_norm": lambda x, n: aclnn.rms_norm(x, x[0], n)[0],
    "beta": lambda x, n: aclnn.addmm(x, x, x, beta=n),
    "addmm": lambda x, n: aclnn.addmm(x[0], x, x, alpha=n),
}
NUMBERS = [2.5, 1.75, 1.0, 0.0, -0.0, 0.5, -1.0, 1e39, math.nan, 3.25, 5, 7, 1, 0, -3, 300, 2, True]


def outcome(operator, *arguments, **options):
    try:
        return operator(*arguments, **options)
    except aclnn.AclnnError as error:
        return str(error)


def assert_same(ours, theirs, context):
    if isinstance(theirs, str) or isinstance(ours, str):
        assert ours == theirs, context
    else:
        assert_same_bits(*(each[0] if type(each) is tuple else each for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("dtype", "platform"), [("float32", "native"), ("int8", "native"), ("float16", "910b")]
)
@pytest.mark.parametrize("name", CALLS)
def test_a_borrowed_plan_gives_what_the_numbers_own_plan_does(name, dtype, platform):
    operator, x = aclnn.compose(CALLS[name]), noise((16, 16), dtype)
    calls = [lambda number: outcome(operator, x, number, platform=platform)]
    if not isinstance(model := calls[0](2), str) and model.dtype == x.dtype != np.int8:
        backward = aclnn.vjp(operator)
        calls.append(lambda number: outcome(backward, model, x, number, platform=platform))
    for call in calls:
        for number, borrowed in [(number, call(number)) for number in NUMBERS]:
            forget_plans()
            assert_same(borrowed, call(number), number)


@pytest.mark.parametrize("name", CALLS)
def test_every_number_of_every_operator_is_passed_at_run_time(name, device):
    operator, x = aclnn.compose(CALLS[name]), noise((16, 16))
    expected = run(operator, device, x, 1.75)
    forget_plans()
    run(operator, device, x, 2.5)
    with counting_plans() as plans:
        assert_same_bits(run(operator, device, x, 1.75), expected)
    assert not plans.call_count


def test_a_borrowed_plan_shows_its_own_numbers_and_is_timed_with_them():
    x, out = array([1, 2]), array([0, 0])
    for alpha, value in ((2.0, 3.0), (4.0, 5.0)):
        _, executor = aclnn.add.get_workspace_size(x, value, alpha, out)
        steps = json.loads(executor.plan.to_json())["steps"]
        (step,) = (each for each in steps if each["op"] == "Axpy")
        assert (step["attrs"], step["inputs"][1]["value"]) == ({"alpha": alpha}, value)
        aclnn.profile(executor, repeats=1)
        assert out.tolist() == (x + alpha * value).tolist()


def test_numbers_that_fill_a_table_are_not_borrowed():
    codes = aclnn.quantize(array([-1, 0.5, 1]))
    for factor in (2.0, 3.0, 0.25):
        assert_near(aclnn.mul(codes, factor).dequantize(), factor * codes.dequantize(), atol=0.03)
        plain = aclnn.pow(array([2]), factor, platform="tosa_fp")
        assert_near(plain, 2**factor)


@pytest.mark.parametrize(
    "use",
    [float, int, hash, repr, abs, round, math.sqrt, np.float32, "{:g}".format],
    ids=lambda use: use.__name__,
)
def test_any_use_that_lets_a_value_out_ties_the_plan_to_it(use):
    uses = Uses(2.5)
    assert use(Variable(uses) * 2 - 1) == use(4.0)
    assert uses.admits(2.5) and not uses.admits(2.75)


def exact_power(base, exponent):
    """NumPy's in float64, with the sign put right for an odd exponent that float64 lacks."""
    with np.errstate(all="ignore"):
        result = np.power(base.astype(float), float(exponent))
    return np.copysign(result, base.astype(float)) if Fraction(exponent) % 2 == 1 else result


ODD = [2**24 + 1, float(2**24 + 1), -(2**24) - 3, 2**53 + 1, 2**63 - 1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("exponent", [*ODD, 2**24 + 2, 2 + 1e-9, 2**24 + 0.5, 1e-50, -1e-50, 1e39])
def test_an_exponent_keeps_its_parity(exponent, dtype, device):
    x = array([-1, 1, -2, 0.5, -0.5, 0, -0.0, math.inf, -math.inf], dtype)
    ours, expected = run(aclnn.pow, device, x, exponent), array(exact_power(x, exponent), dtype)
    assert_near(ours, expected.astype(float))
    assert (np.signbit(ours) == np.signbit(expected))[expected == expected].all()


@pytest.mark.parametrize("exponent", [*ODD, 2**25, 2.0**60])
def test_so_does_its_gradient(exponent):
    (gradient, _) = aclnn.vjp(aclnn.pow)(array([1]), array([-1]), exponent)
    assert_near(gradient, exponent * (1.0 if int(exponent) % 2 else -1.0))


@pytest.mark.parametrize("base", [1e60, 1e-60, 3e-44])
def test_a_base_may_lie_outside_float32(base, device):
    exponents = array([0.1, -0.1, 0])
    assert_near(run(aclnn.pow, device, base, exponents), base ** exponents.astype(float))
