"""What is measured: for each operator, its arguments and the same job for each peer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

aten = torch.ops.aten


class Job(NamedTuple):
    name: str
    operator: str | Callable  # its name, or a composed function
    arguments: tuple  # aclnn's
    eager: Callable  # takes the tensors among the arguments, in order
    # ONNX nodes as (op, inputs, outputs, attributes). Tensors are x0, x1, ... and y0, y1, ...;
    # any other input is a constant.
    onnx: tuple = ()
    is_random: bool = False  # whether contestants agree only in their distributions


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def tensors_of(arguments):
    flat = (item for each in arguments for item in (each if isinstance(each, list) else [each]))
    return [each for each in flat if isinstance(each, torch.Tensor)]


def node(op, *inputs, outputs=("y0",), **attributes):
    return op, inputs, outputs, attributes


def glu_backward(rows, half, dtype):
    grad, x = torch.randn(rows, half).to(dtype), torch.randn(rows, 2 * half).to(dtype)
    return Job(
        "glu_backward", "glu_backward", (grad, x, -1), lambda g, x: aten.glu_backward(g, x, -1)
    )


def transformer_jobs(shape, dtype):
    """Every operator, on activations with a row for each token."""
    tokens, width = shape

    def normal(*shape):
        return torch.randn(shape).to(dtype)

    x, y, positive = normal(tokens, width), normal(tokens, width), normal(tokens, width).abs() + 0.1
    yield from _gates(x, normal(tokens, 2 * width))
    yield from _activations(x, y, positive)
    yield from _arithmetic(x, y, positive, normal(width))
    yield from _layout(x, y)
    yield from _reductions(x, y)
    yield from _norms(x, y, normal(width), normal(width))


def job(name, arguments, eager, *onnx):
    return Job(name, name.split()[0], arguments, eager, onnx)


def _swiglu(x):
    a, b = x.chunk(2, -1)
    return functional.silu(a) * b


def _swiglu_backward(grad, x):
    a, b = x.chunk(2, -1)
    return torch.cat([aten.silu_backward(grad * b, a), grad * functional.silu(a)], -1)


def _gates(grad, x):
    split = node("Split", "x0", outputs=("a", "b"), axis=-1, num_outputs=2)
    glu = node("Sigmoid", "b", outputs=("s",)), node("Mul", "a", "s")
    silu = node("Sigmoid", "a", outputs=("s",)), node("Mul", "a", "s", outputs=("t",))
    yield job("glu", (x, -1), functional.glu, split, *glu)
    yield job("swiglu", (x, -1), _swiglu, split, *silu, node("Mul", "t", "b"))
    yield job("swiglu_backward", (grad, x, -1), _swiglu_backward)


def _activations(x, grad, positive):
    for name in ("neg", "exp", "erf", "sin", "cos", "tanh", "sigmoid", "relu", "log", "sqrt"):
        argument = positive if name in ("log", "sqrt") else x
        yield job(name, (argument,), getattr(torch, name), node(name.capitalize(), "x0"))
    root = node("Sqrt", "x0", outputs=("r",))
    yield job("rsqrt", (positive,), torch.rsqrt, root, node("Reciprocal", "r"))
    gate = node("Sigmoid", "x0", outputs=("s",))
    yield job("silu", (x,), functional.silu, gate, node("Mul", "x0", "s"))
    yield job("hardsigmoid", (x,), functional.hardsigmoid, node("HardSigmoid", "x0", alpha=1 / 6))
    yield job("hardswish", (x,), functional.hardswish, node("HardSwish", "x0"))
    for form in ("none", "tanh"):
        yield job(
            f"gelu {form}",
            (x, form),
            lambda x, form=form: functional.gelu(x, approximate=form),
            node("Gelu", "x0", approximate=form),
        )
        yield job(
            f"gelu_backward {form}",
            (grad, x, form),
            lambda grad, x, form=form: aten.gelu_backward(grad, x, approximate=form),
        )
    for name in ("tanh", "sigmoid", "silu", "hardsigmoid", "hardswish"):
        yield job(f"{name}_backward", (grad, x), getattr(aten, f"{name}_backward").default)


def _arithmetic(x, y, positive, bias):
    for name in ("add", "sub", "mul", "div"):
        yield job(name, (x, positive), getattr(torch, name), node(name.capitalize(), "x0", "x1"))
    yield job("add bias", (x, bias), torch.add, node("Add", "x0", "x1"))
    yield job("pow", (positive, y), torch.pow, node("Pow", "x0", "x1"))
    yield job("pow 2", (x, 2), lambda x: x**2, node("Pow", "x0", 2.0))
    names = {
        "eq": "Equal",
        "lt": "Less",
        "le": "LessOrEqual",
        "gt": "Greater",
        "ge": "GreaterOrEqual",
    }
    for name, op in names.items():
        yield job(name, (x, y), getattr(torch, name), node(op, "x0", "x1"))
    yield job("ne", (x, y), torch.ne, node("Equal", "x0", "x1", outputs=("e",)), node("Not", "e"))
    yield job("clamp", (x, -1.0, 1.0), lambda x: x.clamp(-1, 1), node("Clip", "x0", -1.0, 1.0))
    yield job("where", (positive > 0.8, x, y), torch.where, node("Where", "x0", "x1", "x2"))


def _layout(x, y):
    tokens, width = x.shape
    other, code = (torch.bfloat16, 16) if x.dtype == torch.float32 else (torch.float32, 1)
    yield job("cast", (x, other), lambda x: x.to(other), node("Cast", "x0", to=code))
    concat = node("Concat", "x0", "x1", axis=-1)
    yield job("cat", ([x, y], -1), lambda *pair: torch.cat(pair, -1), concat)
    sizes = [width - width // 4 * 2, width // 4, width // 4]
    yield job(
        "split_with_size",
        (x, sizes, -1),
        lambda x: torch.split_with_sizes_copy(x, sizes, -1),
        node("Split", "x0", sizes, outputs=("y0", "y1", "y2"), axis=-1),
    )
    batch, count = -(-tokens // 256), -(-width // 64)
    shape = batch, tokens // batch, count, width // count
    heads = x.flatten()[: math.prod(shape)].view(shape)
    for name, dims in (("heads", (0, 2, 1, 3)), ("keys", (0, 2, 3, 1))):
        yield job(
            f"permute {name}",
            (heads, dims),
            lambda x, dims=dims: x.permute(dims).contiguous(),
            node("Transpose", "x0", perm=dims),
        )
    # ONNX Runtime is left out where it would return its input or a constant.
    yield job("reshape", (x, (width, tokens)), lambda x: x.reshape(width, tokens).clone())
    yield job("inplace_copy", (torch.empty_like(x), x), torch.Tensor.copy_)
    yield job("inplace_fill_scalar", (torch.empty_like(x), 2.5), lambda out: out.fill_(2.5))


def _reductions(x, grad):
    for name, eager, op in (
        ("reduce_sum", torch.sum, "ReduceSum"),
        ("mean", torch.mean, "ReduceMean"),
        ("amax", torch.amax, "ReduceMax"),
    ):
        onnx = node(op, "x0", [1], keepdims=0)
        yield job(f"{name} rows", (x, [1]), lambda x, eager=eager: eager(x, 1), onnx)
    for name, dims in (("columns", [0]), ("all", [0, 1])):
        onnx = node("ReduceSum", "x0", dims, keepdims=0)
        yield job(f"reduce_sum {name}", (x, dims), lambda x, dims=dims: x.sum(dims), onnx)
    yield job("softmax", (x, -1), lambda x: x.softmax(-1), node("Softmax", "x0"))
    yield job("log_softmax", (x, -1), lambda x: x.log_softmax(-1), node("LogSoftmax", "x0"))
    yield job(
        "softmax_backward",
        (grad, x.softmax(-1), -1),
        lambda grad, y: aten._softmax_backward_data(grad, y, -1, y.dtype),
    )


def _rms_norm_backward(grad, x, rstd, gamma):
    normalized, weighted = x.float() * rstd, grad.float() * gamma
    projection = (weighted * normalized).mean(-1, keepdim=True)
    return ((weighted - normalized * projection) * rstd).to(x.dtype), (grad * normalized).sum(0)


def _add_rms_norm(x, other, gamma):
    total = x + other
    return functional.rms_norm(total, gamma.shape, gamma, 1e-6), total


def _norms(x, y, weight, bias):
    shape = list(weight.shape)
    _, mean, rstd = torch.native_layer_norm(x, shape, weight, bias, 1e-5)
    yield job(
        "layer_norm",
        (x, shape, weight, bias),
        lambda x, weight, bias: functional.layer_norm(x, shape, weight, bias),
        node("LayerNormalization", "x0", "x1", "x2"),
    )
    yield job(
        "layer_norm_backward",
        (y, x, shape, mean, rstd, weight, bias),
        lambda grad, x, *rest: aten.native_layer_norm_backward(grad, x, shape, *rest, [True] * 3),
    )
    yield job(
        "rms_norm",
        (x, weight),
        lambda x, gamma: functional.rms_norm(x, shape, gamma, 1e-6),
        node("RMSNormalization", "x0", "x1", epsilon=1e-6),
    )
    yield job("rms_norm_backward", (y, x, rstd.float(), weight), _rms_norm_backward)
    fused = node(
        "com.microsoft.SkipSimplifiedLayerNormalization",
        *("x0", "x1", "x2"),
        outputs=("y0", "", "", "y1"),
        epsilon=1e-6,
    )
    yield job("add_rms_norm", (x, y, weight), _add_rms_norm, fused)
