"""Winograd's method for the 3x3 convolutions with frozen weights that gain by it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from aclnn.pytorch.compiler.nodes import example, hints
from aclnn.pytorch.compiler.passes.editing import insert_before
from aclnn.pytorch.compiler.rules.winograd import WINOGRAD, transformed_filters

# With fewer channels the transforms cost what the products save, and with fewer results the larger
# weights do. The tiles of a larger map, which take four times its memory, would leave the cache.
MIN_CHANNELS = 128
MIN_RESULTS = 128
MAX_ELEMENTS = 1 << 20


def use_winograd(graph: Any, frozen: set[Any], is_ours: Callable[[Any], bool]) -> None:
    """The transformed weights are added to `frozen`."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
        x, weight, bias, stride, padding, dilation, _, _, groups = node.args
        shape, result = example(weight).shape, example(node)
        if weight not in frozen or x in frozen or shape[2:] != (3, 3) or not is_ours(node):
            continue
        is_plain = {*stride, *dilation, groups} == {1} and result.dtype is torch.float32
        images, filters, *extents = hints(result.shape)
        results = images * math.prod(extents)
        pays = min(shape[:2]) >= MIN_CHANNELS and results >= MIN_RESULTS
        if is_plain and pays and results * max(filters, shape[1]) <= MAX_ELEMENTS:
            frozen.add(filters := insert_before(node, transformed_filters, weight))
            node.target, node.args = WINOGRAD, (x, filters, bias, [padding[0], padding[-1]])
