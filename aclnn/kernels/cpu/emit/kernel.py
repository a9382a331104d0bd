"""The LLVM function for a schedule: read the parameters, and write each statement in turn."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from aclnn.kernels.cpu.emit import loops, stages, tables, work
from aclnn.kernels.cpu.emit.evaluator import Evaluator
from aclnn.kernels.cpu.emit.loops import Span
from aclnn.kernels.cpu.emit.parameters import Parameters
from aclnn.kernels.cpu.emit.selection import Selection
from aclnn.kernels.cpu.emit.totals import (
    BatchTotals,
    ColumnPrefixes,
    ColumnTotals,
    InRegisters,
    RowPrefixes,
    RowTotals,
    Sink,
)
from aclnn.kernels.cpu.emit.unrolling import Unrolling
from aclnn.kernels.cpu.emit.views import View
from aclnn.kernels.cpu.llvm import Function, Register, Variable, module_text
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.cpu.schedule import (
    Accumulate,
    Argument,
    Bound,
    Branch,
    Clear,
    Compute,
    Fill,
    Loop,
    LoopKind,
    PartialSums,
    Prefetch,
    Reduce,
    Schedule,
    Sort,
    Stage,
    Statements,
    Strip,
    Tabulate,
    Totals,
    Where,
    Write,
    X,
    Y,
)
from aclnn.kernels.ir.loops import inputs_of, needed
from aclnn.kernels.ir.reductions import terms_of
from aclnn.opcodes import Opcode

ENTRY = "kernel"
_TOTALS = {
    Totals.REGISTERS: InRegisters,
    Totals.ROW: RowTotals,
    Totals.COLUMNS: ColumnTotals,
    Totals.BATCH: BatchTotals,
    Totals.ALONG: RowPrefixes,
    Totals.DOWN: ColumnPrefixes,
}


def write_kernel(schedule: Schedule, machine: Machine) -> str:
    """`kernel(parameters, bases, begin, end)` does the units from `begin` up to `end`.

    Units count the iterations of the task loops. `Section` lists the parameters.
    """
    function = Function(machine)
    words, bases = function.arguments(parameters="ptr", bases="ptr")
    begin, end = function.arguments(begin="i64", end="i64")
    axes, instructions = schedule.axes, schedule.body.instructions
    parameters = Parameters(words, bases)
    extents, views = dict(zip(axes, parameters.words(len(axes)))), []
    for access, (dtype, steps) in enumerate(schedule.movements):
        address = parameters.address(instructions, access)
        strides = {
            axis: word if step is None else step * dtype.itemsize
            for axis, step, word in zip(axes, steps, parameters.words(len(axes)))
            if step != 0
        }
        views.append(View(address, dtype, strides))
    scalars = parameters.scalars(instructions)
    arguments = parameters.words(len(schedule.arguments))

    evaluator = Evaluator(function, schedule.body, views, scalars, schedule.reduced)
    spans = {axis: Span(extent, extent) for axis, extent in extents.items()}
    emitter = _Emitter(schedule, function, begin, end, views, arguments)
    emitter.write(schedule.statements, _Place(evaluator, spans))
    if any(isinstance(each, Loop) and each.peel and each.peel.streams for each in schedule.walk()):
        function.call("void", 0, "llvm.x86.sse.sfence", [])
    return module_text({f"void @{ENTRY}({words}, {bases}, {begin}, {end})": function})


class _Place(NamedTuple):
    """What the statements around one have settled."""

    evaluator: Evaluator
    spans: Mapping[str, Span]
    totals: Sink | None = None  # of the nearest `Reduce` or `Sort`
    streams: Mapping[int, Register] = {}  # whether each of those accesses bypasses the cache

    def within(self, evaluator: Evaluator, **spans: Span) -> _Place:
        return self._replace(evaluator=evaluator, spans={**self.spans, **spans})


class _Emitter:
    def __init__(
        self,
        schedule: Schedule,
        function: Function,
        begin: Register,
        end: Register,
        origins: Sequence[View],
        arguments: Sequence[Register],
    ) -> None:
        self.instructions = schedule.body.instructions
        self.window = schedule.window
        self.function = function
        self.begin = begin
        self.end = end
        self.origins = origins
        self.arguments = arguments

    def write(self, statements: Statements, place: _Place) -> None:
        for statement in statements:
            match statement:
                case Loop(kind=LoopKind.TASKS):
                    self._tasks(statement, place)
                case Loop(kind=LoopKind.SERIAL):
                    self._serial(statement, place)
                case Loop(kind=LoopKind.UNROLLED):
                    self._strips(statement, place)
                case Loop(kind=LoopKind.VECTOR):
                    self._vectors(statement, place)
                case Branch():
                    self._branch(statement, place)
                case Where():
                    self._where(statement, place)
                case Stage():
                    self._stage(statement, place)
                case Tabulate():
                    tables.fill_once(self.function, statement.formulas)
                case Compute():
                    place.evaluator.keep(place.evaluator.evaluate(statement.values))
                case Reduce():
                    self._reduce(statement, place)
                case Sort():
                    self._sort(statement, place)
                case PartialSums():
                    self._partial_sums(statement, place)
                case Accumulate():
                    assert place.totals is not None
                    work.accumulate(statement, place.evaluator, place.totals)
                case Write():
                    work.write(statement, place.evaluator, place.streams)
                case Clear():
                    work.clear(statement, place.evaluator)
                case Prefetch():
                    work.prefetch(statement, place.evaluator, self.arguments)
                case _:
                    raise NotImplementedError(f"No code is known for `{statement.heading()}`.")

    def _number(self, number: int | Argument) -> Register | int:
        return number if isinstance(number, int) else self.arguments[number.index]

    def _tasks(self, loop: Loop, place: _Place) -> None:
        nest = [n for n in loop.walk() if isinstance(n, Loop) and n.kind is LoopKind.TASKS]
        blocks = {each.axis: self._number(each.block) for each in nest}
        extents = [place.spans[axis].length for axis in blocks]
        counts = [
            extent if block == 1 else (extent + block - 1).binary("udiv", block)
            for extent, block in zip(extents, blocks.values())
        ]
        for coordinates, run in loops.runs(self.begin, self.end, counts):
            views, spans = place.evaluator.views, {}
            for (axis, block), coordinate in zip(blocks.items(), coordinates):
                start = coordinate if block == 1 else coordinate * block
                # Only tensors move. A tile that is filled out here is the same for each task.
                views = [view.moved(axis, start) for view in views]
                spans[axis] = place.spans[axis].block(start, block)
            spans[nest[-1].axis] = spans[nest[-1].axis]._replace(length=run)
            self.write(nest[-1].body, place.within(place.evaluator.placed(views, *blocks), **spans))

    def _serial(self, loop: Loop, place: _Place) -> None:
        span, block = place.spans[loop.axis], self._number(loop.block)
        if loop.axis == X:
            self._hoist(loop, place.evaluator)
        with self.function.count(0, span.length, block) as position:
            spans = {} if block == 1 else {loop.axis: span.block(position, block)}
            self.write(loop.body, place.within(place.evaluator.moved(loop.axis, position), **spans))

    def _vectors(self, loop: Loop, place: _Place) -> None:
        evaluator, length, head = place.evaluator, place.spans[X].length, None
        self._hoist(loop, evaluator)
        if loop.peel:
            head, streams = loops.peeled(loop.peel, evaluator.views, length)
            if streams:
                place = place._replace(streams=dict.fromkeys(loop.peel.streams, streams))
        for cursor in loops.vectors(loop, length, head):
            self.write(loop.body, place.within(evaluator.at(cursor)))

    def _hoist(self, loop: Loop, evaluator: Evaluator) -> None:
        roots, axes, lanes = list[int](), {loop.axis}, 1
        for each in loop.walk():
            match each:
                case Loop(kind=LoopKind.VECTOR, block=int(block)):
                    axes, lanes = axes | {each.axis}, block
                case Loop(kind=LoopKind.SERIAL):
                    axes.add(each.axis)
                case Compute():
                    roots += each.values
                case Accumulate():
                    roots += [*terms_of(self.instructions, each.values), *each.keeps]
                case Write():
                    roots += inputs_of(each.stores)
        evaluator.hoist(roots, axes, lanes)

    def _strips(self, loop: Loop, place: _Place) -> None:
        """Each iteration takes the first strip that fits, or else one row."""
        assert self.window is not None and loop.axis == Y
        window, origins = self.window, place.evaluator.views
        hoisted = place.evaluator.unrolled(Unrolling(window, 1))
        self._hoist(loop, hoisted)
        addresses = [Variable(view.address) for view in origins]
        left = Variable(place.spans[Y].length)

        def take(statements: Statements, views: Sequence[View]) -> Iterator[int]:
            """Each way to do it yields how many rows it took."""
            strip = statements[0]
            if not isinstance(strip, Strip):
                self.write(statements, place.within(place.evaluator.placed(views, Y)))
                yield 1
                return
            evaluator = hoisted.placed(views, Y).unrolled(Unrolling(window, strip.rows))
            enough = [left.get() > strip.rows - 1] if strip.rows > 1 else []
            for fits in self._cases([*enough, *self._hold(strip.bounds, evaluator)], usually=True):
                if fits:
                    self.write(strip.body, place.within(evaluator))
                    yield strip.rows
                else:
                    yield from take(strip.otherwise, views)

        with self.function.repeat() as repetition:
            repetition.proceed_if(left.get() > 0)
            views = [view._replace(address=each.get()) for view, each in zip(origins, addresses)]
            for rows in take(loop.body, views):
                left.set(left.get() - rows)
                for address, view in zip(addresses, views):
                    address.set(view.moved(Y, rows).address)

    def _branch(self, branch: Branch, place: _Place) -> None:
        evaluator, unrolling = place.evaluator, place.evaluator.unrolling
        assert unrolling is not None
        holding = unrolling.holding.union(n.test for n in branch.bounds if n.test is not None)
        for holds in self._cases(self._hold(branch.bounds, evaluator)):
            inner = evaluator.unrolled(unrolling._replace(holding=holding) if holds else unrolling)
            self.write(branch.body if holds else branch.otherwise, place.within(inner))

    def _where(self, where: Where, place: _Place) -> None:
        (holds,) = place.evaluator.evaluate([where.value]).values()
        with self.function.when(holds.lane(self.function.constant(0))):
            self.write(where.body, place.within(place.evaluator.inner()))

    def _hold(self, bounds: Sequence[Bound], evaluator: Evaluator) -> list[Register]:
        """The conditions for those bounds to hold in a strip: at its first row, and at its last."""
        assert evaluator.unrolling is not None
        conditions = []
        for row in sorted({0, evaluator.unrolling.rows - 1}):
            for bound in bounds:
                view = evaluator.views[bound.access]
                if row and Y not in view.strides:
                    continue
                position = view.moved(Y, row).position
                if bound.test is None:
                    position -= self.origins[bound.access].position
                position += self._number(bound.low)
                if bound.test is not None and X in view.strides:
                    position += evaluator.cursor.position * view.stride(X)
                conditions.append(position.compare("ult", self._number(bound.room)))
        return conditions

    def _cases(self, conditions: Sequence[Register], *, usually: bool = False) -> Iterator[bool]:
        """Iterate to write the code for where all of them hold, and then for where some do not."""
        if not conditions:
            return iter([True])
        return self.function.either(functools.reduce(Register.__and__, conditions), usually=usually)

    def _stage(self, stage: Stage, place: _Place) -> None:
        evaluator, numbers = place.evaluator, []
        for tile in stage.tiles:
            number = tile.value
            assert isinstance(number, int)
            _, dtype, _, access = self.instructions[number]
            if self.window and number in self.window.conditions:
                dtype = self.window.mask
            steps = {axis: self._number(step) for axis, step in tile.strides}
            view = View.tile(self.function, dtype, tile.size, steps)
            if stage.fill is Fill.TRANSPOSED:
                # Near the end of the axis, the tile starts earlier rather than read past it.
                top = (place.spans[Y].room - self.function.machine.lanes).intrinsic("smin", 0)
                stages.transpose(evaluator.views[access].moved(Y, top), view, place.spans[X].length)
                view = view.moved(Y, -top)
            elif stage.period:
                period = self.arguments[stage.period.index]
                stages.repeat(evaluator.views[access], view, period, tile.size)
            evaluator.tiles[number] = view
            numbers.append(number)
        if stage.fill is Fill.COMPUTED:
            self.write(stage.body, place)
        elif stage.fill is Fill.CACHED:
            self._refill(stage, numbers, place)
        if stage.fill is not Fill.KEPT:
            evaluator.filled.update(numbers)

    def _refill(self, stage: Stage, numbers: Sequence[int], place: _Place) -> None:
        """If the length or an address differs from the one that the tiles were last filled for."""
        sources = (self.instructions[each] for each in needed(self.instructions, numbers))
        views = (place.evaluator.views[each.payload] for each in sources if each.op.has_access)
        wanted = [place.spans[X].length, *(view.position for view in views)]
        last = [Variable(self.function.constant(0), on_entry=True) for _ in wanted]
        same = functools.reduce(Register.__and__, (a.get().equals(b) for a, b in zip(last, wanted)))
        with self.function.when(~same):
            for old, new in zip(last, wanted):
                old.set(new)
            self.write(stage.body, place.within(place.evaluator.inner()))

    def _reduce(self, reduce: Reduce, place: _Place) -> None:
        if reduce.totals is Totals.UNROLLED:
            return  # the evaluator unrolls it where its result is first wanted
        totals = _TOTALS[reduce.totals](reduce, place.evaluator, place.spans[X].length)
        self.write(reduce.body, place._replace(totals=totals))
        totals.finish(place.totals)
        for each in reduce.walk():
            if isinstance(each, Reduce | Accumulate):
                place.evaluator.filled.update(each.keeps)

    def _sort(self, sort: Sort, place: _Place) -> None:
        keep, room = (self.arguments[each.index] for each in (sort.keep, sort.room))
        selection = Selection(keep, room, merges=self.instructions[sort.value].op is Opcode.MERGE)
        self.write(sort.body, place._replace(totals=selection))
        place.evaluator.tiles[sort.value] = selection.finish()
        place.evaluator.filled.add(sort.value)
        self.write(sort.then, place.within(place.evaluator, **{X: Span(keep, keep)}))

    def _partial_sums(self, sums: PartialSums, place: _Place) -> None:
        start = self.begin.binary("udiv", self._number(sums.rows)) * self._number(sums.pitch)
        views = place.evaluator.views = list(place.evaluator.views)
        for store in sums.stores:
            view = views[store.access]
            views[store.access] = view._replace(address=view.address.offset(start, view.element))
        self.write(sums.body, place)
