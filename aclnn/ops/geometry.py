"""Reading a kernel, strides, padding and dilation into windows, and the checks on maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from aclnn.api.checks import Call
from aclnn.dtypes import Number
from aclnn.errors import brief, invalid
from aclnn.l0ops.graph import Value
from aclnn.l0ops.windows import Window
from aclnn.layout import MAX_BYTES, Shape
from aclnn.platform.declarations import Option

Entry = TypeVar("Entry", bound=Number)
# The cells before and after the map, along each of its axes.
Padding = Sequence[tuple[int, int]]

# Defaults as users write them. A definition receives each as a tuple.
ONE: Any = 1
ZERO: Any = 0

_AXES = ("depth", "height", "width")
# Every cell of every window must have an address, at 8 bytes each.
_MAX_CELLS = MAX_BYTES // 8
# Kernels visit padding too, so a few vast windows over a small map would run for hours. A padded
# map larger than this must be within a factor of the map itself, or of the number of windows.
_FREE_PADDED_AREA = 1 << 24
_MAX_PADDING_FACTOR = 16

MAX_DILATION = Option("max_dilation", 0, "The largest dilation")


def per_axis(name: str, entries: tuple[Entry, ...], rank: int, least: int = 1) -> tuple[Entry, ...]:
    """An entry for each of a map's axes, from that many or from one."""
    if len(entries) not in (1, rank):
        more = ("", ", or 2 for height and width", ", or 3 for depth, height and width")[rank - 1]
        raise invalid(name, f"must have 1 entry{more}", brief(list(entries)))
    check_least(name, entries, least)
    return entries * (rank // len(entries))


def pair(name: str, entries: tuple[Entry, ...], least: int = 1) -> tuple[Entry, Entry]:
    height, width = per_axis(name, entries, 2, least)
    return height, width


def check_least(name: str, entries: Sequence[Number], least: int) -> None:
    if not all(least <= entry < math.inf for entry in entries):
        finite = "finite and " * any(isinstance(entry, float) for entry in entries)
        raise invalid(name, f"must be {finite}at least {least}", list(entries))


def check_limit(call: Call, key: str, name: str, entries: Sequence[int], what: str = "") -> None:
    """Against the profile's option `key`, where 0 means no limit."""
    limit = call.option(key)
    if limit and max(entries) > limit:
        rule = f"must have {what} of at most" if what else "must be at most"
        raise invalid(name, f"{rule} {limit} on this chip", list(entries))


def check_map(name: str, x: Value, *, allows_no_channels: bool = False) -> None:
    if x.rank not in (3, 4):
        raise invalid(name, "must be [N, C, H, W] or [C, H, W]", f"shape {list(x.shape)}")
    if 0 in x.shape[-2 if allows_no_channels else -3 :]:
        axes = "N and C" if allows_no_channels else "N"
        raise invalid(name, f"may have extent 0 only for {axes}", f"shape {list(x.shape)}")


def both_sides(padding: Shape) -> Padding:
    return [(cells, cells) for cells in pair("padding", padding, 0)]


def sliding_windows(
    shape: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Padding,
    dilation: Shape = (1,),
    *,
    ceil_mode: bool = False,
    fewest: int = 1,
    kernel_name: str = "kernel_size",
) -> tuple[Window, ...]:
    """A window for each axis that `padding` has. At least `fewest` must fit on each."""
    windows = []
    area, rank = 1, len(padding)
    for axis, extent, taps, step, (before, after), gap in zip(
        _AXES[-rank:],
        shape[-rank:],
        per_axis(kernel_name, kernel, rank),
        per_axis("stride", stride, rank),
        padding,
        per_axis("dilation", dilation, rank),
    ):
        window = Window(taps, step, before, after, gap if taps > 1 else 1, ceil_mode)
        padded, count = before + extent + after, window.count(extent)
        if count < fewest:
            rule = f"must fit in the padded {axis}, {padded}, of shape {list(shape)}"
            dilated = f", which spans {window.span} at dilation {gap}" * (window.span != taps)
            raise invalid(kernel_name, rule, f"{taps}{dilated}")
        # A step past the end gives the same one window, and need not overflow an address.
        longest = max(padded, window.span)
        windows.append(window._replace(stride=min(step, longest)))
        area *= longest
    _check_work(shape, windows, area, kernel_name)
    return tuple(windows)


def _check_work(shape: Shape, windows: Sequence[Window], area: int, kernel_name: str) -> None:
    """`area` is that of the padded map."""
    extents = shape[-len(windows) :]
    count = math.prod(window_counts(windows, extents))
    most = max(_FREE_PADDED_AREA, _MAX_PADDING_FACTOR * max(math.prod(extents), count))
    if area > most:
        rule = f"and `{kernel_name}` must span at most {most} cells of a map of shape {list(shape)}"
        raise invalid("padding", rule, area)
    taps = math.prod(window.kernel for window in windows)
    cells = math.prod(extent or 1 for extent in shape[: -len(windows)]) * max(area, taps * count)
    if cells > _MAX_CELLS:
        rule = f"and `{kernel_name}` must leave at most 2^57 cells, in the map and in its windows"
        raise invalid("padding", rule, f"{cells} for shape {list(shape)}")


def window_counts(windows: Sequence[Window], extents: Shape) -> Shape:
    return tuple(window.count(extent) for window, extent in zip(windows, extents))
