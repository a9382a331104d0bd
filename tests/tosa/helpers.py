"""Quantised samples, plans, and TOSA's integer arithmetic in NumPy."""

import math

import numpy as np

import aclnn
from aclnn import Quantized
from tests.support import calling

INTEGER_PROFILES = ("tosa_int", "ethos_u55", "ethos_u85")
_erf = np.vectorize(math.erf)
_erfc = np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate="none"):
    if approximate == "none":
        return x * _erfc(-x / math.sqrt(2)) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


# The operator, its other arguments, and the function in float64.
TABLED = {
    "gelu": (aclnn.gelu, (), gelu),
    "gelu_tanh": (aclnn.gelu, ("tanh",), lambda x: gelu(x, "tanh")),
    "sigmoid": (aclnn.sigmoid, (), sigmoid),
    "tanh": (aclnn.tanh, (), np.tanh),
    "silu": (aclnn.silu, (), lambda x: x * sigmoid(x)),
    "hardswish": (aclnn.hardswish, (), lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "hardsigmoid": (aclnn.hardsigmoid, (), lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "elu": (aclnn.elu, (0.5,), lambda x: np.where(x > 0, x, (np.exp(x) - 1) / 2)),
    "leaky_relu": (aclnn.leaky_relu, (0.25,), lambda x: np.maximum(x, x / 4)),
    "softplus": (aclnn.softplus, (2,), lambda x: np.log1p(np.exp(2 * x)) / 2),
    "mish": (aclnn.mish, (), lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "log_sigmoid": (aclnn.log_sigmoid, (), lambda x: np.log(sigmoid(x))),
    "exp2": (aclnn.exp2, (), lambda x: 2**x),
    "expm1": (aclnn.expm1, (), lambda x: np.exp(x) - 1),
    "log1p": (aclnn.log1p, (), lambda x: np.log(1 + x)),
    "atan": (aclnn.atan, (), np.arctan),
    "exp": (aclnn.exp, (), np.exp),
    "log": (aclnn.log, (), np.log),
    "sqrt": (aclnn.sqrt, (), np.sqrt),
    "rsqrt": (aclnn.rsqrt, (), lambda x: 1 / np.sqrt(x)),
    "erf": (aclnn.erf, (), _erf),
    "sin": (aclnn.sin, (), np.sin),
    "cos": (aclnn.cos, (), np.cos),
    "cube": (aclnn.pow, (3,), lambda x: x**3),
    "power": (aclnn.pow, (1.5,), lambda x: x**1.5),
    "reciprocal": (aclnn.pow, (-1,), lambda x: 1 / x),
}


def gelu_inputs():
    random = np.random.default_rng(0)
    samples = {
        "zeros": np.zeros((1, 10, 10, 10)),
        "ones": np.ones((10, 10, 10)),
        "uniform": random.random((10, 10)) - 0.5,
        "around_10": random.standard_normal((1, 4, 4, 4)) + 10,
        "around_-10": random.standard_normal((1, 4, 4, 4)) - 10,
        "ramp": np.arange(-16, 16, 0.2),
    }
    return {name: values.astype(np.float32) for name, values in samples.items()}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def every_code(dtype):
    """int8 with a zero point, or int16. Either spans about [-4, 4]."""
    limits = np.iinfo(dtype)
    codes = np.arange(limits.min, limits.max + 1).astype(dtype)
    return Quantized(codes, 0.03, -7) if dtype == "int8" else Quantized(codes, 2.0**-13)


def empty(shape, dtype, scale, zero_point=0):
    return Quantized(np.zeros(shape, dtype), scale, zero_point)


def real(x):
    """What the codes stand for, in float64."""
    return (np.asarray(x.values, np.float64) - x.zero_point) * x.scale


def nearest_codes(numbers, like):
    limits = np.iinfo(like.values.dtype)
    return np.clip(np.rint(numbers / like.scale) + like.zero_point, limits.min, limits.max)


def rescale(x, factor, zero_points=(0, 0), dtype="int32"):
    """RESCALE with single rounding, as the specification has it."""
    mantissa, exponent = math.frexp(factor)
    multiplier, shift = round(mantissa * 2**31), 31 - exponent
    scaled = ((x.astype(np.int64) - zero_points[0]) * multiplier + (1 << shift - 1)) >> shift
    return np.clip(scaled + zero_points[1], np.iinfo(dtype).min, np.iinfo(dtype).max)


def leaves(tree):
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in leaves(item)]
    return [tree]


def values_of(tensor):
    return tensor.values if isinstance(tensor, Quantized) else tensor


def planned(operator, *arguments, platform, out=None, **options):
    """The plan of a call, and its results."""
    results = operator(*arguments, out=out, platform=platform, **options)
    names = [name for name, _ in operator._outputs]
    outputs = dict(zip(names, results if len(names) > 1 else [results]))
    _, executor = operator.get_workspace_size(*arguments, **outputs, platform=platform, **options)
    operator.run(aclnn.empty_workspace(executor), executor)
    return executor.plan, results


def work(plan):
    """The steps that compute something."""
    idle = ("Contiguous", "ViewCopy", "BroadcastTo", "Reshape")
    return [step.op for step in plan.steps if step.op not in idle]


def run_on(device, operator, *arguments, layout="dense", **options):
    """A call's one quantised result, computed between sentinels on the device."""
    model = operator(*arguments, **options)
    options.pop("out", None)

    def placed(x):
        guarded = calling.place(x.values, device, layout)
        return guarded, Quantized(guarded.tensor, x.scale, x.zero_point)

    inputs = [placed(each)[1] if isinstance(each, Quantized) else each for each in arguments]
    guarded, out = placed(Quantized(~model.values, model.scale, model.zero_point))
    operator(*inputs, out=out, **options)
    return Quantized(calling.read(guarded), model.scale, model.zero_point)
