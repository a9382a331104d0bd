"""Reductions as data. A back end spells a row with the spellings that it has for elementwise work.

A reduction's state has a field for each of its operands, and each point of the row is a state of
its own. States are combined in any order and grouping that does not depend on the threads, so
`combine` must be associative and commutative, apart from rounding. A scan keeps the order of its
row, so its `combine` need not commute.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from aclnn.dtypes import DType, Number
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import Opcode

# What a back end holds a value in, such as a register or an expression.
Held = TypeVar("Held")
# It spells an elementwise instruction, given the dtype of its last operand, and the operands.
Spell = Callable[[Instruction, DType, Sequence[Held]], Held]

# Within a row's formulas, a value is the number of an instruction.
State = Sequence[int]


class Apply(Protocol):
    def __call__(self, op: Opcode, *operands: int) -> int: ...


class Row(NamedTuple):
    identity: tuple[Callable[[DType], Number], ...]  # of each field, given its dtype
    combine: Callable[[Apply, State, State], State]
    finish: Callable[[Apply, State], int] = lambda apply, state: state[-1]
    # Whether it adds, so that a long row of floats can be summed in blocks with compensation.
    adds: bool = False


def _lowest(dtype: DType) -> Number:
    return -math.inf if dtype.is_float else dtype.lowest


def _highest(dtype: DType) -> Number:
    return math.inf if dtype.is_float else dtype.highest


def _by(op: Opcode) -> Callable[[Apply, State, State], State]:
    return lambda apply, first, second: [apply(op, *first, *second)]


def _first_extreme(reaches: Opcode) -> Callable[[Apply, State, State], State]:
    """Of two (value, index) pairs, the one whose value `reaches` the other's, or is NaN."""

    def combine(apply: Apply, first: State, second: State) -> State:
        def rivals(value: int, other: int) -> int:
            return apply(Opcode.ADD, apply(reaches, value, other), apply(Opcode.NE, value, value))

        (x, x_index), (y, y_index) = first, second
        outright = apply(Opcode.NOT, rivals(x, y))
        by_index = apply(Opcode.MUL, rivals(y, x), apply(Opcode.LT, y_index, x_index))
        wins = apply(Opcode.ADD, outright, by_index)
        return apply(Opcode.SELECT, wins, y, x), apply(Opcode.SELECT, wins, y_index, x_index)

    return combine


def _composed(apply: Apply, first: State, second: State) -> State:
    """A state is the factor and the term of a linear function. The first is applied first."""
    scaled = apply(Opcode.MUL, first[1], second[0])
    return apply(Opcode.MUL, first[0], second[0]), apply(Opcode.ADD, scaled, second[1])


ROWS = {
    Opcode.REDUCE_SUM: Row((lambda dtype: 0,), _by(Opcode.ADD), adds=True),
    Opcode.REDUCE_PRODUCT: Row((lambda dtype: 1,), _by(Opcode.MUL)),
    Opcode.REDUCE_MAX: Row((_lowest,), _by(Opcode.LARGER)),
    Opcode.REDUCE_MIN: Row((_highest,), _by(Opcode.SMALLER)),
    Opcode.REDUCE_ARGMAX: Row((_lowest, _highest), _first_extreme(Opcode.GE)),
    Opcode.REDUCE_ARGMIN: Row((_highest, _highest), _first_extreme(Opcode.LE)),
    Opcode.SCAN_SUM: Row((lambda dtype: 0,), _by(Opcode.ADD)),
    Opcode.SCAN_PRODUCT: Row((lambda dtype: 1,), _by(Opcode.MUL)),
    Opcode.SCAN_RECURRENCE: Row((lambda dtype: 1, lambda dtype: 0), _composed),
}


class _Trace(Generic[Held]):
    """Spells a row's formula, and works out each value's dtype on the way."""

    def __init__(self, spell: Spell[Held], values: Sequence[Held], dtypes: Sequence[DType]) -> None:
        self.spell = spell
        self.values = list(values)
        self.dtypes = list(dtypes)

    def __call__(self, op: Opcode, *operands: int) -> int:
        dtypes = [self.dtypes[each] for each in operands]
        instruction = Instruction(op, op.result_dtype(dtypes))
        held = [self.values[each] for each in operands]
        self.values.append(self.spell(instruction, dtypes[-1], held))
        self.dtypes.append(instruction.dtype)
        return len(self.values) - 1


class Reduction(NamedTuple):
    """A row of the table, for a state of these dtypes."""

    op: Opcode
    dtypes: tuple[DType, ...]

    @staticmethod
    def of(instructions: Sequence[Instruction], number: int) -> Reduction:
        op, _, operands, _ = instructions[number]
        return Reduction(op, tuple(instructions[each].dtype for each in operands))

    @property
    def identity(self) -> tuple[int, ...]:
        """The bits of each field."""
        fields = zip(ROWS[self.op].identity, self.dtypes, strict=True)
        return tuple(dtype.to_bits(identity(dtype)) for identity, dtype in fields)

    @property
    def is_float_sum(self) -> bool:
        """Whether its rounding error grows with the row, unless it is compensated."""
        return ROWS[self.op].adds and self.dtypes[0].is_float

    def combine(
        self, spell: Spell[Held], first: Sequence[Held], second: Sequence[Held]
    ) -> list[Held]:
        trace, size = _Trace(spell, [*first, *second], self.dtypes * 2), len(self.dtypes)
        state = ROWS[self.op].combine(trace, range(size), range(size, 2 * size))
        return [trace.values[each] for each in state]

    def finish(self, spell: Spell[Held], state: Sequence[Held]) -> Held:
        trace = _Trace(spell, state, self.dtypes)
        return trace.values[ROWS[self.op].finish(trace, range(len(state)))]


def contracted_factors(instructions: Sequence[Instruction], reduction: int) -> tuple[int, ...]:
    """The two factors of a float sum of products, each term of which takes one fma. Else none."""
    op, dtype, operands, _ = instructions[reduction]
    term = instructions[operands[0]]
    contracts = op is Opcode.REDUCE_SUM and dtype.is_float and term.op is Opcode.PRODUCT
    return term.operands if contracts else ()


def terms_of(instructions: Sequence[Instruction], reductions: Sequence[int]) -> list[int]:
    """All that those reductions take from each point of the row."""
    return [term for number in reductions for term in instructions[number].operands]
