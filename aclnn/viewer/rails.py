"""The graph's edges, drawn beside the rows as a commit graph is: each value runs down a lane.

Every row has a picture of its own, whose lines run on until the row's end clips them. So a row may
wrap, and a launch's source may open, without any script.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aclnn.dtypes import DType
from aclnn.viewer.markup import Markup, tag
from aclnn.viewer.rows import Maker, Row

MAX_LANES = 8
_PITCH = 14  # pixels between lanes
_MIDDLE = 12  # of a row's first line
_BOTTOM = 9999


class _Track(NamedTuple):
    """A value on its way to the last row that it is drawn to."""

    lane: int
    end: int
    dtype: DType


class Rails:
    """Ask for each row's picture in order."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._ends, self._cut = _choose_edges(rows)
        self._tracks: dict[Maker, _Track] = {}
        self._lanes = 1

    @property
    def width(self) -> int:
        """In pixels, of the widest picture so far."""
        return _x(self._lanes)

    @property
    def is_complete(self) -> bool:
        return not self._cut

    def between(self) -> Markup:
        """For whatever stands between the last row and the next."""
        return tag("svg", self._passing(), aria_hidden="true")

    def beside(self, row: Row) -> Markup:
        makers = row.edges
        arriving = [self._tracks[maker] for maker in makers if maker in self._tracks]
        self._tracks = {key: each for key, each in self._tracks.items() if each.end > row.number}
        parts = self._passing()
        ending = [track.lane for track in arriving if track.end == row.number]
        node = min(ending) if ending else self._free_lane()
        lines = [(track.dtype, _arrival(track.lane, node)) for track in arriving]
        stubs = ""
        touched = {node, *(track.lane for track in arriving)}
        crossed = {track.lane for track in self._tracks.values()}
        if len(arriving) < len(makers):
            stubs += f"M{_x(node) + 10} {_MIDDLE - 10}l-10 10"

        lane: int | None = node
        for position, output in enumerate(row.outputs):
            maker = Maker(row.number, position)
            if maker in self._ends:
                lane = self._free_lane() if lane is None else lane
                self._tracks[maker] = _Track(lane, self._ends[maker], output.dtype)
                lines.append((output.dtype, _departure(node, lane)))
                touched.add(lane)
                lane = None
            if maker in self._cut:
                stubs += f"M{_x(node)} {_MIDDLE}l10 10"

        # A lane that an edge only crosses gets a gap, or it would seem to join.
        crossed &= set(range(min(touched) + 1, max(touched)))
        if gaps := "".join(f"M{_x(each)} {_MIDDLE - 4}v8" for each in sorted(crossed)):
            parts.append(tag("path.gap", d=gaps))
        parts += [_path(dtype, line) for dtype, line in lines]
        if stubs:
            parts.append(tag("path.cut", d=stubs))
        parts.append(tag(f"circle.{row.step.outputs[0].dtype.short}", cx=_x(node), cy=_MIDDLE, r=4))
        return tag("svg", parts, aria_hidden="true")

    def _passing(self) -> list[Markup]:
        lines: dict[DType, str] = {}
        for lane, _, dtype in self._tracks.values():
            lines[dtype] = f"{lines.get(dtype, '')}M{_x(lane)} 0V{_BOTTOM}"
        return [_path(dtype, line) for dtype, line in lines.items()]

    def _free_lane(self) -> int:
        taken = {track.lane for track in self._tracks.values()}
        lane = min(set(range(len(taken) + 1)) - taken)
        self._lanes = max(self._lanes, lane + 1)
        return lane


def _choose_edges(rows: Sequence[Row]) -> tuple[dict[Maker, int], set[Maker]]:
    """The shortest edges that fit. Returns each value's last row, and the values that lose some."""
    edges = {(row.number - each.row, each) for row in rows for each in row.edges}
    load = np.zeros(len(rows), np.uint8)  # the lanes in use below each row
    ends: dict[Maker, int] = {}
    cut = set()
    for length, maker in sorted(edges):
        stretch = load[ends.get(maker, maker.row) : maker.row + length]
        if stretch.max() < MAX_LANES:
            stretch += 1
            ends[maker] = maker.row + length
        else:
            cut.add(maker)
    return ends, cut


def _x(lane: int) -> int:
    return 14 + lane * _PITCH


def _path(dtype: DType, line: str) -> Markup:
    return tag(f"path.{dtype.short}", d=line)


def _arrival(lane: int, node: int) -> str:
    if lane == node:
        return f"M{_x(lane)} 0V{_MIDDLE}"
    return f"M{_x(lane)} 0q0 {_MIDDLE} {_PITCH if lane < node else -_PITCH} {_MIDDLE}H{_x(node)}"


def _departure(node: int, lane: int) -> str:
    if lane == node:
        return f"M{_x(node)} {_MIDDLE}V{_BOTTOM}"
    turn = _PITCH if node < lane else -_PITCH
    return f"M{_x(node)} {_MIDDLE}H{_x(lane) - turn}q{turn} 0 {turn} {_MIDDLE}V{_BOTTOM}"
