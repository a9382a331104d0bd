"""A costly function of one bfloat16 value has only 65,536 results, so a kernel can look them up.

The table is filled by the instructions that it replaces, and so no bit of a result changes.
"""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import BFLOAT16, FLOAT32
from aclnn.kernels.cpu.schedule import Formula
from aclnn.kernels.ir.loops import Body, Instruction, inputs_of, needed
from aclnn.opcodes import Opcode

_CONSTANT, _SEVERAL = -1, -2
_WORTHWHILE = 22  # the cost that one lookup has to save


def tabulated(body: Body) -> tuple[Body, tuple[Formula, ...]]:
    """The body with `tabulated` instructions, whose payloads number the formulas."""
    instructions = list(body.instructions)
    if not any(each.op.is_transcendental for each in instructions):
        return body, ()
    formulas: dict[Formula, int] = {}
    for argument, results in _results_by_argument(body).items():
        saved = needed(body.instructions, results, [argument])
        if sum(_saving(body.instructions[each].op) for each in saved) < _WORTHWHILE * len(results):
            continue
        for result in results:
            dtype = instructions[result].dtype
            source = argument if dtype is FLOAT32 else instructions[argument].operands[0]
            numbers = [source, *needed(body.instructions, [result], [source])]
            steps = {
                **dict(enumerate(body.instructions)),
                source: Instruction(Opcode.ARGUMENT, dtype),
            }
            formula = _renumbered([steps[each] for each in numbers], numbers)
            payload = formulas.setdefault(formula, len(formulas))
            instructions[result] = Instruction(Opcode.TABULATED, dtype, (source,), payload)
    if not formulas:
        return body, ()
    live = needed(instructions, inputs_of(body.stores))
    places = {number: place for place, number in enumerate(live)}
    stores = tuple(store.renumbered(places) for store in body.stores)
    kept = _renumbered([instructions[each] for each in live], live)
    return Body(kept, stores, body.tables), tuple(formulas)


def _saving(op: Opcode) -> int:
    """`exp` is the one transcendental that is quicker alone than its table."""
    return _WORTHWHILE if op.is_transcendental and op is not Opcode.EXP else op.cost


def _renumbered(instructions: Sequence[Instruction], numbers: Sequence[int]) -> Formula:
    new = {old: position for position, old in enumerate(numbers)}
    return tuple(
        each._replace(operands=tuple(new[operand] for operand in each.operands))
        for each in instructions
    )


def _results_by_argument(body: Body) -> dict[int, list[int]]:
    """For each float32 that holds a bfloat16, the last costly values that follow from it alone."""
    instructions = body.instructions
    arguments: list[int] = []  # what each instruction is a function of
    costly: set[int] = set()
    for number, (op, dtype, operands, _) in enumerate(instructions):
        found = {arguments[each] for each in operands} - {_CONSTANT}
        argument = _SEVERAL if not op.is_pure or len(found) > 1 else min(found, default=_CONSTANT)
        widens = op is Opcode.CONVERT and instructions[operands[0]].dtype is BFLOAT16
        if argument == _SEVERAL and (widens or op is Opcode.ROUND_BFLOAT16):
            argument = number
        elif argument >= 0:
            # A table's result has its argument's width, so that lanes keep their order.
            narrows = dtype is BFLOAT16 and instructions[argument].op is Opcode.CONVERT
            if op.is_transcendental or not costly.isdisjoint(operands):
                if dtype is FLOAT32 or narrows:
                    costly.add(number)
                else:
                    argument = _SEVERAL
        arguments.append(argument)
    leaving = set(inputs_of(body.stores))
    for argument, instruction in zip(arguments, instructions):
        leaving.update(each for each in instruction.operands if arguments[each] != argument)
    results: dict[int, list[int]] = {}
    for number in sorted(leaving & costly):
        results.setdefault(arguments[number], []).append(number)
    return results
