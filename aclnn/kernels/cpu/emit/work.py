"""The statements that do a vector's worth of work, and contain no other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from aclnn.kernels.cpu.emit.evaluator import Evaluator
from aclnn.kernels.cpu.emit.totals import Sink
from aclnn.kernels.cpu.llvm import Register
from aclnn.kernels.cpu.machine import CACHE_LINE
from aclnn.kernels.cpu.schedule import Accumulate, Clear, Prefetch, Write, X, Y
from aclnn.kernels.ir.loops import inputs_of
from aclnn.kernels.ir.reductions import contracted_factors


def accumulate(statement: Accumulate, evaluator: Evaluator, totals: Sink) -> None:
    instructions, keeps, points = evaluator.instructions, statement.keeps, []
    for number in statement.values:
        factors = contracted_factors(instructions, number) if statement.contracts else ()
        points.append(factors or instructions[number].operands)
    values = evaluator.evaluate([*(term for point in points for term in point), *keeps])
    evaluator.keep({number: values[number] for number in keeps})
    totals.add([[values[term] for term in point] for point in points], evaluator)


def write(statement: Write, evaluator: Evaluator, streams: Mapping[int, Register]) -> None:
    cursor, stores, views = evaluator.cursor, statement.stores, evaluator.views
    rows = range(evaluator.unrolling.rows if evaluator.unrolling else 1)
    # Loads first: one that follows a store to the same place in another page must wait.
    computed = [evaluator.evaluate(inputs_of(stores), row) for row in rows]
    sums = {
        store: computed[0][store.value] + views[store.access].load(cursor)
        for store in stores
        if store.is_partial_sum
    }
    count = len(stores) // statement.phases
    for row, values in enumerate(computed):
        for index, store in enumerate(stores[:count]):
            view = views[store.access].moved(Y, row)
            if statement.phases > 1:
                view.store_interleaved([values[n.value] for n in stores[index::count]], cursor)
            elif store.kind.opcode:
                value, *place = (evaluator.operand(n, values[n]) for n in store.inputs)
                view.update(cursor, store.kind.opcode, value.vector, *place)
            elif store.operands:
                view.store_guarded(cursor, *(evaluator.operand(n, values[n]) for n in store.inputs))
            else:
                view.store(sums.get(store, values[store.value]), cursor, streams.get(store.access))


def clear(statement: Clear, evaluator: Evaluator) -> None:
    cursor = evaluator.cursor
    for view in (evaluator.views[store.access] for store in statement.stores):
        view.store(evaluator.function.constant(0, view.element, cursor.lanes), cursor)


def prefetch(statement: Prefetch, evaluator: Evaluator, arguments: Sequence[Register]) -> None:
    """A strip asks from each row's last tap, which is the first to touch new memory."""
    cursor, strip = evaluator.cursor, evaluator.unrolling
    if cursor.mask and not strip:
        return
    for point in [strip.taps(row)[-1] for row in range(strip.rows)] if strip else [()]:
        for access, distance in statement.distances:
            view = evaluator.view_at(evaluator.views[access], point).moved(X, cursor.position)
            for line in range(0, cursor.lanes * view.dtype.itemsize, CACHE_LINE):
                view.address.offset(arguments[distance.index] + line).prefetch(statement.level)
