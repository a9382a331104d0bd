"""Spelling each elementwise instruction, and the two reductions, on vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from aclnn.dtypes import BOOL, FLOAT64, DType
from aclnn.kernels.cpu import conversions, tables, transcendental
from aclnn.kernels.cpu.approximation import per_register
from aclnn.kernels.cpu.conversions import element_of
from aclnn.kernels.cpu.ir import Function, Register, Variable
from aclnn.kernels.cpu.power import power
from aclnn.kernels.ir.loops import Instruction, lookup_entries

_ANY_DTYPE: dict[str, Callable[..., Register]] = {
    "select": Register.choose,
    "neg": Register.__neg__,
    "add": Register.__add__,
    "sub": Register.__sub__,
    "mul": Register.__mul__,
    "product": Register.__mul__,
    "div": Register.__truediv__,
    "fma": transcendental.fma,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": transcendental.rsqrt,
    "exp": transcendental.exp,
    # An exp whose argument the sweep knows to be at most 0.
    "decay": lambda x: transcendental.exp(x, may_be_positive=False),
    "log": transcendental.log,
    "tanh": transcendental.tanh,
    "erf": transcendental.erf,
    "normal_cdf": transcendental.normal_cdf,
    "sin": transcendental.sin,
    "cos": transcendental.cos,
    "round_float16": conversions.round_float16,
    "round_bfloat16": conversions.round_bfloat16,
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def constant(function: Function, dtype: DType, bits: int, lanes: int) -> Register:
    value = bits if dtype.is_half else dtype.from_bits(bits)
    return function.constant(value, element_of(dtype), lanes)


def spell(instruction: Instruction, source: DType, operands: Sequence[Register]) -> Register:
    """An elementwise instruction whose last operand has the dtype `source`."""
    op, x = instruction.op, operands[0]
    if op == "convert":
        return conversions.convert(x, source, instruction.dtype)
    if op in _COMPARISONS:
        return _compare(op, source, x, operands[1])
    if op in ("max", "min"):
        return _extreme(op, source, x, operands[1])
    if op == "abs":
        return (
            x.intrinsic("fabs") if source.is_float else _compare("lt", source, x, 0).choose(-x, x)
        )
    if op == "pow":
        return power(*operands) if source.is_float else _integer_power(source, *operands)
    if op == "lookup":
        return tables.lookup(x, lookup_entries(instruction), instruction.dtype)
    if op == "shift_right":
        return x.binary("ashr" if source.is_signed else "lshr", operands[1])
    if op == "add" and source is BOOL:
        return x | operands[1]
    return _ANY_DTYPE[op](*operands)


def _compare(op: str, dtype: DType, x: Register, y: Register | int) -> Register:
    if dtype.is_float:
        return x.compare("une" if op == "ne" else f"o{op}", y)
    return x.compare(op if op in ("eq", "ne") else f"{'s' if dtype.is_signed else 'u'}{op}", y)


def _extreme(op: str, dtype: DType, x: Register, y: Register) -> Register:
    function = x.function
    if x.element == "float" and function.machine.has_avx512 and x.lanes >= 16:
        name, rounding = f"llvm.x86.avx512.{op}.ps.512", function.constant(4, "i32")
        result = per_register(lambda a, b: function.call("float", 16, name, [b, a, rounding]), x, y)
        return y.compare("uno", y).choose(y, result)  # which becomes that instruction's mask
    result = _compare("lt" if op == "max" else "gt", dtype, x, y).choose(y, x)
    if not dtype.is_float:
        return result
    # All ones is a NaN. With a second select, LLVM would no longer see the processor's maximum.
    ones = y.compare("uno", 0).cast("sext", result.bits().element)
    return (result.bits() | ones).cast("bitcast", result.element)


def _integer_power(dtype: DType, base: Register, exponent: Register) -> Register:
    """By squaring. A negative exponent counts only by its parity, for a base of 1 or -1."""
    negative = _compare("lt", dtype, exponent, 0)
    result, square = Variable(base.like(1)), Variable(base)
    remaining = Variable(negative.choose(exponent & 1, exponent))
    with base.function.repeat() as loop:
        bits = remaining.get()
        loop.proceed_if(bits.compare("ne", 0).any())
        result.set((bits & 1).equals(0).choose(result.get(), result.get() * square.get()))
        square.set(square.get() * square.get())
        remaining.set(bits.binary("lshr", 1))
    return (negative & ~(base.equals(1) | base.equals(-1))).choose(0, result.get())


class Accumulator:
    """A reduction in two levels, so that its error does not grow with its length.

    A short block is folded in the reduction's own dtype. Blocks of a float sum are then added in
    float64, with a second register for the rounding errors if the terms are float64 themselves.
    """

    def __init__(self, function: Function, instruction: Instruction) -> None:
        self._function = function
        self._dtype = instruction.dtype
        self._sums = instruction.op == "reduce_sum"
        self._widens = self._sums and self._dtype.is_float
        self.total_dtype = FLOAT64 if self._widens else self._dtype

    def identity(self, lanes: int) -> Register:
        lowest = -math.inf if self._dtype.is_float else self._dtype.lowest
        return self._function.constant(0 if self._sums else lowest, element_of(self._dtype), lanes)

    def combine(self, block: Register, term: Register) -> Register:
        if not self._sums:
            return _extreme("max", self._dtype, block, term)
        return block | term if self._dtype is BOOL else block + term

    def fold(self, vector: Register, lanes: int) -> Register:
        """Halve a vector until it has `lanes` lanes."""
        while vector.lanes > lanes:
            vector = self.combine(*vector.pieces(vector.lanes // 2))
        return vector

    def empty_total(self, lanes: int) -> list[Register]:
        if not self._widens:
            return [self.identity(lanes)]
        return [self._function.constant(0, "double", lanes)] * (2 if self._dtype is FLOAT64 else 1)

    def add_block(self, total: Sequence[Register], block: Register) -> list[Register]:
        if len(total) == 1:
            return [self.combine(total[0], block.cast("fpext", total[0].element))]
        result = total[0] + block
        taken = result - total[0]
        return [result, total[1] + ((total[0] - (result - taken)) + (block - taken))]

    def finish(self, total: Sequence[Register], lanes: int) -> Register:
        result = total[0]
        if len(total) == 2:
            # After an infinity, the rounding error is NaN and means nothing.
            result = total[1].compare("uno", 0).choose(result, result + total[1])
        return self.fold(result, lanes).cast("fptrunc", element_of(self._dtype))
