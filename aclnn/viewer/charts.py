"""Two charts over the launches: the bytes that each moves, and the workspace's buffers.

They are boxes placed in percentages, so they take any width and their text keeps its size.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from statistics import median

from aclnn.planner.plan import Buffer, PlanRecord
from aclnn.viewer.markup import Content, Markup, tag
from aclnn.viewer.units import bytes_text, counted

_MAX_TICKS = 16


def traffic_chart(plan: PlanRecord, prefix: str, plans: Sequence[PlanRecord]) -> Content:
    if not plan.launches:
        return tag("p.quiet", "Nothing is launched.")
    top = max(launch.bytes_moved for launch in plan.launches) or 1
    count = _columns(plan, plans)
    bars = []
    for index, launch in enumerate(plan.launches):
        ops = " ".join(dict.fromkeys(step.op for step in launch.steps))
        bars.append(
            tag(
                "a.bar",
                tag("span", bytes_text(launch.bytes_moved)),
                href=f"#{prefix}launch{index}",
                title=f"Launch {index}: {counted(launch.bytes_moved, 'byte')}\n{ops}",
                style=_box(index / count, 1 / count, 0, launch.bytes_moved / top),
            )
        )
    return _chart(top, 64, bars, len(plan.launches), count)


def workspace_chart(plan: PlanRecord, prefix: str, plans: Sequence[PlanRecord]) -> Content:
    if not plan.buffers:
        return tag("p.quiet", "No workspace: no temporary is stored.")
    # Workspaces of like size share a scale. One that the other dwarfs would be a line.
    tops = [_top(each) for each in plans if each.buffers]
    alike = [each for each in plans if each.buffers] if max(tops) <= 4 * min(tops) else [plan]
    top = max(map(_top, alike))
    count = _columns(plan, plans)
    dtypes = {each.name: each.dtype.short for step in plan.steps for each in step.outputs}
    boxes = []
    for buffer in plan.buffers:
        first, last = buffer.lifetime
        place = first / count, (last + 1 - first) / count, buffer.offset / top, buffer.size / top
        name = buffer.name.removeprefix("a temporary of ")
        boxes.append(
            tag(
                f"a.buffer.{dtypes.get(name, '')}.{'wordy' * (len(name) > 5)}",
                tag("span", name, " ", tag("i", bytes_text(buffer.size))),
                href=f"#{prefix}launch{first}",
                title=_describe(buffer),
                style=_box(*place),
            )
        )
    # Tall enough to label a typical buffer, within reason.
    typical = min(median(one.size for one in each.buffers) for each in alike)
    height = min(max(round(24 * top / (typical or 1)), 64), 300)
    return _chart(top, height, boxes, len(plan.launches), count)


def _top(plan: PlanRecord) -> int:
    return max(buffer.offset + buffer.size for buffer in plan.buffers) or 1


def _columns(plan: PlanRecord, plans: Sequence[PlanRecord]) -> int:
    """Short plans share a width for each launch, so that fewer launches look fewer."""
    return max(len(plan.launches), min(_MAX_TICKS, max(len(each.launches) for each in plans)))


def _describe(buffer: Buffer) -> str:
    first, last = buffer.lifetime
    where = f"bytes {buffer.offset:,} to {buffer.offset + buffer.size:,}"
    return f"{buffer.name}: {bytes_text(buffer.size)}\n{where}\nlaunches {first} to {last}"


def _box(left: float, width: float, bottom: float, height: float) -> str:
    return f"left:{left:.3%};width:{width:.3%};bottom:{bottom:.3%};height:{height:.3%}"


def _chart(top: int, height: int, boxes: Content, launches: int, columns: int) -> Markup:
    spacings = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    spacing = next(each for each in spacings if each * _MAX_TICKS >= launches)
    ticks = [
        tag("span", str(index), style=f"left:{(index + 0.5) / columns:.3%}")
        for index in range(0, launches, spacing)
    ]
    return tag(
        "figure",
        tag("div.scale", tag("span", bytes_text(top)), tag("span", "0")),
        tag("div.plot", boxes, style=f"height:{height}px"),
        tag("div.axis", "launch"),
        tag("div.ticks", ticks),
    )
