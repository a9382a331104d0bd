"""What the test rows cannot say about rotary embedding, experts, the loss and the optimiser."""

import numpy as np
import pytest
import torch
from torch.optim.adamw import adamw

import aclnn
from aclnn.api import preparation
from aclnn.planner.pipeline import make_plan
from aclnn.selftest.memory import Guarded
from aclnn.selftest.oracles import to_torch
from aclnn.selftest.table import TABLE
from tests.support.calling import array, assert_near, noise, place, read, run
from tests.support.specs import plan, spec


@pytest.mark.parametrize(
    ("name", "changes", "launches"),
    [
        ("rotary_position_embedding", {}, 1),
        ("rotary_position_embedding", {"mode": "interleave-half"}, 1),
        ("rotary_position_embedding_backward", {}, 1),
        ("geglu", {}, 1),
        ("add_layer_norm", {}, 1),
        ("moe_gating_top_k_softmax", {"k": 4}, 1),
        ("moe_gating_top_k_softmax", {"k": 60}, 3),
        ("cross_entropy_loss", {"weight": None, "reduction": "none"}, 1),
        ("cross_entropy_loss", {"weight": None}, 2),
        ("cross_entropy_loss_backward", {"weight": None}, 2),
    ],
)
def test_launches(name, changes, launches):
    assert len(plan(name, "native", "bf16", (128, 64), out=..., **changes).launches) == launches


@pytest.mark.parametrize("name", ["apply_rotary_pos_emb", "apply_adam_w"])
def test_an_update_in_place_is_one_launch_and_copies_nothing(name):
    planned = plan(name, "native", "bf16", (128, 64))
    assert (len(planned.launches), planned.workspace_size) == (1, 0)


def test_queries_and_keys_are_turned_where_they_lie_in_one_projection():
    heads, cos, sin = noise((5, 7, 8)), noise((5, 1, 8), seed=1), noise((5, 1, 8), seed=2)
    expected = heads.copy()
    expected[:, :5] = TABLE["rotary_position_embedding"].reference(input=heads, cos=cos, sin=sin)[
        :, :5
    ]

    def turn(heads, cos, sin):
        aclnn.apply_rotary_pos_emb(heads[:, :3], heads[:, 3:5], cos, sin, "TND")

    for function in (turn, aclnn.compose(turn)):
        function(turned := heads.copy(), cos, sin)
        assert_near(turned, expected, 1e-6, 1e-6)


def test_a_composed_optimiser_follows_pytorchs_and_plans_once_for_every_rate(monkeypatch):
    plans = []
    monkeypatch.setattr(
        preparation, "make_plan", lambda *given: plans.append(given) or make_plan(*given)
    )

    @aclnn.compose
    def update(state, grads, step, lr):
        for (param, m, v), grad in zip(state, grads):
            aclnn.apply_adam_w(param, m, v, None, grad, step, lr)
        step[...] = step + 1

    state = [(x, 0 * x, 0 * x) for x in (noise((5, 9)), noise(33))]
    theirs, step = [to_torch(x).double() for x, _, _ in state], np.zeros(1, np.int64)
    grads, moments = [x.copy() for x, _, _ in state], [[0 * x for x in theirs] for _ in range(2)]
    steps = [torch.zeros(()) for _ in theirs]
    for seed, lr in enumerate([0.1, 0.05, 0.2]):
        for grad in grads:
            grad[...] = noise(grad.shape, seed=seed + 1)
        update(state, grads, step, lr)
        adamw(
            *(theirs, [to_torch(each).double() for each in grads], *moments, [], steps),
            **{"lr": lr, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8},
            **{"amsgrad": False, "maximize": False},
        )
    assert step[0] == 3 and len(plans) == 1
    for (ours, _, _), expected in zip(state, theirs):
        assert_near(ours, expected.numpy(), 1e-6, 1e-6)


def test_the_gradients_of_the_angles_are_none_without_the_input():
    grad, cos, sin = noise((3, 8)), noise(8, seed=1), noise(8, seed=2)
    backward = aclnn.rotary_position_embedding_backward
    expected = TABLE[backward.name].reference(grad_out=grad, cos=cos, sin=sin)[0]
    for operator in (backward, aclnn.compose(lambda g, c, s: backward(g, c, s))):
        grad_input, *others = operator(grad, cos, sin)
        assert others == [None, None]
        assert_near(grad_input, expected, 1e-6, 1e-6)
    with pytest.raises(aclnn.AclnnError, match="`input` is required along with `grad_sin`"):
        backward(grad, cos, sin, out=(grad.copy(), None, sin.copy()))


def test_a_chip_limits_the_sums_for_the_angles_only_where_they_are_asked_for():
    x, angles = spec("f16", 40, 2, 40, 64), spec("f16", 1, 2, 1, 64)
    call, options = (x, x, angles, angles), {"platform": "910b"}
    backward = aclnn.vjp(aclnn.rotary_position_embedding, [False, True, True])
    assert backward.get_workspace_size(*call, out=(x, None, None, None), **options)[1].plan.launches
    backward = aclnn.vjp(aclnn.rotary_position_embedding)
    with pytest.raises(aclnn.AclnnError, match=r"RotaryPositionEmbeddingGrad.*at most 1024"):
        backward.get_workspace_size(*call, out=(x, angles, angles, None), **options)


@pytest.mark.parametrize("k", [3, 20])
def test_a_row_with_nan_still_gets_distinct_experts(k, device):
    x = noise((3, 24))
    x[0, [5, 9]], x[1] = np.nan, -np.inf
    weights, experts, _ = run(aclnn.moe_gating_top_k_softmax, device, x, k=k)
    assert np.isnan(weights[:2]).all() and np.isfinite(weights[2]).all()
    ranked = np.argsort(-np.where(np.isnan(x), np.inf, x), kind="stable")
    assert experts.tolist() == ranked[:, :k].tolist()


def test_the_310p_numbers_no_rows():
    x = noise((3, 16), "float16")
    *chosen, numbers = aclnn.moe_gating_top_k_softmax(x, k=2, platform="310p")
    expected = TABLE["moe_gating_top_k_softmax"].reference(input=x, k=2)
    assert_near(chosen[0], expected[0], 1e-3)
    assert chosen[1].tolist() == expected[1].tolist() and not numbers.any()


def reported(operator, device, arguments, like):
    """The outputs of a call that must report its targets."""

    def each(kind, function, values):
        return tuple(function(value) if isinstance(value, kind) else value for value in values)

    inputs, outputs = (each(np.ndarray, lambda x: place(x, device), x) for x in (arguments, like))
    given, out = (each(Guarded, lambda x: x.tensor, x) for x in (inputs, outputs))
    with pytest.raises(aclnn.AclnnError, match="`target` must each be `ignore_index` or name one"):
        operator(*given, out=out if len(out) > 1 else out[0])
        aclnn.synchronize()
    return each(Guarded, read, outputs)


@pytest.mark.parametrize("bad", [5, -1, 2**32 + 1])
def test_a_target_out_of_range_counts_for_nothing_and_is_reported(bad, device):
    x, weight, one = noise((4, 5)), array([1, 2, 3, 4, 5]), array([1])
    target, ignored = (array([1, each, -100, 4], "int64") for each in (bad, -100))
    logits = to_torch(x).double().requires_grad_()
    expected = torch.nn.functional.cross_entropy(
        logits, to_torch(ignored), to_torch(weight).double()
    )
    (gradient,) = torch.autograd.grad(expected, logits)

    loss, log_prob = reported(aclnn.cross_entropy_loss, device, (x, target, weight), (one, x))
    assert_near(loss, expected.item(), 1e-6)
    arguments = one, log_prob, target, weight
    (direct,) = reported(aclnn.cross_entropy_loss_backward, device, arguments, (x,))
    loss_alone = aclnn.compose(lambda x, t, w: aclnn.cross_entropy_loss(x, t, w)[0])
    backward = aclnn.vjp(loss_alone, [False, True, True])
    derived, *_ = reported(backward, device, (one, x, target, weight), (x, None, None))
    for ours in (direct, derived):
        assert_near(ours, gradient.numpy(), 1e-5, 1e-7)


@pytest.mark.parametrize(
    ("logit", "target", "smoothing"),
    [(-np.inf, [0, 2], 0), (-np.inf, [-100, -100], 0), (3, [0, -100], 0.1), (3, [0, 1], 0.3)],
)
def test_autograd_follows_pytorch_with_masks_ignored_rows_and_smoothing(logit, target, smoothing):
    target = torch.tensor(target)
    ours, theirs = (torch.tensor([[1.0, logit, 2]] * 2, requires_grad=True) for _ in range(2))
    loss, _ = aclnn.cross_entropy_loss(ours, target, label_smoothing=smoothing)
    expected = torch.nn.functional.cross_entropy(theirs, target, label_smoothing=smoothing)
    (loss + expected).backward()
    torch.testing.assert_close((loss[0], ours.grad), (expected, theirs.grad), equal_nan=True)


def test_a_chip_differentiates_the_loss_only_as_its_backward_operator_can():
    x, target, cotangent = noise((4, 5)), array([1, 0, 2, 4], "int64"), (array([1]), None)
    backward = aclnn.vjp(aclnn.cross_entropy_loss)
    expected = torch.softmax(to_torch(x), 1).numpy() - np.eye(5)[target]
    assert_near(backward(cotangent, x, target, platform="910b")[0], expected / 4, 1e-5, 1e-7)
    with pytest.raises(aclnn.AclnnError, match=r"CrossEntropyLossGrad.*`label_smoothing`"):
        backward(cotangent, x, target, label_smoothing=0.1, platform="910b")
