"""How many times a body must walk its row, and what each walk computes."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from aclnn.kernels.ir.loops import Body, needed
from aclnn.kernels.ir.reductions import terms_of
from aclnn.opcodes import Opcode

# Recomputing costs no memory traffic, so a value is kept only if it took more than this.
KEEP_ABOVE_COST = 6


def passes_before(body: Body) -> list[int]:
    """For each instruction, how many passes must finish before its value is known."""
    counts: list[int] = []
    for op, _, operands, _ in body.instructions:
        counts.append(max((counts[each] for each in operands), default=0) + op.is_reduction)
    return counts


def reduction_passes(body: Body) -> list[list[int]]:
    """The reductions, grouped so that each group needs only the results of earlier ones."""
    counts = passes_before(body)
    passes: list[list[int]] = [[] for _ in range(max(counts, default=0))]
    for number, instruction in enumerate(body.instructions):
        if instruction.op.is_reduction:
            passes[counts[number] - 1].append(number)
    return passes


def varying(body: Body, moving: Collection[int], *, reductions: bool = False) -> set[int]:
    """The instructions that change along an axis, given the accesses `moving` along it.

    The results of reductions change along an axis that counts rows, and along no other.
    """
    found: set[int] = set()
    for number, (op, _, operands, payload) in enumerate(body.instructions):
        if op.is_reduction:
            changes = reductions
        elif op.is_rowwise:
            changes = True
        else:
            moves = op.has_access and payload in moving
            changes = moves or not found.isdisjoint(operands)
        if changes:
            found.add(number)
    return found


def worth_keeping(
    body: Body,
    in_row: Collection[int],
    final: Sequence[int],
    slow_loads: Collection[int],
    above: int = KEEP_ABOVE_COST,
) -> list[int]:
    """The values of a row that one pass should save for a later one, rather than recompute.

    `in_row` are the instructions that change within a row, and `final` what the last pass stores.
    """
    instructions = body.instructions
    walks = [terms_of(instructions, group) for group in reduction_passes(body)]
    at_hand = {number for number in range(len(instructions)) if number not in in_row}
    computed: set[int] = set()
    kept: list[int] = []

    def price(number: int) -> int:
        op, _, _, payload = instructions[number]
        return KEEP_ABOVE_COST + 1 if op is Opcode.LOAD and payload in slow_loads else op.cost

    for roots in [*walks, final]:
        fresh = needed(instructions, roots, at_hand | computed)
        wanted = {*roots, *(each for number in fresh for each in instructions[number].operands)}
        for number in sorted(wanted & computed - at_hand):
            if sum(map(price, needed(instructions, [number], at_hand))) > above:
                kept.append(number)
                at_hand.add(number)
        computed.update(fresh)
    return kept
