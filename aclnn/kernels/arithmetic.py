"""How many operations a product or an attention stands for."""

from __future__ import annotations

import math

import numpy as np

from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Nest, NestKind


def operations(nest: Nest) -> int | None:
    """Two for each multiply-add, and none for other work. None if lengths in a tensor decide."""
    if nest.attention:
        return _of_attention(nest.attention)
    if nest.kind not in (NestKind.CONTRACTION, NestKind.LIBRARY):
        return 0
    products = sum(each.op.is_reduction for each in nest.body.instructions)
    return 2 * products * math.prod(nest.extents)


def _of_attention(attention: Attention) -> int | None:
    shapes, mode = attention.shapes, attention.mode
    if shapes.query_lengths is not None or shapes.key_lengths is not None:
        return None
    places = np.arange(mode.queries) + (mode.keys - mode.queries) * mode.from_end
    first = 0 if mode.before is None else (places - min(mode.before, 1 << 62)).clip(0)
    stop = places + 1 + (1 << 62 if mode.after is None else min(mode.after, 1 << 62))
    pairs = int((stop.clip(0, mode.keys) - first).clip(0).sum())
    key, value = shapes.key[3], shapes.value[3]
    # The gradient finds the scores again, and then makes four more products.
    depth = 3 * key + 2 * value if attention.is_gradient else key + value
    return 2 * attention.sequences * shapes.query[1] * pairs * depth
