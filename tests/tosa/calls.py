"""Calls that each kind of profile takes, for Arm's tools to check. Each is (function, tensors)."""

import numpy as np

import aclnn
from tests.tosa.helpers import normal

X, Y, ROW = normal(3, 4, 16), normal(3, 4, 16, seed=1), normal(16)
POSITIVE, MATRIX = abs(Y) + 0.5, normal(16, 8) / 4
IMAGE, FILTERS = normal(2, 4, 7, 9), normal(8, 4, 3, 3) / 6

FLOAT = {
    "gelu": (lambda x: (aclnn.gelu(x), aclnn.gelu(x, "tanh")), X),
    "activations": (lambda x: (aclnn.silu(x), aclnn.hardswish(x), aclnn.hardsigmoid(x)), 3 * X),
    "unary": (lambda x: [f(x) for f in (aclnn.sin, aclnn.cos, aclnn.relu, aclnn.neg)], X),
    "roots": (lambda x: (aclnn.sqrt(x), aclnn.log(x), x**1.5, x**-0.5, 2**x), POSITIVE),
    "powers": (lambda x: (x**2, x**5, x**1, x**0), X / 2),
    "div": (lambda x, y: (x / y, x / y[0, 0], 3 / y, x / 3), X, POSITIVE),
    "arithmetic": (lambda x, row: (aclnn.sub(x, row, 0.5), x[:, :, :1] * row, 1 - x), X, ROW),
    "softmax": (lambda x: (aclnn.softmax(x), aclnn.log_softmax(x, 1)), X),
    "gates": (lambda x: (aclnn.glu(x), aclnn.swiglu(x, 1)), X),
    "layer_norm": (lambda x, row: aclnn.layer_norm(x, 16, row, row + 1), X, ROW),
    "layer_norm_bias": (lambda x, y: aclnn.layer_norm(x, (4, 16), None, y[0]), X, Y),
    "rms_norm": (lambda x, y, row: aclnn.add_rms_norm(x, y, row), X, Y, ROW),
    "reductions": (lambda x: (aclnn.mean(x), aclnn.reduce_sum(x, (0, 2)), aclnn.amax(x, 1)), X),
    "comparisons": (lambda x, y: (x < y, x <= 0, x != y, aclnn.where(x > 0, y, 2.0)), X, Y),
    "masks": (lambda x, y: aclnn.cast((x > 0) * (y > 0) + aclnn.cast(x, "bool"), x.dtype), X, Y),
    "clamp": (lambda x: aclnn.clamp(x, -0.5, 1), X),
    "layout": (lambda x, y: aclnn.permute(aclnn.cat([x[1:], y], 0), (2, 0, 1)), X, Y),
    "strides": (lambda x: (x[::-1, 1::2, 14:2:-3], x[:, :, ::5], x[1, 2, 3]), X),
    "long_cat": (lambda row: aclnn.cat([row] * 70), ROW),
    "pad": (lambda x: aclnn.constant_pad_nd(x, (1, -2, 0, 3), 1.5), X),
    "matmul": (lambda x, w, row: (x @ w, x @ aclnn.permute(x, (0, 2, 1)), row @ w), X, MATRIX, ROW),
    "pools": (
        lambda x: (
            aclnn.max_pool2d(x, 3, 2, 1, (1, 2), True),
            aclnn.avg_pool2d(x, 2),
            aclnn.avg_pool2d(x, 3, 2, 1, True, False),
            aclnn.avg_pool2d(x, (2, 4), (2, 3), 1, True),
            aclnn.adaptive_avg_pool2d(x, (3, 4)),
        ),
        IMAGE,
    ),
    "convolutions": (
        lambda x, w: (
            aclnn.convolution(x, w, w[:, 0, 0, 0], (2, 1), 1, (1, 2)),
            aclnn.convolution(x, w[:, :2], groups=2),
            aclnn.conv_depthwise2d(x, w[:, :1], 3, padding=1),
        ),
        IMAGE,
        FILTERS,
    ),
    "addmm": (lambda x, w: aclnn.addmm(w[0], x[0], w, 2, 0.5), X, MATRIX),
    "backward": (
        lambda x, y: (
            aclnn.gelu_backward(y, x),
            aclnn.gelu_backward(y, x, "tanh"),
            aclnn.glu_backward(y[..., :8], x),
            aclnn.silu_backward(y, x),
            aclnn.softmax_backward(y, x),
        ),
        X,
        Y,
    ),
}

# These are given Quantized tensors.
QUANTIZED = {
    "add": (lambda x, y: x + y, X, 5 * Y),
    "sub": (lambda x, row: aclnn.sub(x, row, 0.3), X, ROW),
    "mul": (lambda x, row: x * row, X, ROW),
    "outer": (lambda x, row: x[:, :, :1] * row, X, ROW),
    "numbers": (lambda x: (1.5 - x * 3) / -7, X),
    "neg": (lambda x: -x, X),
    "clamp": (lambda x: aclnn.clamp(x, -0.5, 1) + aclnn.relu(x), X),
    "glu": (lambda x: aclnn.glu(x) + aclnn.swiglu(x), X),
    "reductions": (lambda x: aclnn.reduce_sum(x, 2) - aclnn.amax(x, 2) + aclnn.mean(x, (0, 2)), X),
    "layout": (lambda x, y: aclnn.permute(aclnn.cat([x[1:], y], 0), (0, 2, 1)), X, 2 * Y),
    "strides": (lambda x: x[:, 1::2, 2:14:3], X),
    "windows": (lambda x: aclnn.im2col(aclnn.max_pool2d(x, 3, 2, 1), 2, padding=1), IMAGE),
    "pad": (lambda x: aclnn.constant_pad_nd(x, (1, -2, 0, 3), 9.0), X),
}

# These are calibrated first.
CALIBRATED = {
    "softmax": (lambda x: aclnn.softmax(x), X),
    "log_softmax": (lambda x: aclnn.log_softmax(x, 1), X),
    "div": (lambda x, y: x / y, X, POSITIVE),
    "layer_norm": (lambda x, w, b: aclnn.layer_norm(x, 16, w, b)[0], X, ROW, ROW / 2),
    "gate": (lambda x, row: aclnn.swiglu(aclnn.rms_norm(x, row)[0]) * 2, X, ROW),
}
# So are these, but only int8 has a product.
PRODUCTS = {
    "mlp": (lambda x, w, b: aclnn.gelu(aclnn.relu(x @ w + b) - 1), X, MATRIX, MATRIX[0]),
    "convolution": (
        lambda x, w, b: aclnn.avg_pool2d(aclnn.hardswish(aclnn.convolution(x, w, b, 1, 1)), 2),
        IMAGE,
        FILTERS,
        MATRIX[0],
    ),
}


def integers(dtype):
    random = np.random.default_rng(0)
    return tuple(random.integers(-120, 120, (3, 4, 16)).astype(dtype) for _ in range(2))


# These take `integers`. An Ethos-U55 has neither their bool tensors nor their narrowing.
PLAIN = {
    "arithmetic": lambda x, y: (x + y, x * y - 3, -x, aclnn.relu(x), x**3),
    "comparisons": lambda x, y: (x < y, x != 3, aclnn.where((x >= 0) * (y > 0), x, y)),
    "reductions": lambda x, y: (aclnn.amax(x, (0, 2)), aclnn.reduce_sum(y, 1, dtype="int32")),
}
