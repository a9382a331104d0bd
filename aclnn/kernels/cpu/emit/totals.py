"""The state of a `Reduce` while its loops run: a class for each place that can hold it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from aclnn.dtypes import FLOAT32
from aclnn.kernels.cpu.emit.evaluator import Evaluator
from aclnn.kernels.cpu.emit.loops import vectors
from aclnn.kernels.cpu.emit.views import Cursor, View
from aclnn.kernels.cpu.llvm import Register
from aclnn.kernels.cpu.math.reductions import Accumulator, State, StateVariable
from aclnn.kernels.cpu.schedule import Loop, LoopKind, Reduce, X, Y


class Sink(Protocol):
    """What an `Accumulate` hands its points to."""

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None: ...


class RunningTotals:
    """It starts when it is made, takes in states, and gives the evaluator its results."""

    def __init__(self, reduce: Reduce, evaluator: Evaluator, length: Register) -> None:
        self.reduce = reduce
        self.evaluator = evaluator
        self.length = length  # of the block of x
        self.lanes = evaluator.function.machine.lanes
        self.accumulators = [
            Accumulator(evaluator.function, evaluator.instructions, each) for each in reduce.values
        ]
        # The vector loop within it. There is none if it is itself within one.
        loops = (each for each in reduce.walk() if isinstance(each, Loop))
        self.vector_loop = next((each for each in loops if each.kind is LoopKind.VECTOR), None)

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        """One for each reduction, from that place in its loops."""
        raise NotImplementedError

    def finish(self, outer: Sink | None) -> None:
        raise NotImplementedError

    def _give(self, evaluator: Evaluator, results: Iterable[Register]) -> None:
        for number, result in zip(self.reduce.values, results):
            evaluator.define(number, result)
        evaluator.keep(evaluator.evaluate(self.reduce.keeps))


class InRegisters(RunningTotals):
    """Around a vector loop, it has one state for whole vectors and one for single registers."""

    def __init__(self, reduce: Reduce, evaluator: Evaluator, length: Register) -> None:
        super().__init__(reduce, evaluator, length)
        widths = [evaluator.cursor.lanes]
        if self.vector_loop:
            assert isinstance(self.vector_loop.block, int)
            widths = [self.vector_loop.block, self.lanes]
        self._states = [
            {lanes: StateVariable(each.identity(lanes)) for lanes in dict.fromkeys(widths)}
            for each in self.accumulators
        ]

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        cursor = evaluator.cursor
        # Where lanes are separate rows, the masked ones do no harm.
        mask = cursor.mask if self.vector_loop else None
        for accumulator, own, point in zip(self.accumulators, self._states, states):
            own[cursor.lanes].set(accumulator.take(own[cursor.lanes].get(), point), mask)

    def finish(self, outer: Sink | None) -> None:
        blocks = []
        for accumulator, own in zip(self.accumulators, self._states):
            block, *rest = (each.get() for each in own.values())
            blocks.append(
                accumulator.combine(accumulator.fold(block, self.lanes), *rest) if rest else block
            )
        if outer:
            outer.add(blocks, self.evaluator)
        else:
            self._give(self.evaluator, map(Accumulator.result, self.accumulators, blocks))


class RowTotals(RunningTotals):
    def __init__(self, reduce: Reduce, evaluator: Evaluator, length: Register) -> None:
        super().__init__(reduce, evaluator, length)
        self._totals = [StateVariable(each.empty_total(self.lanes)) for each in self.accumulators]

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        for accumulator, total, block in zip(self.accumulators, self._totals, states):
            total.set(accumulator.add_block(total.get(), block))

    def finish(self, outer: Sink | None) -> None:
        pairs = zip(self.accumulators, self._totals)
        self._give(self.evaluator, (each.finish(total.get(), 1) for each, total in pairs))


class ColumnTotals(RunningTotals):
    def __init__(self, reduce: Reduce, evaluator: Evaluator, length: Register) -> None:
        super().__init__(reduce, evaluator, length)
        self._tiles = [
            [
                View.tile(evaluator.function, dtype, reduce.capacity, {X: 1})
                for dtype in each.total_dtypes
            ]
            for each in self.accumulators
        ]
        for cursor in self._cursors():
            for accumulator, tiles in zip(self.accumulators, self._tiles):
                _store(tiles, accumulator.empty_total(cursor.lanes), cursor)

    def _cursors(self) -> Iterator[Cursor]:
        assert self.vector_loop is not None
        return vectors(self.vector_loop, self.length)

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        cursor = evaluator.cursor
        for accumulator, tiles, block in zip(self.accumulators, self._tiles, states):
            _store(tiles, accumulator.add_block(_load(tiles, cursor), block), cursor)

    def finish(self, outer: Sink | None) -> None:
        for cursor in self._cursors():
            pairs = zip(self.accumulators, self._tiles)
            results = [each.finish(_load(tiles, cursor), cursor.lanes) for each, tiles in pairs]
            self._give(self.evaluator.at(cursor), results)


class ColumnPrefixes(ColumnTotals):
    """A scan down columns. A column's total so far is its result."""

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        (accumulator,), (tiles,), cursor = self.accumulators, self._tiles, evaluator.cursor
        prefixes = accumulator.combine(_load(tiles, cursor), states[0])
        _store(tiles, prefixes, cursor)
        evaluator.define(self.reduce.values[0], accumulator.result(prefixes))

    def finish(self, outer: Sink | None) -> None:
        pass


class RowPrefixes(RunningTotals):
    """A scan along a row. Each vector is scanned by itself, so that little waits for the last."""

    def __init__(self, reduce: Reduce, evaluator: Evaluator, length: Register) -> None:
        super().__init__(reduce, evaluator, length)
        self._earlier = StateVariable(self.accumulators[0].identity(self.lanes))

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        (accumulator,), earlier = self.accumulators, self._earlier.get()
        own = accumulator.prefixes(states[0])
        total = [field.shuffle([self.lanes - 1] * self.lanes) for field in own]
        self._earlier.set(accumulator.combine(earlier, total))
        evaluator.define(
            self.reduce.values[0], accumulator.result(accumulator.combine(earlier, own))
        )

    def finish(self, outer: Sink | None) -> None:
        pass


def _load(tiles: Sequence[View], cursor: Cursor) -> State:
    return [tile.load(cursor) for tile in tiles]


def _store(tiles: Sequence[View], state: State, cursor: Cursor) -> None:
    for tile, field in zip(tiles, state):
        tile.store(field, cursor)


class BatchTotals(RunningTotals):
    """Each row leaves a register of float32, and they fold into one with a lane for each row.

    What follows from the results is then computed for all of those rows at once.
    """

    def __init__(self, reduce: Reduce, evaluator: Evaluator, length: Register) -> None:
        super().__init__(reduce, evaluator, length)
        function, lanes = evaluator.function, self.lanes
        # A batch may have fewer rows than lanes, and the others must not take a slow branch.
        ones, strides = function.constant(1, "float", lanes * lanes), {Y: 4 * lanes}
        self._names = [f"unfolded{number}" for number in reduce.values]
        for name in self._names:
            evaluator.tiles[name] = View(function.allocate(ones.type, ones), FLOAT32, strides)

    def add(self, states: Sequence[State], evaluator: Evaluator) -> None:
        for name, (block,) in zip(self._names, states):
            evaluator.tiles[name].address.store(block)

    def finish(self, outer: Sink | None) -> None:
        results, lanes = [], self.lanes
        for accumulator, name in zip(self.accumulators, self._names):
            rows = (self.evaluator.tiles[name].moved(Y, row).address for row in range(lanes))
            results.append(accumulator.fold_each([each.load("float", lanes) for each in rows]))
        self._give(self.evaluator.at(Cursor(self.length.like(0), lanes, axis=Y)), results)
