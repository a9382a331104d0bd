"""Transposed loads. Square blocks are turned in registers, so no element is gathered alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aclnn.kernels.cpu.evaluator import stored_element
from aclnn.kernels.cpu.ir import BITS, Register
from aclnn.kernels.cpu.prefetching import prefetch_line
from aclnn.kernels.cpu.structure import CACHE_LINE, MAX_PANEL_ROW, TRANSPOSED_BLOCK, Style
from aclnn.kernels.cpu.sweep import Sweeper
from aclnn.kernels.cpu.units import Unit, advance
from aclnn.opcodes import Opcode

PREFETCH_LINES = 2


def write_panels(
    sweeper: Sweeper,
    first: Unit,
    run: Register,
    rows_left: Register,
    write_rows: Callable[[Unit, Register], None],
) -> None:
    """`run` rows, starting at `first`, of the `rows_left` that their axis still has.

    Each transposed load is first copied, a vector's worth of rows at a time, to a dense panel.
    """
    function, lanes, structure = sweeper.function, sweeper.lanes, sweeper.structure
    # Long rows are padded, or they would all fall into the same sets of the cache.
    pitch = TRANSPOSED_BLOCK if structure.style is Style.MAP else MAX_PANEL_ROW + CACHE_LINE
    elements = {
        access: stored_element(dtype)
        for op, dtype, _, access in structure.body.instructions
        if op is Opcode.LOAD and access in structure.panels
    }
    panels = {
        access: function.allocate(f"[{lanes * pitch} x {element}]")
        for access, element in elements.items()
    }
    with function.count(0, run, lanes) as top:
        # Near the end of the axis, the panel starts earlier rather than read past it.
        start = top.intrinsic("smin", rows_left - lanes)
        corners = advance(first.pointers, first.next_strides, start)
        for access, panel in panels.items():
            _fill(
                sweeper,
                panel,
                pitch,
                elements[access],
                corners[access],
                sweeper.steps[access],
                first.length,
            )
        pointers, strides = advance(first.pointers, first.next_strides, top), [*first.next_strides]
        for access, panel in panels.items():
            pointers[access] = panel.offset((top - start) * pitch, elements[access])
            strides[access] = top.like(pitch * BITS[elements[access]] // 8)
        rows = first._replace(pointers=pointers, next_strides=strides)
        write_rows(rows, (run - top).intrinsic("smin", lanes))


def _fill(
    sweeper: Sweeper,
    panel: Register,
    pitch: int,
    element: str,
    corner: Register,
    step: Register,
    length: Register,
) -> None:
    function, lanes = sweeper.function, sweeper.lanes
    with function.count(0, length, lanes) as left:
        # Columns past the end repeat the last one.
        columns = [
            corner.offset((left + lane).intrinsic("smin", length - 1) * step)
            for lane in range(lanes)
        ]
        for column in columns:
            prefetch_line(column.offset(PREFETCH_LINES * CACHE_LINE), level=2)
        for row, vector in enumerate(_transposed([each.load(element, lanes) for each in columns])):
            panel.offset(left + row * pitch, element).store(vector)


def _transposed(vectors: Sequence[Register]) -> Sequence[Register]:
    """Interleaving the first half with the second, log2(lanes) times over, transposes."""
    lanes = len(vectors)
    order = [lane + side * lanes for lane in range(lanes) for side in (0, 1)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :])
        vectors = [a.shuffle(half, b) for a, b in pairs for half in (order[:lanes], order[lanes:])]
    return vectors
