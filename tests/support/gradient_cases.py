"""Calls to differentiate, each with the same function written in PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import aclnn


class Random(NamedTuple):
    """Stands for a tensor of the dtype under test."""

    shape: tuple[int, ...]
    positive: bool = False


class Case(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]
    reference: Callable[..., Any]
    # How often a 16-bit gradient is rounded on `native`.
    roundings: int = 1


def t(*shape):
    return Random(shape)


def positive(*shape):
    return Random(shape, positive=True)


CASES: dict[str, Case] = {}


def case(name, reference, *arguments, roundings=1):
    """The first word of `name` is the operator."""
    CASES[name] = Case(getattr(aclnn, name.split()[0]), arguments, reference, roundings)


def composed(name, function, reference, *arguments, roundings=3):
    CASES[f"compose {name}"] = Case(
        aclnn.compose(function), arguments, reference or function, roundings
    )


def backward_of(function):
    def backward(grad, x, *rest):
        result, pull_back = torch.func.vjp(lambda x: function(x, *rest), x)
        return pull_back(grad.expand_as(result))[0]

    return backward


def gelu(x, approximate):
    return functional.gelu(x, approximate=approximate)


def swiglu(x, dim):
    a, b = x.chunk(2, dim)
    return functional.silu(a) * b


def hardsigmoid(x):
    """PyTorch's own has a float32 slope even in float64."""
    return (x + 3).clamp(0, 6) / 6


def trailing(x, count):
    return tuple(range(x.ndim - count, x.ndim))


def layer_norm(x, shape, weight=None, bias=None):
    variance, mean = torch.var_mean(x, trailing(x, len(shape)), correction=0, keepdim=True)
    # PyTorch's second derivative fails on a bias without a weight.
    weight = x.new_ones(shape) if weight is None else weight
    return functional.layer_norm(x, shape, weight, bias), mean, (variance + 1e-5).rsqrt()


def rms_norm(x, gamma):
    rstd = (x.square().mean(trailing(x, gamma.ndim), keepdim=True) + 1e-6).rsqrt()
    return functional.rms_norm(x, gamma.shape, gamma, 1e-6), rstd


def layer_norm_backward(grad, x, shape, mean, rstd, weight):
    h, u = (x - mean) * rstd, grad * weight
    grad_x = rstd * (u - u.mean(-1, keepdim=True) - h * (u * h).mean(-1, keepdim=True))
    return grad_x, (grad * h).sum(0), grad.sum(0)


def rms_norm_backward(grad, x, rstd, gamma):
    h, u = x * rstd, grad * gamma
    return rstd * (u - h * (u * h).mean(-1, keepdim=True)), (grad * h).sum(0)


def convolution(x, weight, bias, stride=1, padding=0, dilation=1, _=False, __=0, groups=1):
    return functional.conv2d(x, weight, bias, stride, padding, dilation, groups)


def depthwise(x, weight, kernel, bias, *geometry):
    return functional.conv2d(x, weight, bias, *geometry, groups=x.shape[1])


X = t(3, 6)
for name in ("neg", "exp", "erf", "sin", "cos", "tanh", "sigmoid", "relu"):
    case(name, getattr(torch, name), X)
for name in ("log", "sqrt", "rsqrt"):
    case(name, getattr(torch, name), positive(3, 6))
case("silu", functional.silu, X)
case("hardsigmoid", hardsigmoid, X)
case("hardswish", functional.hardswish, X)
case("silu_backward", backward_of(functional.silu), X, X)
case("hardsigmoid_backward", backward_of(hardsigmoid), X, X)
case("hardswish_backward", backward_of(functional.hardswish), X, X)
case("tanh_backward", torch.ops.aten.tanh_backward, X, X)
case("sigmoid_backward", torch.ops.aten.sigmoid_backward, X, X)
for form in ("none", "tanh"):
    case(f"gelu {form}", gelu, X, form)
    case(f"gelu_backward {form}", backward_of(gelu), t(6), X, form)
for name, gate in (("glu", functional.glu), ("swiglu", swiglu)):
    case(name, gate, t(3, 32), -1)
    case(f"{name} outer", gate, t(4, 16), 0)
    case(f"{name}_backward", backward_of(gate), t(3, 16), t(3, 32), -1)

for name in ("add", "sub", "mul", "div"):
    case(name, getattr(torch, name), X, positive(3, 6))
    case(f"{name} broadcast", getattr(torch, name), t(5, 1, 6), positive(40, 1))
case("add alpha", lambda x, y, alpha: x + alpha * y, t(40, 6), t(6), -1.7)
case("mul number", torch.mul, X, 0.3)
case("div number", torch.div, 0.3, positive(3, 6))
case("pow", torch.pow, positive(3, 6), t(6))
for exponent in (0, 1, 2, 3, -2, 0.5, 2.25):
    case(f"pow {exponent}", torch.pow, positive(3, 6), exponent)
case("pow base", torch.pow, 1.5, X)
case("clamp", torch.clamp, X, -0.75, 1.5)
case("where", torch.where, torch.tensor([[True], [False], [True]]), X, t(6))

case("cast", lambda x, dtype: x + 0, X, "float64")
case("cat", torch.cat, [t(3, 2), t(3, 0), t(3, 5)], 1)
case("split_with_size", lambda *arguments: list(torch.split(*arguments)), X, [1, 0, 5], 1)
case("permute", torch.permute, t(2, 3, 4), (2, 0, -2))
case("reshape", torch.reshape, X, (2, -1))
case("constant_pad_nd", torch.constant_pad_nd, X, (2, -1, 0, 3), 1.5)
case("constant_pad_nd crop", torch.constant_pad_nd, X, (-2, -1))
case("constant_pad_nd all", torch.constant_pad_nd, X, (-6, 2))

case("reduce_sum", torch.sum, t(2, 3, 4), (0, -1), False)
case("reduce_sum all", torch.sum, X)
case("mean", torch.mean, t(2, 3, 4), (1,), True)
case("amax", torch.amax, t(2, 3, 4), (0, 2), False)
case("softmax", torch.softmax, X, -1, roundings=3)
case("softmax outer", torch.softmax, X, 0, roundings=3)
case("log_softmax", torch.log_softmax, X, -1)
case("softmax_backward", lambda g, y, dim: y * (g - (g * y).sum(dim, True)), X, X, -1)

ROWS, ROW, EACH = t(3, 16), t(16), positive(3, 1)
case("layer_norm", layer_norm, ROWS, (16,), ROW, ROW)
case("layer_norm plain", layer_norm, t(2, 3, 4), (3, 4))
case("layer_norm bias", layer_norm, ROWS, (16,), None, ROW)
case("rms_norm", rms_norm, t(2, 3, 16), ROW)
case("add_rms_norm", lambda x, y, g: (*rms_norm(x + y, g), x + y), ROWS, ROWS, ROW, roundings=3)
case("layer_norm_backward", layer_norm_backward, ROWS, ROWS, (16,), EACH, EACH, ROW)
case("rms_norm_backward", rms_norm_backward, ROWS, ROWS, EACH, ROW)

MAP = t(2, 3, 7, 9)
case("avg_pool2d", functional.avg_pool2d, MAP, 2)
case("avg_pool2d ragged", functional.avg_pool2d, MAP, (3, 4), (2, 3), 1, True, False)
case("avg_pool2d_backward", backward_of(functional.avg_pool2d), t(2, 3, 4, 5), MAP, 3, 2, 1)
case("max_pool2d", functional.max_pool2d, t(3, 7, 9), 2)
case("max_pool2d overlapping", functional.max_pool2d, MAP, 3, 2, 1)
case("max_pool2d dilated", functional.max_pool2d, MAP, (2, 3), (2, 1), 1, (3, 2), True)
case("adaptive_avg_pool2d", functional.adaptive_avg_pool2d, MAP, (1, 3))
case("adaptive_avg_pool2d ragged", functional.adaptive_avg_pool2d, MAP, (3, 11))
case("adaptive_avg_pool2d gathered", functional.adaptive_avg_pool2d, t(2, 3, 41), (1, 37))
case("im2col", functional.unfold, MAP, (2, 3), (2, 1), 1, (1, 2))
case("im2col_backward", functional.fold, t(2, 12, 20), (7, 9), 2, 1, 1, 2)

case("convolution", convolution, MAP, t(4, 3, 3, 3), t(4), 1, 1)
case("convolution grouped", convolution, t(2, 4, 7, 9), t(6, 2, 2, 3), None, 2, 1, 2, False, 0, 2)
case("convolution pointwise", convolution, t(2, 32, 6, 6), t(48, 32, 1, 1), None, 2)
case("convolution depthwise", convolution, MAP, t(3, 1, 3, 3), t(3), 1, 1, 1, False, 0, 3)
case("conv_depthwise2d", depthwise, MAP, t(6, 1, 3, 2), (3, 2), t(6), 2, 1, 1)
case("conv_depthwise2d plain", depthwise, MAP, t(3, 1, 3, 3), 3, None)
case("matmul", torch.matmul, t(2, 3, 4), t(4, 5))
case("matmul large", torch.matmul, t(70, 50), t(50, 90))
case("matmul batches", torch.matmul, t(2, 1, 3, 3, 4), t(5, 3, 4, 2))
case("matmul vector", torch.matmul, t(4), t(2, 4, 5))
case("matmul vectors", torch.matmul, t(4), t(4))
case(
    "addmm",
    lambda x, a, b, beta, alpha: torch.addmm(x, a, b, beta=beta, alpha=alpha),
    *(t(5), t(3, 4), t(4, 5), 0.5, -1.3),
)
INDICES = torch.randint(5, (7, 11), generator=torch.Generator().manual_seed(0))
case("embedding", lambda weight, indices: weight[indices], t(5, 3), INDICES)
case("embedding tall", lambda weight, indices: weight[indices], t(300, 24), INDICES.int() * 7)

composed("reuse", lambda x, y: x * x * y + x, None, X, t(6))
composed("halves", lambda x: x[:, :3] * x[:, 3:] + x[:, 1:4], None, X)
composed("rows", lambda x: [row * index for index, row in enumerate(x)], None, X)
composed("strides", lambda x: x[1::2, None, :-1:3] * x[0, 4], None, t(5, 9))
composed("backwards", lambda x: x[::-1, 6:0:-4], lambda x: x.flip(0)[:, [6, 2]], t(5, 9))
composed(
    "mask",
    lambda x: aclnn.where(x > 0, x * x, -x),
    lambda x: torch.where(x > 0, x * x, -x),
    X,
)
composed(
    "block",
    lambda x, gamma: aclnn.swiglu(aclnn.rms_norm(x, gamma)[0]) * 2,
    lambda x, gamma: swiglu(rms_norm(x, gamma)[0], -1) * 2,
    *(t(5, 32), t(32)),
)
composed(
    "attention",
    lambda q, k, v: aclnn.softmax(q @ aclnn.permute(k, (0, 2, 1)) / 8) @ v,
    lambda q, k, v: torch.softmax(q @ k.mT / 8, -1) @ v,
    *[t(2, 5, 4)] * 3,
)
