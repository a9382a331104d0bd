"""Winograd's F(2x2, 3x3): a convolution as 16 products, with 16 multiplications for 36.

Maps are [N, C, H, W] and lie channels-last. A tile is 4x4 cells, and gives 2x2 results.
"""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.l0ops.graph import Value, composite
from aclnn.l0ops.movement import concat, narrow, reshape, strided_slice, transpose
from aclnn.l0ops.windows import pad, padded_map
from aclnn.layout import Shape


def _mixed(cells: Sequence[Value]) -> list[Value]:
    first, second, third, fourth = cells
    return [first - third, second + third, third - second, second - fourth]


def _gathered(products: Sequence[Value]) -> list[Value]:
    first, second, third, fourth = products
    return [first + second + third, second - third - fourth]


@composite("WinogradInput")
def tiles_of(x: Value, *, padding: Shape) -> Value:
    """[16, tiles, C]. A result of odd extent gets one more row or column."""
    widths = [(each, each + extent % 2) for each, extent in zip(padding, x.shape[2:])]
    padded = pad(x, widths)
    x = transpose(x if padded is x else padded_map(padded, channels_last=True), (0, 2, 3, 1))
    images, height, width, channels = x.shape

    def cell(down: int, across: int) -> Value:
        rows, columns = range(down, height - 3 + down, 2), range(across, width - 3 + across, 2)
        return strided_slice(x, [range(images), rows, columns, range(channels)])

    rows = [_mixed([cell(down, across) for across in range(4)]) for down in range(4)]
    pieces = [each for row in zip(*map(_mixed, zip(*rows))) for each in row]
    stacked = concat([reshape(each, (1, *each.shape)) for each in pieces], 0)
    return reshape(stacked, (16, pieces[0].size // channels, channels))


@composite("WinogradOutput")
def map_of(products: Value, *, shape: Shape) -> Value:
    """From [16, tiles, K]."""
    images, filters, height, width = shape
    down, across = -(-height // 2), -(-width // 2)
    products = reshape(products, (16, images, down, across, filters))
    tile = images, down, 1, across, 1, filters
    pieces = [reshape(narrow(products, 0, each, 1), tile) for each in range(16)]
    rows = [_gathered(pieces[first : first + 4]) for first in range(0, 16, 4)]
    whole = concat([concat(row, 4) for row in zip(*map(_gathered, zip(*rows)))], 2)
    whole = reshape(whole, (images, 2 * down, 2 * across, filters))
    return transpose(narrow(narrow(whole, 1, 0, height), 2, 0, width), (0, 3, 1, 2))
