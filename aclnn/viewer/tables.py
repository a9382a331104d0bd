"""Tables of where the time or the traffic goes, the costliest first."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from aclnn.layout import describe
from aclnn.planner.origins import Line
from aclnn.planner.plan import Launch
from aclnn.viewer.costs import Cost, Sum, lines_of, operator_of, sums, typical
from aclnn.viewer.folding import kind_of
from aclnn.viewer.markup import Content, Markup, joined, tag
from aclnn.viewer.units import bytes_text, seconds_text

OPEN_ROWS = 8
_HUES = 6  # the costliest operators have a colour each


def place_of(lines: Sequence[Line]) -> Content:
    """Hovering gives the whole path."""
    spans = [
        tag("span", str(line), title=f"{line.file}:{line.number} in {line.function}\n{line.text}")
        for line in lines
    ]
    return tag("span.place", joined(" \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} ", spans))


def quoted(lines: Sequence[Line]) -> Content:
    """Where the lines are, and what the outermost says."""
    return [place_of(lines), " ", tag("code.quote", lines[0].text)] if lines else "no line"


def table(heads: Sequence[str], rows: Iterable[Sequence[Content]], numeric: int) -> Content:
    """The first `numeric` columns hold figures. All but the first rows wait to be asked for."""

    def cells(name: str, row: Sequence[Content]) -> Markup:
        return tag("tr", [tag(name + ".n" * (n < numeric), each) for n, each in enumerate(row)])

    body = [cells("td", row) for row in rows]
    shown = OPEN_ROWS if len(body) > OPEN_ROWS + 2 else len(body)
    more = tag("summary", tag("span.more", f"{len(body) - shown:,} more"))
    rest = tag("details", more, tag("table", body[shown:])) if body[shown:] else None
    return tag("div.table", tag("table", cells("th", heads), body[:shown]), rest)


class Tables:
    def __init__(self, costs: Sequence[Cost], *, timed: bool) -> None:
        self._costs = costs
        self._text: Callable[[float], str] = seconds_text if timed else _bytes
        self._heads = ["Share", "Time" if timed else "Moved", "Launches"]
        self._by_operator = sums(costs, operator_of)
        names = (operator_of(each.costs[0].launch) for each in self._by_operator)
        self._hues = {name: f"hue{n}" for n, name in zip(range(_HUES), names)}

    def hue(self, launch: Launch) -> str:
        return self._hues.get(operator_of(launch), "")

    def by_operator(self) -> Content:
        rows = ([*self._figures(each), self._operator(each.costs[0])] for each in self._by_operator)
        return table([*self._heads, "Operator"], rows, 3)

    def by_line(self) -> Content:
        def row(group: Sum) -> list[Content]:
            first = group.costs[0]
            link = tag("a", quoted(lines_of(first.launch)), href=f"#{first.anchor}")
            return [*self._figures(group), link]

        return table([*self._heads, "Line"], map(row, sums(self._costs, lines_of)), 3)

    def by_launch(self) -> Content:
        def row(group: Sum) -> list[Content]:
            first, middle = group.costs[0], typical(group)
            origin, shapes = first.launch.origin, _operands(first.launch)
            modules = {each.launch.origin.module for each in group.costs if each.launch.origin}
            others = f" and {len(modules) - 1} more" * (len(modules) > 1)
            where = origin and (origin.module + others if origin.module else quoted(origin.lines))
            what = [
                self._operator(first),
                " ",
                tag("code", shapes),
                tag("small", where, title=origin and str(origin)),
            ]
            return [
                *self._figures(group),
                self._text(middle.amount),
                str(middle.utilization or ""),
                what,
            ]

        heads = [*self._heads, "Each", "Reaches", "Main step"]
        return table(heads, map(row, sums(self._costs, kind_of)), 5)

    def by_module(self) -> Content:
        """A tree, which is open wherever a module holds a large share."""
        total = sum(each.amount for each in self._costs)

        def path(launch: Launch) -> list[str]:
            return (launch.origin.module if launch.origin else "").split(".")

        def branches(costs: Sequence[Cost], depth: int) -> list[Content]:
            drawn: list[Content] = []
            for group in sums(costs, lambda launch: tuple(path(launch)[: depth + 1])):
                paths = [path(each.launch) for each in group.costs]
                shared = itertools.takewhile(lambda names: len({*names}) == 1, zip(*paths))
                names = [each[0] for each in shared]
                share = group.amount / (total or 1)
                label = [
                    [tag("span.n", each) for each in self._figures(group._replace(share=share))],
                    tag("code", ".".join(names) or "(the model itself)", style=f"--depth:{depth}"),
                ]
                if len(paths[0]) <= depth or all(each == paths[0] for each in paths):
                    drawn.append(tag("div.leaf", label))
                else:
                    inner = branches(group.costs, len(names))
                    is_open = "" if share > 0.5 else None
                    drawn.append(tag("details", tag("summary", label), inner, open=is_open))
            return drawn

        heads = tag("div.leaf.heads", [tag("span.n", each) for each in self._heads], "Module")
        return tag("div.tree", heads, branches(self._costs, 0))

    def _operator(self, cost: Cost) -> Markup:
        launch = cost.launch
        return tag(f"a.swatch.{self.hue(launch)}", operator_of(launch), href=f"#{cost.anchor}")

    def _figures(self, group: Sum) -> list[Content]:
        hue = self.hue(max(group.costs, key=lambda each: each.amount).launch)
        share = tag(f"span.share.{hue}", f"{group.share:.1%}", style=f"--share:{group.share:.1%}")
        return [share, self._text(group.amount), f"{len(group.costs):,}"]


def _operands(launch: Launch) -> str:
    """The main step's first two tensors, in the dtypes in which the launch reads them."""
    casts = {x.outputs[0].name: x.inputs[0].dtype for x in launch.steps if x.op == "Cast"}
    tensors = [each for each in launch.main_step.inputs if each.value is None][:2]
    return ", ".join(describe(casts.get(each.name, each.dtype), each.shape) for each in tensors)


def _bytes(amount: float) -> str:
    return bytes_text(round(amount))
