"""What NVRTC makes of the kernels, for each generation of GPU."""

import ctypes
import re

import pytest

import aclnn
from aclnn.runtime.cuda import nvrtc
from aclnn.selftest.families import activations, reductions
from aclnn.selftest.references import wide
from tests import standin
from tests.standin.cubin import Cubin
from tests.standin.harness import ARCHITECTURES
from tests.support.calling import array, assert_near, noise, run
from tests.support.cuda import launches, spec


def square(dtype, length=4096):
    return spec((4096, length), dtype)


def layer_norm(dtype, length):
    x, row, statistic = square(dtype, length), spec((length,), dtype), spec((4096, 1))
    return launches(aclnn.layer_norm, x, (length,), row, row, 1e-5, x, statistic, statistic)


def layer_norm_backward(dtype, length):
    x, row, statistic = square(dtype, length), spec((length,), dtype), spec((4096, 1))
    inputs = x, x, (length,), statistic, statistic, row, row
    outputs = {"grad_input": x, "grad_weight": row, "grad_bias": row}
    return launches(aclnn.layer_norm_backward, *inputs, **outputs)


def unary(name, dtype, length=4096, **options):
    x = square(dtype, length)
    return launches(aclnn.operators[name], x, out=x, **options)


def all_the_maths(dtype):
    def formula(x, y):
        for function in (aclnn.sin, aclnn.cos, aclnn.log, aclnn.erf, aclnn.tanh, aclnn.rsqrt):
            x = function(x)
        return aclnn.gelu(x**y / y)

    return launches(aclnn.compose(formula), square(dtype), square(dtype), out=square(dtype))


def thirty_inputs():
    total = aclnn.compose(lambda tensors: aclnn.softmax(sum(tensors[1:], tensors[0])))
    return launches(total, [square("float32")] * 30, out=square("float32"))


def glu_backward(dtype, **options):
    x = square(dtype)
    return launches(aclnn.glu_backward, square(dtype, 2048), x, -1, x, **options)


def window(name, dtype, *arguments, strides=None):
    x = spec((32, 64, 56, 56), dtype, strides)
    return launches(aclnn.operators[name], x, *arguments, out=x)


def depthwise(dtype, size):
    filters = spec((64, 1, size, size), dtype)
    return window("conv_depthwise2d", dtype, filters, size, None, 1, size // 2)


def batch_of_products(dtype):
    """Each is too small for cuBLAS."""
    x, y = spec((999, 30, 8), dtype), spec((999, 8, 30), dtype)
    return launches(aclnn.matmul, x, y, spec((999, 30, 30), dtype))


CHANNELS_LAST = 64 * 56 * 56, 1, 64 * 56, 64
DENSE = {
    "glu_backward": lambda: glu_backward("bfloat16"),
    "glu_backward in steps": lambda: glu_backward("float16", platform="ascend910b")[-2:],
    "gelu": lambda: unary("gelu", "float16"),
    "odd length": lambda: launches(aclnn.exp, spec((9999,)), spec((9999,))),
    "int8": lambda: unary("neg", "int8"),
    "cast": lambda: launches(aclnn.cast, square("float32"), "bfloat16", square("bfloat16")),
    "float32 maths": lambda: all_the_maths("float32"),
    "float64 maths": lambda: all_the_maths("float64"),
    "softmax": lambda: unary("softmax", "bfloat16", 16384),
    "long softmax": lambda: unary("softmax", "float32", 1 << 20),
    "softmax down columns": lambda: unary("softmax", "bfloat16", dim=0),
    "layer_norm": lambda: layer_norm("float32", 8192),
    "layer_norm_backward": lambda: layer_norm_backward("bfloat16", 8192)[:1],
    "column sums": lambda: layer_norm_backward("float32", 8192)[1:],
    "pool": lambda: window("max_pool2d", "bfloat16", 3, 1, 1, strides=CHANNELS_LAST),
    "embedding": lambda: launches(
        aclnn.embedding, square("float16"), spec((4096,), "int64"), square("float16")
    ),
}
AWKWARD = {
    "thirty inputs": thirty_inputs,
    "channels-first pool": lambda: window("avg_pool2d", "float16", 3, 1, 1),
    "7 by 7 filters": lambda: depthwise("bfloat16", 7),
    "float64 filters": lambda: depthwise("float64", 5),
    "matrix and vector": lambda: launches(
        aclnn.matmul, square("bfloat16"), spec((4096,), "bfloat16"), spec((4096,), "bfloat16")
    ),
    "tiled product": lambda: batch_of_products("float64"),
    "odd rows": lambda: layer_norm_backward("float32", 4095)[:1],
    "transpose": lambda: launches(aclnn.permute, square("int64"), (1, 0), square("int64")),
    "rank 16": lambda: launches(
        aclnn.exp, spec((2,) * 16, strides=[5**axis for axis in range(16)]), spec((2,) * 16)
    ),
}


@pytest.mark.parametrize("name", {**DENSE, **AWKWARD})
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_use_no_stack_and_dense_ones_move_128_bits(architecture, name):
    for source in {launch.source for launch in {**DENSE, **AWKWARD}[name]()}:
        cubin, log = nvrtc.compile_verbosely(source, architecture)
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}, log
        assert "warning" not in log
        image = ctypes.create_string_buffer(cubin)
        ptx = Cubin(ctypes.addressof(image)).ptx
        assert not re.search(r"\b(?:div|rem)\.[us]|\batom\.|\bred\.", ptx)
        if name in DENSE:
            for access in ("ld", "st"):
                assert re.search(rf"\b{access}\.global[.\w]*\.(?:v4\.[ubf]32|v2\.[ubf]64)", ptx)


@pytest.mark.parametrize("architecture", [75, 80, 120])
def test_other_generations_compute_the_same(architecture, standin_cuda):
    """sm_75 rounds to bfloat16 in integer code, and sm_120 has another compiler."""
    standin.set_architecture(architecture)
    # An operator of its own, since a plan keeps the kernels that it first loaded.
    operator = aclnn.compose(
        lambda x: (aclnn.softmax(aclnn.gelu(x)), aclnn.reduce_sum(x, (0,)), aclnn.cat([x, x, -x]))
    )
    x = noise((40, 600), "bfloat16")
    weights, sums, joined = run(operator, standin_cuda, x)
    assert_near(
        weights, reductions.softmax(wide(array(activations.gelu(wide(x)), "bfloat16")), -1), 2**-6
    )
    assert_near(sums, wide(x).sum(0), 2**-8, 1e-5)
    assert_near(joined, [*wide(x), *wide(x), *-wide(x)], 0)


def test_a_gpu_that_nvrtc_does_not_know_is_named(standin_cuda):
    standin.set_architecture(70)
    with pytest.raises(aclnn.AclnnError, match=r"361001.*not sm_70. Use a newer GPU"):
        run(aclnn.compose(lambda x: -x), standin_cuda, noise(4))
