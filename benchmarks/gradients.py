"""Backward passes, against PyTorch's eager autograd.

PyTorch's pass starts from what its forward pass saved. Ours recomputes whatever it needs.
"""

import functools

import torch
from torch.nn import functional

import aclnn
from benchmarks import suite, timing


@aclnn.compose
def block(x, gamma):
    return aclnn.swiglu(aclnn.rms_norm(x, gamma)[0])


def eager_block(x, gamma):
    a, b = functional.rms_norm(x, gamma.shape, gamma, 1e-6).chunk(2, -1)
    return functional.silu(a) * b


@aclnn.compose
def layer_norm(x, shape, weight, bias):
    return aclnn.layer_norm(x, shape, weight, bias)[0]


def depthwise(x, weight, kernel, bias, stride, padding):
    return functional.conv2d(x, weight, bias, stride, padding, groups=x.shape[1])


def jobs(dtype):
    """A name, our operator, PyTorch's function and their arguments."""

    def t(*shape):
        return torch.randn(shape).to(dtype).requires_grad_()

    x, row, image = t(2048, 2048), t(2048), t(8, 64, 56, 56)
    yield "rms_norm + swiglu", block, eager_block, x, row
    yield "layer_norm", layer_norm, functional.layer_norm, x, (2048,), row, t(2048)
    yield "gelu", aclnn.gelu, functional.gelu, x
    yield "softmax", aclnn.softmax, torch.softmax, x, -1
    yield "mul by a row", aclnn.mul, torch.mul, x, row
    yield "addmm", aclnn.addmm, torch.addmm, t(1024), t(512, 1024), t(1024, 1024)
    yield "max_pool2d 2x2", aclnn.max_pool2d, functional.max_pool2d, image, 2
    yield "max_pool2d 3x3 / 2", aclnn.max_pool2d, functional.max_pool2d, image, 3, 2, 1
    yield "avg_pool2d 3x3 / 2", aclnn.avg_pool2d, functional.avg_pool2d, image, 3, 2, 1
    pool = aclnn.adaptive_avg_pool2d, functional.adaptive_avg_pool2d
    yield "adaptive_avg_pool2d to 5x5", *pool, image, 5
    convolution = aclnn.convolution, functional.conv2d
    yield "convolution 3x3", *convolution, image, t(64, 64, 3, 3), t(64), 1, 1
    yield "convolution 3x3 / 2", *convolution, t(8, 128, 28, 28), t(256, 128, 3, 3), None, 2, 1
    yield "convolution 1x1", *convolution, image, t(128, 64, 1, 1)
    yield "depthwise 3x3", aclnn.conv_depthwise2d, depthwise, image, t(64, 1, 3, 3), 3, None, 1, 1
    embedding = aclnn.embedding, lambda weight, indices: functional.embedding(indices, weight)
    for rows, count in ((32768, 512), (32768, 8192), (256, 8192)):
        indices = torch.randint(rows, (count,))
        yield f"embedding, {count} of {rows} rows", *embedding, t(rows, 576), indices


def eager_backward(eager, arguments, cotangent):
    leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
    result = eager(*arguments)
    return functools.partial(torch.autograd.grad, result, leaves, cotangent, retain_graph=True)


def measure(operator, eager, arguments):
    cotangent = torch.randn_like(eager(*arguments))
    plain = [each.detach() if isinstance(each, torch.Tensor) else each for each in arguments]
    ours = functools.partial(aclnn.vjp(operator), cotangent, *plain)
    # Checked in float32, since PyTorch's own bfloat16 sums over many rows are off by 5%.
    wide = [each.float() if getattr(each, "requires_grad", False) else each for each in arguments]
    expected = eager_backward(eager, wide, cotangent.float())()
    for actual, exact in zip([each for each in ours() if each is not None], expected, strict=True):
        error = (actual - exact).norm() / exact.norm()
        assert error < (1e-5 if cotangent.dtype is torch.float32 else 0.01), error
    return timing.race({"aclnn": ours, "eager": eager_backward(eager, arguments, cotangent)})


def rows(wanted):
    for dtype in ("float32", "bfloat16"):
        for name, operator, eager, *arguments in jobs(getattr(torch, dtype)):
            if wanted(name, dtype):
                seconds = measure(operator, eager, arguments)
                yield {"table": "gradients", "job": name, "dtype": dtype, "seconds": seconds}


if __name__ == "__main__":
    suite.main("gradients", rows, __doc__)
