"""Reading a kernel's parameters, which are 64-bit words."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from aclnn.kernels.cpu.llvm import SAME_WIDTH_INTEGER, Register
from aclnn.kernels.cpu.math.conversions import element_of
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import Opcode


class Parameters:
    """Each method reads the next words.

    `bases` has an address for each slot. That of `STATUS`, which is negative, lies before it.
    """

    def __init__(self, words: Register, bases: Register) -> None:
        self._words = words
        self._bases = bases
        self._next = itertools.count()

    def words(self, count: int) -> list[Register]:
        return [self._words.word(next(self._next)) for _ in range(count)]

    def address(self, instructions: Sequence[Instruction], access: int) -> Register:
        """From a slot and an offset. A coordinate is walked like any address."""
        slot, offset = self.words(2)
        if any(op is Opcode.INDEX and payload == access for op, _, _, payload in instructions):
            return offset.cast("inttoptr", "ptr")
        return self._bases.offset(slot, "ptr").load("ptr").offset(offset)

    def scalars(self, instructions: Sequence[Instruction]) -> dict[int, Register]:
        dtypes = {each.payload: each.dtype for each in instructions if each.op is Opcode.SCALAR}
        scalars = {}
        for number, word in zip(sorted(dtypes), self.words(len(dtypes))):
            element = element_of(dtypes[number])
            bits = word.cast("trunc", SAME_WIDTH_INTEGER.get(element, element))
            scalars[number] = bits.cast("bitcast", element)
        return scalars
