"""A 3x3 convolution whose filters have been transformed for Winograd's method."""

from __future__ import annotations

from typing import Any

import torch

from aclnn.api.traced import Traced
from aclnn.dtypes import DType
from aclnn.l0ops.convolution import with_bias
from aclnn.l0ops.winograd import map_of, tiles_of
from aclnn.layout import Shape
from aclnn.pytorch.compiler.rules.table import Role, ops, rule, traced


def transformed_filters(weight: Any) -> Any:
    """From [K, C, 3, 3] to [16, C, K], rounded once."""
    taps = weight.double().permute(2, 3, 1, 0)
    for axis in (0, 1):
        first, middle, last = taps.unbind(axis)
        halves = (first + middle + last) / 2, (first - middle + last) / 2
        taps = torch.stack([first, *halves, last], axis)
    return taps.flatten(0, 1).to(weight.dtype)


def _directly(x: Any, filters: Any, bias: Any, padding: Shape) -> Any:
    """For the calls that PyTorch runs."""
    taps = filters.unflatten(0, (4, 4))
    for axis in (0, 1):
        first, plus, minus, last = taps.unbind(axis)
        taps = torch.stack([first, plus - minus, last], axis)
    return torch.conv2d(x, taps.permute(3, 2, 0, 1), bias, padding=padding)


_LIBRARY = torch.library.Library("aclnn", "FRAGMENT")
_LIBRARY.define("winograd(Tensor x, Tensor filters, Tensor? bias, int[] padding) -> Tensor")
_LIBRARY.impl("winograd", _directly, "CPU")
WINOGRAD = torch.ops.aclnn.winograd.default


@rule("aclnn::winograd", Role.PRODUCT)
def _winograd(dtype: DType, x: Traced, filters: Traced, bias: Traced | None, padding: Shape) -> Any:
    extents = (extent + 2 * each - 2 for extent, each in zip(x.shape[2:], padding))
    products = ops.matmul(traced(tiles_of(x._value, padding=padding)), filters)
    result = map_of(products._value, shape=(x.shape[0], filters.shape[2], *extents))
    return traced(with_bias(result, None if bias is None else bias._value))
