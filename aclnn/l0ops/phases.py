"""The transpose of a convolution, as convolutions that have no stride.

With a stride s, cell `q * s + t` of the map is in phase t. Each phase meets its own taps of the
kernel, so nothing is scattered and no zeros are multiplied.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.l0ops.graph import Coordinate, Node, Value, constant
from aclnn.l0ops.movement import concat, reshape, transpose
from aclnn.l0ops.products import dot
from aclnn.l0ops.windows import TAPS, UNWINDOW, Window, leading_coordinates, pad
from aclnn.layout import Shape


class _Run(NamedTuple):
    """Neighbouring phases that read the same windows, and so are columns of one product.

    Its phase r takes tap `first + r + j * step` of window `q + window - j * back`, for j < `taps`.
    """

    phases: int
    taps: int = 0
    first: int = 0
    step: int = 0
    window: int = 0
    back: int = 0


def _runs(window: Window, extent: int) -> list[_Run]:
    """All the phases of one axis, in order."""
    kernel, stride, before, _, dilation, _ = window
    common = math.gcd(stride, dilation)
    step, count = stride // common, min(stride, extent)
    starts = (((tap * dilation - before) % stride, tap) for tap in range(min(kernel, step)))
    runs: list[_Run] = []
    done = 0
    for phase, tap in sorted(pair for pair in starts if pair[0] < count):
        runs += [_Run(phase - done)] * (phase > done)
        newest = (phase + before - tap * dilation) // stride
        run = _Run(1, -(-(kernel - tap) // step), tap, step, newest, dilation // common)
        if runs and runs[-1]._replace(phases=1, first=runs[-1].first + runs[-1].phases) == run:
            runs[-1] = runs[-1]._replace(phases=runs[-1].phases + 1)
        else:
            runs.append(run)
        done = phase + 1
    return runs + [_Run(count - done)] * (count > done)


def transposed_sums(
    x: Value, weight: Value, windows: Sequence[Window], groups: int, extents: Shape
) -> Value:
    """[N, F, *windows] and [F, C / groups, *kernel] give [N, C, *extents], in the compute type."""
    runs = list(map(_runs, windows, extents))
    lengths = [-(-extent // window.stride) for window, extent in zip(windows, extents)]
    widths = [
        (
            max(0, *((run.taps - 1) * run.back - run.window for run in along)),
            max(0, *(run.window + length - count for run in along)),
        )
        for along, length, count in zip(runs, lengths, x.shape[2:])
    ]
    padded = pad(x, widths)
    pieces = [
        _phases(padded, weight, chosen, [before for before, _ in widths], lengths, groups)
        for chosen in itertools.product(*runs)
    ]
    for axis, along in reversed(list(enumerate(runs))):
        if len(along) > 1:
            starts = range(0, len(pieces), len(along))
            pieces = [concat(pieces[at : at + len(along)], 3 + 2 * axis) for at in starts]
    (whole,) = pieces
    covered = [math.prod(whole.shape[axis : axis + 2]) for axis in range(2, whole.rank, 2)]
    crops = [(0, extent - cells) for extent, cells in zip(extents, covered)]
    return pad(reshape(whole, (*whole.shape[:2], *covered)), crops)


def _phases(
    padded: Value,
    weight: Value,
    runs: Sequence[_Run],
    befores: Sequence[int],
    lengths: Sequence[int],
    groups: int,
) -> Value:
    """[N, C, qH, phases of H, qW, phases of W], for one run along each axis."""
    rank, (images, filters), channels = len(runs), padded.shape[:2], weight.shape[1]
    taps, phases = [run.taps for run in runs], [run.phases for run in runs]
    shape = (images, groups * channels, *itertools.chain(*zip(lengths, phases)))
    if 0 in taps:
        return constant(0, shape, padded.dtype.compute)

    windows = [
        Coordinate(before + run.window, ((2 + axis, -run.back), (2 + rank + axis, 1)))
        for axis, (run, before) in enumerate(zip(runs, befores))
    ]
    node = Node(UNWINDOW, (padded,), {"coordinates": leading_coordinates(2) + windows})
    cells = Value(node, (images, filters, *taps, *lengths), padded.dtype)
    chosen = [
        Coordinate(run.first, ((2 + axis, 1), (2 + rank + axis, run.step)))
        for axis, run in enumerate(runs)
    ]
    node = Node(TAPS, (weight,), {"coordinates": leading_coordinates(2) + chosen})
    kernel = Value(node, (filters, channels, *phases, *taps), weight.dtype)

    # The channels come after the phases, as they do in a map that has them last.
    inner, count, area = filters // groups, math.prod(phases), math.prod(taps)
    kernel = transpose(reshape(kernel, (groups, inner, channels, count, area)), (0, 3, 2, 1, 4))
    total = dot(
        reshape(kernel, (1, groups, count * channels, inner * area)),
        reshape(cells, (images, groups, inner * area, math.prod(lengths))),
        over_map=True,
    )
    total = reshape(total, (images, groups, *phases, channels, *lengths))
    order = itertools.chain(*((3 + rank + axis, 2 + axis) for axis in range(rank)))
    return reshape(transpose(total, (0, 1, 2 + rank, *order)), shape)
