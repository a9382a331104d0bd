"""A costly function of one bfloat16 value has only 65,536 results, so a kernel can look them up.

The table is filled by the instructions that it replaces, and so no bit of a result changes.
"""

from __future__ import annotations

from collections.abc import Sequence

from aclnn.dtypes import BFLOAT16, FLOAT32
from aclnn.kernels.ir.loops import REDUCTIONS, TRANSCENDENTAL, Body, Instruction, cost, needed

# Its first instruction stands for the argument, and its last gives the result.
Formula = tuple[Instruction, ...]

_CONSTANT, _SEVERAL = -1, -2
_WORTHWHILE = 22  # the cost that one lookup has to save
_IMPURE = REDUCTIONS | {"load", "index", "scalar", "fails"}


def tabulated(body: Body) -> tuple[Body, tuple[Formula, ...]]:
    """The body with `tabulated` instructions, whose payloads number the formulas."""
    instructions = list(body.instructions)
    if not any(each.op in TRANSCENDENTAL for each in instructions):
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
            steps = {**dict(enumerate(body.instructions)), source: Instruction("argument", dtype)}
            formula = _renumbered([steps[each] for each in numbers], numbers)
            payload = formulas.setdefault(formula, len(formulas))
            instructions[result] = Instruction("tabulated", dtype, (source,), payload)
    if not formulas:
        return body, ()
    live = needed(instructions, (store.value for store in body.stores))
    stores = tuple(store._replace(value=live.index(store.value)) for store in body.stores)
    return Body(_renumbered([instructions[each] for each in live], live), stores), tuple(formulas)


def _saving(op: str) -> int:
    """`exp` is the one transcendental that is quicker alone than its table."""
    return _WORTHWHILE if op in TRANSCENDENTAL - {"exp"} else cost(op)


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
        argument = _SEVERAL if op in _IMPURE or len(found) > 1 else min(found, default=_CONSTANT)
        widens = op == "convert" and instructions[operands[0]].dtype is BFLOAT16
        if argument == _SEVERAL and (widens or op == "round_bfloat16"):
            argument = number
        elif argument >= 0:
            # A table's result has its argument's width, so that lanes keep their order.
            narrows = dtype is BFLOAT16 and instructions[argument].op == "convert"
            if op in TRANSCENDENTAL or not costly.isdisjoint(operands):
                if dtype is FLOAT32 or narrows:
                    costly.add(number)
                else:
                    argument = _SEVERAL
        arguments.append(argument)
    leaving = {store.value for store in body.stores}
    for argument, instruction in zip(arguments, instructions):
        leaving.update(each for each in instruction.operands if arguments[each] != argument)
    results: dict[int, list[int]] = {}
    for number in sorted(leaving & costly):
        results.setdefault(arguments[number], []).append(number)
    return results
