"""Pools, im2col and depthwise convolutions, channels-first and channels-last."""

import torch
from torch.nn import functional

from benchmarks.jobs import aten, job, node

# An early layer of an image model, and a late one whose rows are no multiple of a vector.
MAPS = {"8x32x56x56": (8, 32, 56, 56), "8x256x14x14": (8, 256, 14, 14)}
# The kernel, the stride and the padding.
WINDOWS = {"3x3": (3, 1, 1), "3x3/2": (3, 2, 1), "2x2/2": (2, 2, 0)}


def window_jobs(shape, dtype):
    for suffix, form in (("", torch.contiguous_format), (" nhwc", torch.channels_last)):

        def normal(*shape, form=form):
            return torch.randn(shape).to(dtype).contiguous(memory_format=form)

        x = normal(*shape)
        for label, window in WINDOWS.items():
            yield from _pools(x, label + suffix, *window)
            if window[0] == 3:
                yield _depthwise(x, label + suffix, *window)
        yield job(
            f"adaptive_avg_pool2d 1x1{suffix}",
            (x, 1),
            lambda x: functional.adaptive_avg_pool2d(x, 1),
            node("GlobalAveragePool", "x0"),
        )
        yield job(f"im2col 3x3{suffix}", (x, 3, 1, 1), lambda x: functional.unfold(x, 3, 1, 1))
        grad = normal(*shape[:2], shape[2] // 2, shape[3] // 2)
        for label in ("3x3/2", "2x2/2"):
            pairs = [[each] * 2 for each in WINDOWS[label]]
            yield job(
                f"avg_pool2d_backward {label}{suffix}",
                (grad, x, *pairs),
                lambda *both, pairs=pairs: aten.avg_pool2d_backward(
                    *both, *pairs, False, True, None
                ),
            )
    columns = functional.unfold(x, 3, 1, 1)
    yield job(
        "im2col_backward 3x3",
        (columns, shape[2:], 3, 1, 1),
        lambda columns: functional.fold(columns, shape[2:], 3, 1, 1),
        node("Col2Im", "x0", list(shape[2:]), [3, 3], pads=[1] * 4),
    )


def _attributes(kernel, stride, padding):
    return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [padding] * 4}


def _pools(x, label, *window):
    attributes = _attributes(*window)
    yield job(
        f"avg_pool2d {label}",
        (x, *window),
        lambda x: functional.avg_pool2d(x, *window),
        node("AveragePool", "x0", count_include_pad=1, **attributes),
    )
    yield job(
        f"max_pool2d {label}",
        (x, *window),
        lambda x: functional.max_pool2d(x, *window),
        node("MaxPool", "x0", **attributes),
    )


def _depthwise(x, label, kernel, stride, padding):
    channels = x.shape[1]
    weight, bias = (
        torch.randn(channels, 1, kernel, kernel).to(x.dtype),
        torch.randn(channels).to(x.dtype),
    )
    return job(
        f"conv_depthwise2d {label}",
        (x, weight, kernel, bias, stride, padding),
        lambda *tensors: functional.conv2d(*tensors, stride, padding, 1, channels),
        # As constants, which ONNX Runtime packs ahead of time.
        node("Conv", "x0", weight, bias, group=channels, **_attributes(kernel, stride, padding)),
    )
