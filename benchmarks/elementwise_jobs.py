"""The jobs of three families: maths, activations and random numbers."""

import torch
from torch.nn import functional

import aclnn
from benchmarks.jobs import aten, job, node

# By the values that they are given. Those with a capital are ONNX's names too.
_UNARY = {
    "any": "Abs Sign Floor Ceil Round trunc Reciprocal exp2 expm1 Tan Atan Sinh Cosh erfc",
    "positive": "log1p log2 log10",
    "probable": "Asin Acos erfinv logit",
}


def maths_jobs(shape):
    x, y, mask = torch.randn(shape) * 2, torch.randn(shape), torch.rand(shape) < 0.5
    values = {"any": x, "positive": y.abs() + 0.1, "probable": torch.rand(shape) * 0.998 + 0.001}
    positive, whole = values["positive"], (x * 1000).int()

    def plain(name, *tensors, onnx="", **attributes):
        nodes = [node(onnx, *(f"x{n}" for n in range(len(tensors))), **attributes)] if onnx else []
        return job(name, tensors, getattr(torch, name.split()[0]), *nodes)

    for kind, names in _UNARY.items():
        for name in names.split():
            yield plain(name.lower(), values[kind], onnx=name * name.istitle())
    yield plain("atan2", x, y)
    yield plain("xlogy", x, positive)
    yield plain("maximum", x, y, onnx="Max")
    yield plain("fmod", x, positive, onnx="Mod", fmod=1)
    yield plain("remainder", x, positive)
    yield plain("floor_divide", x, positive)
    yield job("floor_divide int32", (whole, 7), lambda x: x // 7)
    yield job("lerp", (x, y, 0.1), lambda x, y: x.lerp(y, 0.1))
    yield plain("addcmul", x, y, positive)
    yield plain("addcdiv", x, y, positive)
    floored = node("Max", "x0", "x1", outputs=("m",)), node("Min", "m", "x2")
    yield job("clamp tensors", (x, -positive, positive), torch.clamp, *floored)
    yield plain("nan_to_num", x)
    yield plain("isnan", x, onnx="IsNaN")
    yield plain("isfinite", x)
    yield plain("logical_and", mask, x > 0, onnx="And")
    yield plain("bitwise_xor", whole, whole.flip(0))
    yield job("left_shift", (whole, 3), lambda x: x << 3)
    filled = node("Where", "x1", -9.0, "x0")
    yield job("masked_fill", (x, mask, -9.0), lambda x, mask: x.masked_fill(mask, -9.0), filled)


def activation_jobs(shape):
    x, grad, slopes = torch.randn(shape) * 2, torch.randn(shape), torch.rand(shape[1])
    buffer = aten.log_sigmoid_forward(x)[1]

    def backward(name, *numbers):
        op = getattr(aten, f"{name}_backward").default
        return job(f"{name}_backward", (grad, x, *numbers), lambda grad, x: op(grad, x, *numbers))

    for name in ("Elu", "Selu", "Softplus", "Mish"):
        yield job(name.lower(), (x,), getattr(functional, name.lower()), node(name, "x0"))
    yield job("leaky_relu", (x,), functional.leaky_relu, node("LeakyRelu", "x0"))
    yield job("prelu", (x, slopes), functional.prelu, node("PRelu", "x0", "x1"))
    yield job("hardtanh", (x,), functional.hardtanh, node("Clip", "x0", -1.0, 1.0))
    yield job("log_sigmoid", (x,), functional.logsigmoid)
    above = node("ThresholdedRelu", "x0", alpha=0.5)
    yield job("threshold", (x, 0.5, 0), lambda x: functional.threshold(x, 0.5, 0), above)
    yield job(
        "elu_backward",
        (grad, 1, 1, 1, False, x),
        lambda grad, x: aten.elu_backward(grad, 1, 1, 1, False, x),
    )
    yield backward("leaky_relu", 0.01, False)
    yield backward("softplus", 1, 20)
    yield backward("mish")
    yield backward("hardtanh", -1, 1)
    yield backward("threshold", 0.5)
    yield job("log_sigmoid_backward", (grad, x, buffer), aten.log_sigmoid_backward.default)
    yield job("prelu_backward", (grad, x, slopes), _prelu_backward)


def _prelu_backward(grad, x, slopes):
    grad_input, terms = aten._prelu_kernel_backward(grad, x, slopes[None])
    return grad_input, terms.sum(0)


def random_jobs(shape):
    x, target = torch.randn(shape), torch.empty(shape)
    drawing = (
        job(
            "inplace_uniform",
            (target, 0, 1, 7),
            lambda out: out.uniform_(),
            node("RandomUniformLike", "x0"),
        ),
        job(
            "inplace_normal",
            (target, 0, 1, 7),
            lambda out: out.normal_(),
            node("RandomNormalLike", "x0"),
        ),
        job("dropout", (x, 0.1, True, 7), lambda x: torch.native_dropout(x, 0.1, True)),
    )
    yield from (each._replace(is_random=True) for each in drawing)
    kept, bits = aclnn.dropout(torch.ones(shape), 0.1, seed=7)
    mask = kept != 0  # PyTorch keeps a byte for each element
    yield job(
        "dropout_backward",
        (x, bits, 1 / 0.9),
        lambda grad, _: aten.native_dropout_backward(grad, mask, 1 / 0.9),
    )


FAMILIES = {"Maths": maths_jobs, "Activations": activation_jobs, "Random": random_jobs}
