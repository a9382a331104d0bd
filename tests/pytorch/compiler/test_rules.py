"""Each aten rule of the torch.compile back end, against PyTorch's own op.

Graphs come from make_fx, which is much quicker than Dynamo, and includes each gradient.
"""

import math

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from aclnn.pytorch.compiler.adapter import compile_aten
from aclnn.pytorch.compiler.placement import Placer
from aclnn.pytorch.compiler.resizing import resizes_kept_whole
from aclnn.pytorch.compiler.rules import RULES, Role
from aclnn.pytorch.compiler.settings import read_options

aten = torch.ops.aten


def views(x, y):
    first, second = x.split(3, -1)
    pieces = x.unbind(1)[2], x[:, -1], x.transpose(0, 1)[0], x.split([1, 3], 1)[0].squeeze()
    flat = aten._unsafe_view(aten.alias(x).detach().permute(2, 0, 1).clone(), [6, 2, 4])
    corner = y.detach()[None, 1::2, None].squeeze(0).squeeze((1,)).t().flip(0).expand(2, -1, -1)
    return (
        first * second,
        torch.stack(pieces, -1),
        flat * 2,
        corner + 1,
        torch.cat([x.view(-1, 6), y]),
    )


def scatters(x, y):
    z = x.clone()
    z[:, 1:3], z[0] = y[:2], y * 2
    return (
        z,
        x[:, 1:3] * 2,
        x[1] * 2,
        functional.pad(x, (1, -2, 0, 1), value=0.5),
        x.tril(1) - y.triu(),
    )


def fills(x, y):
    made = [torch.zeros(6), torch.ones(6), torch.full((6,), 2.5), torch.scalar_tensor(3)]
    made += [x.new_zeros(6), x.new_ones(6), x.new_full((6,), 2), torch.zeros_like(y)]
    made += [
        torch.ones_like(y),
        torch.full_like(y, -1),
        torch.fill(y.detach(), 4),
        torch.tensor([7.0]),
    ]
    made += [torch.arange(6), torch.arange(2, 8), torch.arange(9, -3, -2)]
    return (x * sum(each * (index + 1) for index, each in enumerate(made)),)


def arithmetic(x, y):
    size = x.abs() + 1
    scalars = aten.div.Scalar(aten.mul.Scalar(aten.sub.Scalar(aten.add.Scalar(x, 2), 3, 2), 4), 5)
    return (
        torch.sub(torch.add(x, y, alpha=2), 1 - y, alpha=3) / size + torch.rsub(x, y) - scalars,
        size**y + size**1.5 + 2**x + size.reciprocal() - x.sign(),
        torch.addcmul(x, y, x, value=2) + torch.addcdiv(x, y, size, value=3),
        size.log() + size.sqrt() + size.rsqrt() + (-x).exp() + x.erf() + x.sin() + x.cos(),
    )


def maths(x, y):
    inside, size = x.tanh(), x.abs() + 1
    unary = [x.exp2(), x.expm1(), x.atan(), x.sinh(), x.cosh(), x.erfc(), x.detach().sgn()]
    unary += [getattr(inside, name)() for name in ["tan", "asin", "acos", "erfinv", "log1p"]]
    unary += size.log2(), size.log10(), inside.abs().logit(), inside.logit(0.2)
    whole = x.floor() + x.ceil() * 2 + x.trunc() * 3 + x.round() * 4 + x.round(decimals=1)
    logs = x.xlogy(size) + aten.xlogy.Scalar_Other(y, 3) + aten.xlogy.Scalar_Self(2, size)
    return (
        sum(each * (at + 1) for at, each in enumerate(unary)),
        whole + x.atan2(y) + logs + x.lerp(y, 0.7) + x.lerp(y, inside),
        (x.detach().log() / (y.detach() > 0)).nan_to_num(1, 2, 3),
    )


def divisions(x, y):
    x, y, whole = x.detach() * 5, y.detach(), (x.detach() * 20).long()
    rests = x % y + x % 0.7 + aten.remainder.Scalar_Tensor(3, y) + x.fmod(y) + x.fmod(-2)
    quotients = x // y + aten.floor_divide.Scalar(x, 3) + x.div(y, rounding_mode="trunc")
    places = whole & 7
    shifts = (whole << 2) + (whole << places) + (whole >> 1) + (whole >> places)
    for shift in (aten.bitwise_left_shift, aten.bitwise_right_shift):
        shifts = shifts + shift.Tensor(whole, places) + shift.Tensor_Scalar(whole, 3)
    return (
        rests + quotients,
        aten.div.Scalar_mode(whole, -3, rounding_mode="trunc") + whole % 5 + whole // -4,
        shifts + ((whole | 9) ^ 5) + (~whole & places | whole ^ places),
    )


def rectifiers(x, y):
    names = "elu selu celu softplus mish logsigmoid"
    x = x * 3
    return (
        sum(getattr(functional, name)(x) * (at + 1) for at, name in enumerate(names.split())),
        functional.prelu(x, y[:, 0]) + functional.threshold(x, 0.5, -2),
    )


def activations(x, y):
    names = "tanh sigmoid relu silu hardsigmoid hardswish gelu relu6 leaky_relu"
    x = x * 3
    return (
        sum(getattr(functional, name)(x) * (at + 1) for at, name in enumerate(names.split())),
        functional.glu(functional.gelu(y, approximate="tanh"), 0),
        aten.native_dropout_backward(x.detach(), x > y, 1.25),
    )


def selections(x, y):
    a, b = x > y, x <= 0.5
    masks = (
        a & b,
        a | b,
        a ^ b,
        ~a,
        a.logical_and(x),
        a.logical_or(b),
        a.logical_xor(b),
        x.logical_not(),
    )
    masks += x == y, x != y, x < y, x <= y, x >= y, x == 0, x != 0, x < 0, x > 0, x >= 0, x.isnan()
    masks += (x / a).isinf(), (x / a).isposinf(), (x / a).isneginf()
    bounded = (
        x.clamp(-0.5, 0.7) + x.clamp_min(0.1) + x.clamp_max(0.2) + x.clamp_min(y) + x.clamp_max(y)
    )
    return (
        sum(each * (2 << at) for at, each in enumerate(masks)),
        torch.where(a, x, y) + x.masked_fill(b, 2) + y.masked_fill(b[0], x[0, 0, 0]),
        bounded + x.maximum(y) * x.minimum(y) + x.clamp(y, y * y),
    )


def reductions(x, y):
    return (
        x.sum() + x.mean() + y.detach().max() + y.detach().min(),
        x.sum((0, 2)) + x.mean((0, -1)) + x.amax((0, 2)) + y.amin(1),
        x.detach().var(1, keepdim=True) + sum(torch.var_mean(y.detach(), 0, correction=0)),
    )


def statistics(x, y):
    fixed, flags = x.detach(), x > 1
    return (
        x.var(1) + x.std(1, correction=0) + x.logsumexp(1) + x.norm(dim=1),
        *(*torch.std_mean(fixed, 2), *fixed.aminmax(dim=0), *fixed.min(2, True), *fixed.max(1)),
        *(fixed.prod(), fixed.prod(1), fixed.argmax(), fixed.argmin(-1, True)),
        *(flags.any(), flags.any(0), flags.any((0, 2)), flags.any(())),
        *((~flags).all(), (~flags).all(1, True), (~flags).all((1, 2))),
    )


def orders(x, y):
    fixed, edges = x.detach(), y.detach().flatten().sort()[0]
    return (
        x.cumsum(1) + fixed.cumprod(-1),
        *(*fixed.sort(dim=1, descending=True, stable=True), *fixed.topk(2, 1, False)),
        *(torch.searchsorted(edges, fixed, side="right"), torch.searchsorted(edges, 0.5)),
        *(torch.bucketize(fixed, edges, out_int32=True), torch.bucketize(0.5, edges)),
        *(fixed.histc(5), fixed.histc(4, -1, 1)),
    )


def losses(x, y):
    target, weight = y.detach().argmax(1), y[0].detach().exp()
    return (
        functional.mse_loss(x[0], y) + functional.smooth_l1_loss(x[1], y, beta=0.5),
        functional.binary_cross_entropy_with_logits(x[0], y.detach().sigmoid(), weight),
        functional.nll_loss(x[0], target, weight)
        + functional.nll_loss(y, target, reduction="none"),
        functional.nll_loss(x[..., None], x.detach().argmin(1)[..., None], ignore_index=1),
    )


def rows(x, y):
    masked = torch.where(y[:, :1] > 0, x, -math.inf)
    return (
        x.softmax(1) + x.log_softmax(-1) + aten._safe_softmax(masked, -1),
        functional.layer_norm(x, (4, 6), y, y * 2) + functional.layer_norm(x, (6,)),
    )


def batch_norms(x, y):
    weight, bias, mean, variance = y[:, 0], y[:, 1], y[:, 2].detach(), y[:, 3].detach().exp()
    return (
        *aten._native_batch_norm_legit_functional(x, weight, bias, mean, variance, True, 0.1, 1e-5),
        aten._native_batch_norm_legit_no_training(x, weight, None, mean, variance, 0.1, 1e-5)[0],
        aten._native_batch_norm_legit.no_stats(x, None, None, True, 0.1, 1e-5)[0],
        functional.group_norm(x, 2, weight, bias),
    )


def products(x, y):
    batched = torch.baddbmm(y[0], x.mT, x, beta=3, alpha=2)
    convolved = functional.conv2d(x[None], y.view(3, 2, 2, 2), y[0, :3], 2, 1)
    return y @ y.t(), x.mT @ x, torch.addmm(y[0], y.t(), y, beta=2, alpha=3), batched, convolved


def windows(x, y):
    x, y = x.detach()[None], y.detach()
    columns = functional.unfold(x, 2, padding=1)
    pooled = functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)
    return (
        *functional.max_pool2d(x.relu(), 3, 2, 1, return_indices=True),
        aten.avg_pool2d_backward(pooled, x, [3], [2], [1], True, False, None),
        functional.adaptive_avg_pool2d(x, (3, 2)),
        functional.fold(columns, (4, 6), 2, padding=1),
        functional.conv1d(x.flatten(2), y.view(3, 2, 4), dilation=2),
        functional.conv3d(x[:, None], y.view(3, 1, 2, 2, 2), padding=1),
        functional.embedding((x > 0).long(), y),
    )


def indexing(x, y):
    each, rows = y.detach().gt(0).long() * 3, torch.arange(4).flip(0)
    repeated, mask = rows.clamp(max=2), y.detach() > 0
    order = torch.arange(6).flip(0).expand(4, 6)
    return (
        *(y.gather(0, each), y.index_select(0, repeated), x[:, repeated - 2], y.take(each)),
        *(y.scatter(1, order, x[0]), y.scatter(0, each, 2.0), y.scatter_add(0, each, x[1])),
        y.detach().scatter(0, each, x.detach()[0], reduce="add"),
        y.detach().scatter(0, each, 2.0, reduce="multiply"),
        y.detach().scatter_reduce(0, each, x.detach()[0], "amax", include_self=False),
        y.detach().index_reduce(0, repeated, x.detach()[0], "mean"),
        *(y.index_add(0, repeated, x[0], alpha=2), y.index_copy(0, rows, x[1])),
        *(y.index_fill(1, repeated, 3), y.detach().index_fill(-1, repeated, x.detach()[0, 0, 0])),
        *(y.index_put([repeated], x[0], True), y.index_put([mask], x.detach()[0, 0, 0])),
        *(y.detach().put(rows, y.detach()[:, 0]), y.detach().masked_scatter(mask, x.detach())),
        *(functional.embedding(each, y, 3), aten._unsafe_index(y, [repeated])),
    )


def movement(x, y):
    padded = [
        functional.pad(each, (2, 1, 1, 0, 0, 1)[: 2 * rank], mode)
        for rank, each in enumerate((y, x, x[None]), 1)
        for mode in ("reflect", "replicate")
    ]
    return *padded, x.roll(5), y.repeat(2, 1, 3), functional.pixel_shuffle(x.view(4, 2, 6), 2)


def resizing(x, y):
    return (
        functional.max_pool2d(x, 2),
        functional.adaptive_max_pool2d(x, (3, 4)),
        *(functional.interpolate(x, size=9, mode=mode) for mode in ("nearest", "linear")),
        functional.interpolate(x[None], scale_factor=2),
        functional.interpolate(x[None], size=(3, 7), mode="bilinear", align_corners=True),
    )


def decomposed(x, y):
    counts = torch.count_nonzero(x > 0), torch.count_nonzero(x > 0, (0, 2))
    return (
        *(functional.pixel_unshuffle(x, 2), functional.channel_shuffle(x, 2), y.rot90()),
        *(x.frac(), x.detach().heaviside(y.detach()), x.deg2rad(), y.rad2deg(), x.nansum(1)),
        *counts,
        functional.huber_loss(x[0], y, delta=0.5),
    )


FUNCTIONS = [views, scatters, fills, arithmetic, activations, selections, reductions, rows]
FUNCTIONS += [maths, divisions, rectifiers]
FUNCTIONS += [statistics, orders, losses, batch_norms, products, windows]
FUNCTIONS += [indexing, movement, resizing, decomposed]


def with_gradients(function):
    def both(*inputs):
        inputs = [each.detach().requires_grad_() for each in inputs]
        results = function(*inputs)
        moving = [each for each in results if each.requires_grad]
        cotangents = [each.detach().cos() for each in moving]
        gradients = (
            torch.autograd.grad(moving, inputs, cotangents, allow_unused=True) if moving else ()
        )
        return [each.detach() for each in (*results, *gradients) if each is not None]

    return both


def traced(function, inputs):
    static = torch.fx.GraphModule({}, torch.fx.Graph())
    with torch._dispatch.python.enable_python_dispatcher(), resizes_kept_whole(static):
        graph = make_fx(function, tracing_mode="fake")(*inputs)
        return make_fx(torch.func.functionalize(graph), tracing_mode="fake")(*inputs)


def outcome(function, *inputs):
    settings = read_options({"everything": True})
    run, report = compile_aten(traced(function, inputs), "inference", Placer(settings), settings)
    return run(list(inputs)), report


def sample(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in ((2, 4, 6), (4, 6))]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_gradients(function):
    found, report = outcome(with_gradients(function), *sample())
    assert not [each for each in report.fallbacks if "only fills" not in each.reason]
    torch.testing.assert_close(list(found), with_gradients(function)(*sample()))


def test_every_rule_is_tested():
    graphs = (traced(with_gradients(each), sample()).graph for each in FUNCTIONS)
    seen = {
        node.target.name()
        for graph in graphs
        for node in graph.nodes
        if hasattr(node.target, "_schema")
    }
    # Only torch.compile makes the three below. This trace decomposes one loss, which tests/opinfo
    # checks, and from torch 2.14 on it has no detach.
    absent = {"aten::detach", "aten::binary_cross_entropy_with_logits"}
    # Winograd's method, attention and writes in place have files of their own.
    absent.add("aclnn::winograd")
    absent |= {name for name, rule in RULES.items() if rule.writes or rule.role is Role.ATTENTION}
    assert set(RULES) - seen - absent == {
        "aclnn::call",
        "prims::convert_element_type",
        "prims::fma",
    }


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_promotion_and_rounding_give_the_bits_of_eager_mode(dtype):
    def function(x, y):
        tenth, whole = torch.tensor(0.1, dtype=torch.float64), (y * 9).long()
        floats = x * tenth, x * 0.1 + y, x / 3 - whole, whole / 7, whole * 0.5, (x > 0) + (y > 0)
        return [
            *floats,
            x * 0 + 0.1 == tenth,
            whole > 2.5,
            torch.where(x > 0, whole, y),
            whole.sum(),
        ]

    found, report = outcome(function, *sample(dtype))
    assert not report.fallbacks
    torch.testing.assert_close(list(found), function(*sample(dtype)), rtol=0, atol=0)


def test_by_default_only_a_stable_sort_is_ours():
    def function(x):
        return x.sort(stable=True)[1], x.argsort(), x.topk(2)[1]

    x, settings = sample()[0].round(), read_options({})
    run, report = compile_aten(traced(function, [x]), "inference", Placer(settings), settings)
    assert [each.ops for each in report.regions] == [("aten.sort.stable",)]
    assert sum(each.count for each in report.fallbacks if "ties" in each.reason) == 2
    torch.testing.assert_close(tuple(run([x])), function(x))


def test_a_max_pool_breaks_ties_and_finds_nans_as_pytorch_does():
    x = torch.randint(3, (3, 7, 8), generator=torch.Generator().manual_seed(0)).float()
    x[1], x[2, 3, 2:5] = -math.inf, math.nan

    def function(x):
        return functional.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)

    torch.testing.assert_close(outcome(function, x)[0], function(x), equal_nan=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x * 99).to(torch.uint8), "wraps"),
        (lambda x: x.long() // (x.long() | 1), "an integer divisor of 0"),
        (lambda x: x.slice_scatter(x[..., :3], 2, step=2), "has a step"),
        (lambda x: x * 1j, "complex"),
        (lambda x: x[0, 0] + torch.arange(0, 3, 0.5), "fractions"),
        (lambda x: x.expand(2, 2, 4, 6).logcumsumexp(0), "no rule"),
        (lambda x: x.long().flatten().repeat(700).sort()[1], "radix sort"),
        (lambda x: torch.searchsorted(x, x, sorter=x.argsort()), "sorter out of range"),
    ],
)
def test_what_would_differ_stays_in_pytorch(function, reason):
    x, _ = sample()
    found, report = outcome(function, x)
    assert [each for each in report.fallbacks if reason in each.reason]
    torch.testing.assert_close(found, function(x))
