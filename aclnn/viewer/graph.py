"""The step graph, as a card for each launch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from aclnn.layout import describe
from aclnn.planner.origins import Origin
from aclnn.planner.plan import Launch, Operand
from aclnn.viewer.costs import Cost, sums, typical
from aclnn.viewer.listing import Listing
from aclnn.viewer.markup import Content, Markup, joined, tag
from aclnn.viewer.rails import Rails
from aclnn.viewer.rows import Maker, Row, rows_of, steps_by_launch
from aclnn.viewer.tables import quoted
from aclnn.viewer.units import bytes_text, counted, seconds_text


class Sources:
    """The kernels' code on a page. Each source is there once, and all stop past `budget`."""

    def __init__(self, budget: float) -> None:
        self._budget = budget  # in characters
        self._first: dict[str, tuple[str, int]] = {}

    def of(self, launch: Launch, prefix: str, index: int) -> Content:
        if self._budget <= 0:
            return tag("p.reason", "Left out here for its size. to_html() has every source.")
        loops, source = launch.loops, launch.source
        its_prefix, first = self._first.setdefault(source, (prefix, index))
        anchor, is_new = f"{its_prefix}source{first}", (its_prefix, first) == (prefix, index)
        self._budget -= len(loops) + len(source) * is_new
        if is_new:
            return [tag("pre.loops", loops), tag("pre.source", source, id=anchor)]
        whose = f"launch {first}" if its_prefix == prefix else "a launch in an earlier region"
        link = tag("a.source", f"The source is that of {whose}.", href=f"#{anchor}")
        return [tag("pre.loops", loops), tag("p.reason", link)]


class Graph:
    """`prefix` keeps the anchors of two plans apart. `times` has one for each launch, or none."""

    def __init__(
        self, listing: Listing, prefix: str, sources: Sources, times: Sequence[Cost]
    ) -> None:
        self._listing, self._plan = listing, listing.plan
        self._prefix = prefix
        self._sources = sources
        self._rows = rows_of(listing)
        self._rails = Rails(self._rows)
        self._buffers = {listing.translated(each.name): each for each in self._plan.buffers}
        self._hidden = [sorted(each & listing.hidden) for each in steps_by_launch(self._plan)]
        shown = {id(each.launch): listing.stand_ins[each.number] for each in times}
        groups = sums(times, lambda launch: shown[id(launch)])
        self._times = {each.costs[0].number: each for each in groups}

    def draw(self) -> Content:
        if not self._plan.launches:
            return tag("p.quiet", "There is nothing to compute.")
        groups: list[list[Row]] = [[] for _ in self._plan.launches]
        for row in self._rows:
            groups[row.launch].append(row)
        cards, index = [], 0
        while index < len(groups):
            if fold := self._listing.folds.get(index):
                count = tag("b", f"{fold.repeats} \N{MULTIPLICATION SIGN}")
                words = tag("p", count, " ", self._listing.described(fold))
                head = tag("div.head.count", self._rails.between(), words)
                cards.append(tag("div.fold", head, [self._card(n, groups[n]) for n in fold.shown]))
            else:
                cards.append(self._card(index, groups[index]))
            index = fold.stop if fold else index + 1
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
        title: list[Content] = [
            tag("b", f"Launch {index}"),
            tag("span", f"{bytes_text(moved)} moved", title=counted(moved, "byte")),
        ]
        if group := self._times.get(index):
            cost = typical(group)
            words = [seconds_text(cost.amount), " each" * (len(group.costs) > 1)]
            reaches = tag("span", str(cost.utilization)) if cost.utilization else None
            title[1:1] = tag("span.time", words, f", {group.share:.1%} of the plan"), reaches
        if launch.origin:
            title.insert(1, tag("b", launch.origin.name))
        summary = tag(
            "summary", title, tag("span.more", "code" if self._times else "loops and source")
        )
        heading = [tag("details", summary, self._sources.of(launch, self._prefix, index))]
        if launch.reason and self._plan.fuse:
            reason = self._listing.translated(launch.reason)
            heading.append(tag("p.reason", f"Separate because {reason}."))
        parts: list[Content] = [tag("div.head", self._rails.between(), heading)]
        above: Origin | None = None
        for row in rows:
            origin = row.step.origin and row.step.origin._replace(operator="")
            if origin and origin != above:
                parts.append(self._caption(origin))
            parts.append(self._row(row))
            above = origin
        return tag("article", parts, self._without_work(index), id=f"{self._prefix}launch{index}")

    def _caption(self, origin: Origin) -> Markup:
        """It stands above the steps that one line made."""
        inside = ["gradient of " * origin.is_gradient, origin.module or origin.function]
        words = tag("p", quoted(origin.lines)), tag("small", inside, title=origin.function)
        return tag("div.head.caption", self._rails.between(), words)

    def _without_work(self, index: int) -> Content:
        if not (steps := [self._plan.steps[each] for each in self._hidden[index]]):
            return None
        summary = tag("summary", tag("span.more", f"{counted(len(steps), 'step')} without work"))
        listed = [tag("code", str(step), title=step.origin and str(step.origin)) for step in steps]
        return tag("div.head.hidden", self._rails.between(), tag("details", summary, listed))

    def _row(self, row: Row) -> Markup:
        step = row.step
        arguments: list[Content] = list(map(self._input, step.inputs, row.makers))
        if row.is_spelled:
            arguments += map(self._attribute, step.attrs, step.attrs.values())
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
        if row.prepares is not None:
            remark = f"only its operands for launch {row.prepares}"
            yield " ", tag("small", tag("a", remark, href=f"#{self._prefix}launch{row.prepares}"))
        elif row.earlier is not None:
            target = f"#{self._prefix}launch{row.earlier}"
            yield " ", tag("small", tag("a", row.history, href=target))
        if (reason := (self._plan.host_steps or {}).get(row.step.index)) is not None:
            yield " ", tag("small.host", tag("b", "host"), " ", reason)

    def _input(self, operand: Operand, maker: Maker | None) -> Content:
        if operand.value is not None:
            return operand.name
        if maker is None:  # an argument, or what only a later part of this step reads
            is_argument = not operand.is_intermediate
            return tag(f"span.{'argument' * is_argument}", operand.name, title=str(operand))
        return tag("a", operand.name, href=f"#{self._prefix}row{maker.row}", title=str(operand))

    def _output(self, operand: Operand) -> Content:
        if not operand.is_intermediate:
            return tag("span.argument", operand.name)
        if (buffer := self._buffers.get(operand.name)) is None:
            return operand.name
        where = f"stored in the workspace: {bytes_text(buffer.size)} at byte {buffer.offset:,}"
        return tag("span.stored", operand.name, title=where)

    def _attribute(self, name: str, value: object) -> Markup:
        text, whole = self._listing.attribute(name, value)
        return tag(
            f"i.{'unbroken' * (len(text) < 30)}", text, title=whole if whole != text else None
        )
