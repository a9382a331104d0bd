"""Spelling each reduction on vectors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from aclnn.dtypes import FLOAT64
from aclnn.kernels.cpu.llvm import Function, Register, Variable
from aclnn.kernels.cpu.math.approximation import fma
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.cpu.math.instructions import constant, spell
from aclnn.kernels.ir.loops import Instruction
from aclnn.kernels.ir.reductions import Reduction

# A register for each field of a reduction's state.
State = Sequence[Register]


class StateVariable:
    """A state that a loop carries."""

    def __init__(self, initial: State) -> None:
        self._fields = list(map(Variable, initial))

    def get(self) -> State:
        return [field.get() for field in self._fields]

    def set(self, state: State, mask: Register | None = None) -> None:
        """In the lanes of `mask`, if there is one."""
        for field, value in zip(self._fields, state, strict=True):
            field.set(mask.choose(value, field.get()) if mask else value)


class Accumulator:
    """A reduction in two levels, so that its error does not grow with its length.

    A short block is folded in the reduction's own dtypes. Blocks of a float sum are then added in
    float64, with a second register for the rounding errors if the terms are float64 themselves.
    """

    def __init__(
        self, function: Function, instructions: Sequence[Instruction], number: int
    ) -> None:
        self._function = function
        self._reduction = reduction = Reduction.of(instructions, number)
        self.terms = instructions[number].operands  # the instructions that make a point's state
        self.total_dtypes = reduction.dtypes
        if reduction.is_float_sum:
            self.total_dtypes = (FLOAT64,) * (2 if reduction.dtypes[0] is FLOAT64 else 1)

    def identity(self, lanes: int) -> State:
        fields = zip(self._reduction.dtypes, self._reduction.identity)
        return [constant(self._function, dtype, bits, lanes) for dtype, bits in fields]

    def combine(self, first: State, second: State) -> State:
        return self._reduction.combine(spell, first, second)

    def take(self, state: State, point: Sequence[Register]) -> State:
        """`point` has the values of `terms`, or the two factors of a sum's term."""
        if len(point) > len(state):
            return [fma(point[0], point[1], state[0])]
        return self.combine(state, point)

    def fold(self, state: State, lanes: int) -> State:
        """Halve its vectors until they have `lanes` lanes."""
        while state[0].lanes > lanes:
            state = self.combine(*zip(*(field.pieces(field.lanes // 2) for field in state)))
        return state

    def prefixes(self, state: State) -> State:
        """Each lane with all before it. In ever longer runs, the upper half takes in the lower."""
        lanes = range(state[0].lanes)
        for half in (1 << level for level in range(len(lanes).bit_length() - 1)):
            lower = [field.shuffle([n & -2 * half | half - 1 for n in lanes]) for field in state]
            upper = [n + len(lanes) * bool(n & half) for n in lanes]
            state = [old.shuffle(upper, new) for old, new in zip(state, self.combine(lower, state))]
        return state

    def result(self, state: State) -> Register:
        """Of a state that has taken in a whole row."""
        return self._reduction.finish(spell, state)

    def empty_total(self, lanes: int) -> State:
        if not self._reduction.is_float_sum:
            return self.identity(lanes)
        return [self._function.constant(0, "double", lanes)] * len(self.total_dtypes)

    def add_block(self, total: State, block: State) -> State:
        if not self._reduction.is_float_sum:
            return self.combine(total, block)
        term = block[0].cast("fpext", "double")
        result = total[0] + term
        if len(total) == 1:
            return [result]
        taken = result - total[0]
        return [result, total[1] + ((total[0] - (result - taken)) + (term - taken))]

    def finish(self, total: State, lanes: int) -> Register:
        if not self._reduction.is_float_sum:
            return self.result(self.fold(total, lanes))
        result = total[0]
        if len(total) == 2:
            # After an infinity, the rounding error is NaN and means nothing.
            result = total[1].compare("uno", 0).choose(result, result + total[1])
        (result,) = self.fold([result], lanes)
        return self.result([result.cast("fptrunc", element_of(self._reduction.dtypes[0]))])

    def fold_each(self, vectors: Sequence[Register]) -> Register:
        """Lane n is the result for vector n, folded in an order that is the same for every n."""
        lanes = len(vectors)
        while half := len(vectors) // 2:
            lower = [lane + lanes - half if lane & half else lane for lane in range(lanes)]
            upper = [lane + half for lane in lower]
            vectors = [
                self.combine([a.shuffle(lower, b)], [a.shuffle(upper, b)])[0]
                for a, b in zip(vectors[:half], vectors[half:])
            ]
        return self.result(vectors)


def float_maximum(terms: Sequence[Register]) -> Register:
    """One comparison finds a NaN in either of two terms, and all ones is a NaN."""
    result = functools.reduce(lambda best, term: (best < term).choose(term, best), terms)
    pairs = zip(terms[::2], [*terms[1::2], terms[-1]])
    masks = (
        first.compare("uno", second).cast("sext", result.bits().element) for first, second in pairs
    )
    return functools.reduce(Register.__or__, masks, result.bits()).cast("bitcast", result.element)
