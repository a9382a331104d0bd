"""The step graph, as a card for each launch."""

from __future__ import annotations

from collections.abc import Iterator

from aclnn.layout import describe
from aclnn.planner.plan import Operand, PlanRecord, abbreviated
from aclnn.viewer.markup import Content, Markup, joined, tag
from aclnn.viewer.rails import Rails
from aclnn.viewer.rows import Origin, Row, rows_of
from aclnn.viewer.units import bytes_text, counted


class Graph:
    """`prefix` keeps the anchors of two plans apart. Code stops past `budget` characters."""

    def __init__(self, plan: PlanRecord, prefix: str, budget: float) -> None:
        self._plan = plan
        self._prefix = prefix
        self._budget = budget
        self._rows = rows_of(plan)
        self._rails = Rails(self._rows)
        self._buffers = {buffer.name: buffer for buffer in plan.buffers}
        self._first_with_source: dict[str, int] = {}

    def draw(self) -> Content:
        if not self._plan.launches:
            return tag("p.quiet", "There is nothing to compute.")
        groups: list[list[Row]] = [[] for _ in self._plan.launches]
        for row in self._rows:
            groups[row.launch].append(row)
        cards = [self._card(index, rows) for index, rows in enumerate(groups)]
        return tag("div.graph", self._legend(), cards, style=f"--rails:{self._rails.width}px")

    def _legend(self) -> Markup:
        dtypes = dict.fromkeys(each.dtype for row in self._rows for each in row.outputs)
        keys = [tag(f"span.key.{dtype.short}", dtype) for dtype in dtypes]
        if self._buffers:
            keys.append(tag("span", tag("span.stored", "%"), " stored in the workspace"))
        if not self._rails.is_complete:
            keys.append(tag("span.key.cut", "a long edge: click the operand"))
        return tag("p.legend", keys)

    def _card(self, index: int, rows: list[Row]) -> Markup:
        launch = self._plan.launches[index]
        moved = launch.bytes_moved
        title = [
            tag("b", f"Launch {index}"),
            tag("span", f"{bytes_text(moved)} moved", title=counted(moved, "byte")),
        ]
        heading = [
            tag(
                "details",
                tag("summary", title, tag("span.more", "loops and source")),
                self._code(index),
            )
        ]
        if launch.reason and self._plan.fuse:
            heading.append(tag("p.reason", f"Separate because {launch.reason}."))
        head = tag("div.head", self._rails.between(), heading)
        return tag("article", head, map(self._row, rows), id=f"{self._prefix}launch{index}")

    def _code(self, index: int) -> Content:
        if self._budget <= 0:
            return tag("p.reason", "Left out here for its size. plan.to_html() has every source.")
        launch = self._plan.launches[index]
        loops, source = launch.loops, launch.source
        first = self._first_with_source.setdefault(source, index)
        anchor = f"{self._prefix}source{first}"
        self._budget -= len(loops) + len(source) * (first == index)
        if first == index:
            return [tag("pre.loops", loops), tag("pre.source", source, id=anchor)]
        link = tag("a.source", f"The source is that of launch {first}.", href=f"#{anchor}")
        return [tag("pre.loops", loops), tag("p.reason", link)]

    def _row(self, row: Row) -> Markup:
        step = row.step
        arguments: list[Content] = list(map(self._input, step.inputs, row.origins))
        if row.earlier is None:
            arguments += map(_attribute, step.attrs, step.attrs.values())
        elif step.attrs or row.abridged:
            arguments.append(tag("i", "..."))
        call = tag(
            "code",
            joined(", ", map(self._output, row.outputs)),
            ", ..." * (len(row.outputs) < len(step.outputs)),
            " = ",
            tag("b", step.op),
            "(",
            joined(", ", arguments),
            ")",
            list(self._remarks(row)),
        )
        types = dict.fromkeys((each.dtype, each.shape) for each in row.outputs)
        described = [tag(f"code.{dtype.short}", describe(dtype, shape)) for dtype, shape in types]
        return tag(
            f"div.row.{'idle' * row.idle}",
            self._rails.beside(row),
            call,
            tag("span.types", described),
            id=f"{self._prefix}row{row.number}",
        )

    def _remarks(self, row: Row) -> Iterator[Content]:
        if row.idle:
            yield " ", tag("small", "no work")
        if row.earlier is not None:
            target = f"#{self._prefix}launch{row.earlier}"
            remark = f"{'begun' if row.continues else 'also'} in launch {row.earlier}"
            yield " ", tag("small", tag("a", remark, href=target))
        if (reason := (self._plan.host_steps or {}).get(row.step.index)) is not None:
            yield " ", tag("small.host", tag("b", "host"), " ", reason)

    def _input(self, operand: Operand, origin: Origin | None) -> Content:
        if operand.value is not None:
            return operand.name
        if origin is None:  # an argument, or what only a later part of this step reads
            is_argument = not operand.name.startswith("%")
            return tag(f"span.{'argument' * is_argument}", operand.name, title=str(operand))
        return tag("a", operand.name, href=f"#{self._prefix}row{origin.row}", title=str(operand))

    def _output(self, operand: Operand) -> Content:
        if not operand.name.startswith("%"):
            return tag("span.argument", operand.name)
        if (buffer := self._buffers.get(operand.name)) is None:
            return operand.name
        where = f"stored in the workspace: {bytes_text(buffer.size)} at byte {buffer.offset:,}"
        return tag("span.stored", operand.name, title=where)


def _attribute(name: str, value: object) -> Markup:
    text = f"{name}={abbreviated(value)}".replace("'", "")
    return tag(f"i.{'unbroken' * (len(text) < 30)}", text)
