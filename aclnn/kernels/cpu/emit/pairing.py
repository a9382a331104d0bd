"""Where float32 lanes can stay out of order between bfloat16 loads and stores."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from aclnn.dtypes import BFLOAT16, FLOAT32
from aclnn.kernels.ir.loops import Instruction
from aclnn.opcodes import Opcode


def paired_conversions(
    instructions: Sequence[Instruction],
    wanted: Sequence[int],
    roots: Collection[int],
    uniform: Collection[int],
) -> set[int]:
    """The conversions among `wanted` that can take the paired forms of the module `bfloat16`.

    There are none if paired lanes would meet lanes in memory's order, or reach one of `roots`.
    Values in `uniform` are the same in every lane, and any other from outside is in order.
    """
    same, paired, conversions = set(uniform), set[int](), set[int]()
    for number in wanted:
        op, dtype, operands, _ = instructions[number]
        orders = {each in paired for each in operands if each not in same}
        change = (instructions[operands[0]].dtype, dtype) if op is Opcode.CONVERT else None
        if op is Opcode.LOAD or (not operands and op not in (Opcode.CONSTANT, Opcode.SCALAR)):
            fits = True not in orders
        elif not orders:
            same.add(number)
            fits = True
        elif change == (BFLOAT16, FLOAT32):
            paired.add(number)
            conversions.add(number)
            fits = orders == {False}
        elif change == (FLOAT32, BFLOAT16):
            conversions.add(number)
            fits = orders == {True}
        else:
            if True in orders:
                paired.add(number)
            fits = len(orders) == 1
        if not fits:
            return set()
    return conversions if paired.isdisjoint(roots) else set()
