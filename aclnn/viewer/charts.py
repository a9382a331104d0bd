"""Two charts over the launches: what each costs, and the workspace's buffers.

They are boxes placed in percentages, so they take any width and their text keeps its size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from statistics import median

from aclnn.planner.plan import Buffer, Launch, PlanRecord
from aclnn.viewer.costs import Cost
from aclnn.viewer.listing import Listing
from aclnn.viewer.markup import Content, Markup, tag
from aclnn.viewer.units import bytes_text, counted, seconds_text

_MAX_TICKS = 16


def cost_chart(
    costs: Sequence[Cost], plans: Sequence[PlanRecord], hue: Callable[[Launch], str], *, timed: bool
) -> Content:
    if not costs:
        return tag("p.quiet", "Nothing is launched.")
    text = seconds_text if timed else lambda amount: bytes_text(int(amount))
    groups: dict[str, list[tuple[int, Cost]]] = {}
    for index, cost in enumerate(costs):
        groups.setdefault(cost.anchor, []).append((index, cost))
    totals = [sum(cost.amount for _, cost in group) for group in groups.values()]
    top, count = max(totals) or 1, _columns(len(groups), plans if len(groups) == len(costs) else ())
    bars = []
    for column, ((anchor, group), total) in enumerate(zip(groups.items(), totals)):
        index, (launch, *_) = group[0]
        exact = text(total) if timed else counted(int(total), "byte")
        repeats = f" in {len(group)} repeats" * (len(group) > 1)
        what = launch.origin or " ".join(dict.fromkeys(step.op for step in launch.steps))
        bars.append(
            tag(
                f"a.bar.{hue(launch)}",
                tag("span", text(total)),
                href=f"#{anchor}",
                title=f"Launch {index}: {exact}{repeats}\n{what}",
                style=_box(column / count, 1 / count, 0, total / top),
            )
        )
    labels = [group[0][0] for group in groups.values()]
    chart = _chart(text(top), 96 if timed else 64, bars, labels, count)
    summed = tag("p.legend", "A launch that repeats has one bar, for the sum of its repeats.")
    return [chart, summed if len(groups) < len(costs) else None]


def workspace_chart(listing: Listing, prefix: str, plans: Sequence[PlanRecord]) -> Content:
    plan = listing.plan
    if not plan.buffers:
        return tag("p.quiet", "No workspace: no temporary is stored.")
    # Workspaces of like size share a scale. One that the other dwarfs would be a line.
    tops = [_top(each) for each in plans if each.buffers]
    alike = [each for each in plans if each.buffers] if max(tops) <= 4 * min(tops) else [plan]
    top = max(map(_top, alike))
    count = _columns(len(plan.launches), plans)
    dtypes = {each.name: each.dtype.short for step in plan.steps for each in step.outputs}
    boxes = []
    for buffer in plan.buffers:
        first, last = buffer.lifetime
        place = first / count, (last + 1 - first) / count, buffer.offset / top, buffer.size / top
        name = buffer.name.removeprefix("a temporary of ")
        boxes.append(
            tag(
                f"a.buffer.{dtypes.get(name, '')}.{'wordy' * (len(name) > 5)}",
                tag("span", listing.translated(name), " ", tag("i", bytes_text(buffer.size))),
                href=f"#{prefix}launch{listing.stand_ins[first]}",
                title=listing.translated(_describe(buffer)),
                style=_box(*place),
            )
        )
    # Tall enough to label a typical buffer, within reason.
    typical = min(median(one.size for one in each.buffers) for each in alike)
    height = min(max(round(24 * top / (typical or 1)), 64), 300 if count <= 64 else 96)
    return _chart(bytes_text(top), height, boxes, range(len(plan.launches)), count)


def _top(plan: PlanRecord) -> int:
    return max(buffer.offset + buffer.size for buffer in plan.buffers) or 1


def _columns(launches: int, plans: Sequence[PlanRecord]) -> int:
    """Short plans share a width for each launch, so that fewer launches look fewer."""
    return max(launches, min(_MAX_TICKS, max((len(each.launches) for each in plans), default=0)))


def _describe(buffer: Buffer) -> str:
    first, last = buffer.lifetime
    where = f"bytes {buffer.offset:,} to {buffer.offset + buffer.size:,}"
    return f"{buffer.name}: {bytes_text(buffer.size)}\n{where}\nlaunches {first} to {last}"


def _box(left: float, width: float, bottom: float, height: float) -> str:
    return f"left:{left:.3%};width:{width:.3%};bottom:{bottom:.3%};height:{height:.3%}"


def _chart(top: str, height: int, boxes: Content, launches: Sequence[int], columns: int) -> Markup:
    spacings = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    spacing = next(each for each in spacings if each * _MAX_TICKS >= len(launches))
    ticks = [
        tag("span", str(launches[index]), style=f"left:{(index + 0.5) / columns:.3%}")
        for index in range(0, len(launches), spacing)
    ]
    return tag(
        "figure",
        tag("div.scale", tag("span", top), tag("span", "0")),
        tag("div.plot", boxes, style=f"height:{height}px"),
        tag("div.axis", "launch"),
        tag("div.ticks", ticks),
    )
