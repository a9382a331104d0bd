"""`aclnn.compare`: where it says that two profiles part, and that it changes nothing."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import aclnn
from aclnn.api.differences import Tally, _measured
from aclnn.api.probing import Point
from tests.support.calling import assert_same_bits, noise

PAIR = "native", "910B4"
GRAD, X = noise((4, 64)).astype(bfloat16), noise((4, 128)).astype(bfloat16)


def relative(reference, other):
    reference, other = (np.asarray(each, np.float64) for each in (reference, other))
    return np.linalg.norm(other - reference) / np.linalg.norm(reference)


@aclnn.compose
def update(grad, x, total):
    doubled = grad * 2
    gradient = aclnn.glu_backward(doubled, x)
    total[...] = total + gradient
    return {"peak": aclnn.abs(gradient)}


def test_it_names_the_first_step_that_differs_and_the_error_after_each():
    total = np.ones_like(X)
    found = aclnn.compare(update, (GRAD, X, total), PAIR)
    assert_same_bits(total, np.ones_like(X))
    assert found.platforms == ("native", "ascend910b")
    assert (found.steps[0].name, found.steps[0].differing) == ("Muls", 0)
    first = found.first
    assert first is found.steps[1] and first.name == "Sigmoid"
    assert first.origin.lines[0].text == "gradient = aclnn.glu_backward(doubled, x)"
    gate = 1 / (1 + np.exp(-X[:, 64:].astype(float)))
    assert first.error == pytest.approx(relative(gate, gate.astype(bfloat16)), rel=1e-3)

    totals = [np.ones_like(X) for _ in PAIR]
    peaks = [update(GRAD, X, each, platform=name)["peak"] for each, name in zip(totals, PAIR)]
    errors = {each.name: each.error for each in found.results}
    wanted = {"out['peak']": relative(*peaks), "total": relative(*totals)}
    assert errors == pytest.approx(wanted) and all(errors.values())
    after = {each.origin.operator: each for each in found.steps}
    assert after["glu_backward"].error == after["abs"].error == errors["out['peak']"]
    assert after["add"].differing == np.count_nonzero(totals[0] != totals[1])
    assert after["add"].largest == abs(totals[0].astype(float) - totals[1].astype(float)).max()
    assert f"First difference: Sigmoid, from {first.origin}\n1 step before" in str(found)


def test_the_order_of_the_profiles_does_not_change_the_step():
    found = aclnn.compare(aclnn.glu_backward, {"grad_out": GRAD, "input": X}, PAIR[::-1])
    assert [each.name for each in found.steps] == [
        *("Sigmoid", "Mul", "Mul", "Sub", "Mul", "ConcatD / GluGrad")
    ]


def test_equal_numbers_by_other_steps_are_no_difference():
    x = noise((4, 8), "float16")
    gradient = aclnn.vjp(aclnn.compose(lambda x, y: aclnn.glu(x * y)))
    found = aclnn.compare(gradient, (x[:, :4], x, x), PAIR)
    assert found.first is None and found.steps and "No difference" in str(found)


def test_errors_are_over_all_the_samples():
    samples = [(GRAD, X), (GRAD[:2] * 8, X[2:])]
    (result,) = aclnn.compare(aclnn.glu_backward, iter(samples), PAIR).results
    both = [np.concatenate([aclnn.glu_backward(*x, platform=p) for x in samples]) for p in PAIR]
    assert result.elements == 6 * 128 and result.error == pytest.approx(relative(*both))


def test_a_step_that_only_a_later_sample_has_keeps_its_place():
    @aclnn.compose
    def either(grad, x, is_gated):
        if is_gated:
            x = aclnn.glu_backward(grad, x)
        return aclnn.abs(x)

    found = aclnn.compare(either, [(GRAD, X, False), (GRAD, X, True)], PAIR)
    assert (found.first.name, found.steps[-1].name) == ("Sigmoid", "Abs")


def test_a_tensor_that_is_written_twice_is_compared_after_each_write():
    @aclnn.compose
    def twice(grad, x, cache):
        cache[2:] = aclnn.glu_backward(grad, x)[2:]
        cache[3] = 0
        cache[2] = 0

    found = aclnn.compare(twice, (GRAD, X, np.ones_like(X)), PAIR)
    first, second = (aclnn.glu_backward(GRAD, X, platform=each) for each in PAIR)
    wanted = [np.count_nonzero(first[2:stop] != second[2:stop]) for stop in (4, 3, 2)]
    assert [each.differing for each in found.steps if each.name == "Assign"] == wanted
    assert wanted[0] > wanted[1] > 0 == found.results[0].differing


class Subclass(np.ndarray):
    pass


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda x: x[::-1], lambda x: x.view(Subclass), Foreign])
def test_state_of_any_kind_is_left_alone(wrap):
    x = np.ones(6, np.float32)
    (result,) = aclnn.compare(aclnn.inplace_add, (wrap(x), 1.5), PAIR).results
    assert x.tolist() == [1] * 6 and (result.elements, result.differing) == (6, 0)


def test_a_cache_that_an_operator_calls_out_is_left_alone():
    cache, new = np.zeros((1, 4, 2), np.float32), np.ones((1, 1, 2), np.float32)
    found = aclnn.compare(aclnn.inplace_scatter_update, (cache, np.array([2]), new, 1), PAIR)
    assert not cache.any() and [each.name for each in found.results] == ["out"]


def test_torch_tensors_keep_their_values_and_versions():
    torch = pytest.importorskip("torch")
    grad, x = (torch.tensor(each.astype(float)).bfloat16().requires_grad_() for each in (GRAD, X))
    total = torch.ones_like(x)
    found = aclnn.compare(update, (grad, x, total), PAIR)
    assert total.eq(1).all() and total._version == 0 and x.grad is None
    assert found == aclnn.compare(update, (GRAD, X, np.ones_like(X)), PAIR)


def test_special_values_and_large_integers():
    x = np.array([np.nan, np.inf, 0.0, 1e300])
    assert _measured(x, np.array([np.nan, np.inf, -0.0, 1e300])) == (0, 0, (0, 1e300))
    assert _measured(x, np.array([1, np.inf, 0, 1e300]))[:2] == (1, np.inf)
    assert _measured(np.array([1 << 60]), np.array([(1 << 60) + 1]))[:2] == (1, 1)


def test_values_of_unlike_shapes_differ_throughout():
    tally, point = Tally(), Point("Reshape", None)
    tally.add({0: (point, np.ones((2, 3)))}, {0: (point, np.ones((3, 2)))})
    (found,) = tally.differences()
    assert (found.differing, found.largest, found.error) == (6, np.inf, np.inf)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((abs, X, PAIR), "`operator` must be an operator"),
        ((aclnn.inplace_copy, (X, X), PAIR), "`operator` must start with an input"),
        ((aclnn.neg, X, "910B4"), "`platforms` must be a pair"),
        ((aclnn.neg, X, ["native"]), "`platforms` must be a pair"),
        ((aclnn.neg, X, ("native", "911")), "the nearest is"),
        ((aclnn.neg, X, ("native", 3)), "`platform`"),
        ((aclnn.neg, [], PAIR), "`samples` must hold at least one"),
        ((aclnn.neg, (X, X), PAIR), "`samples` must fit neg"),
        ((aclnn.neg, {"input": X, "out": X}, PAIR), "`samples` must fit neg"),
        ((aclnn.neg, {1: X}, PAIR), "`samples` must fit neg"),
        ((aclnn.neg, None, PAIR), "`input`"),
        ((aclnn.neg, "text", PAIR), "`input`"),
        ((aclnn.neg, aclnn.TensorSpec(4, "float32"), PAIR), "`input` must have memory"),
        ((aclnn.glu, X, ("native", "310P3")), "on ascend310p"),
    ],
)
def test_wrong_arguments_are_refused(arguments, words):
    with pytest.raises(aclnn.AclnnError, match=words):
        aclnn.compare(*arguments)


def test_it_is_refused_inside_a_composed_function():
    with pytest.raises(aclnn.AclnnError, match="outside a composed function"):
        aclnn.compose(lambda x: aclnn.compare(aclnn.neg, x, PAIR))(X)
