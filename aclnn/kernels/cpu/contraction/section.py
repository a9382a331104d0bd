"""From a contraction to its schedule and that one's run-time parameters."""

from __future__ import annotations

import array

from aclnn.kernels.contraction import Contraction
from aclnn.kernels.cpu.contraction.blocking import choose_blocks, lay_out_scratch, left_tile
from aclnn.kernels.cpu.contraction.heuristics import CLOSE_BYTES, ProductChoice, choose
from aclnn.kernels.cpu.contraction.microkernel import Prefetch
from aclnn.kernels.cpu.contraction.parts import Part, factor
from aclnn.kernels.cpu.contraction.schedule import (
    Blocks,
    ContractionSchedule,
    ContractionSection,
    ProductSchedule,
    ProductWords,
    Reading,
)
from aclnn.kernels.cpu.contraction.weights import RUN
from aclnn.kernels.cpu.heuristics.section import MIN_PARALLEL_WORK
from aclnn.kernels.cpu.machine import Machine

# Work is counted as for other kernels, in the bytes that would take as long to move.
_WORK_PER_CYCLE = 10
# Rows that lie a multiple of this many bytes apart share the sets of the first cache. Prefetching
# the next ones would evict the lines in use, unless it lags by some of those sets.
_CROWDED_PITCH, _PREFETCH_LAG = 2048, 512


def schedule_contraction(
    contraction: Contraction, machine: Machine, threads: int
) -> ContractionSection:
    choice = choose(contraction, machine)
    work = int(_WORK_PER_CYCLE * choice.cycles) + contraction.nest.bytes_moved
    blocks = choose_blocks(choice, machine, threads if work >= MIN_PARALLEL_WORK else 1)
    words = [*blocks, *lay_out_scratch(choice, blocks, machine)]
    pointers: list[int] = []
    scalars: list[tuple[int, int]] = []

    def add(part: Part) -> None:
        pointers.extend(len(words) + each for each in part.pointers)
        words.extend(part.words())
        first = len(words) - len(part.scalars)
        scalars.extend(enumerate((each.identity for each in part.scalars), first))

    products, routines = [], []
    for product in choice.products:
        routines.append((len(words), product.microkernel))
        words += _product_words(product, blocks, machine)
        parts = _parts(product)
        for part in filter(None, parts):
            add(part)
        left, right, weights, kernel, variants = product
        reading = right.reading
        if weights and variants:
            # The kernel is that for the most rows, which can also skip the widening.
            kernel = variants[-1]
            reading = Reading.IN_PLACE if kernel.format == weights.format else Reading.WIDENED
        upcoming, shift, scale = (each and each.formula(machine.lanes) for each in parts[2:])
        products.append(
            ProductSchedule(
                left=left.part.formula(machine.lanes),
                right=right.part.formula(machine.lanes),
                upcoming=upcoming,
                shift=shift,
                scale=scale,
                left_reading=left.reading,
                right_reading=reading,
                format=weights.format if weights else kernel.format,
                microkernel=kernel,
            )
        )
    add(choice.epilogue)
    epilogue, order, selector = choice.epilogue.formula(machine.lanes), choice.order, None
    if order.selector is not None:
        dtype = order.nest.body.instructions[order.selector].dtype
        add(groups := factor(order.nest, order.selector, dtype, (order.rows, (), ())))
        selector = groups.formula(machine.lanes)
    down, across = -(-blocks.height // blocks.block_height), -(-blocks.width // blocks.block_width)
    return ContractionSection(
        ContractionSchedule(tuple(products), epilogue, choice.transposes_sums, selector),
        blocks,
        array.array("Q", [word % (1 << 64) for word in words]).tobytes(),
        choice.order.size(choice.order.batch) * down * across,
        work,
        tuple(pointers),
        tuple(scalars),
        tuple(routines),
        tuple(each.right.reading for each in choice.products),
        tuple(variant for each in choice.products for variant in each.variants),
    )


def _parts(product: ProductChoice) -> list[Part | None]:
    """In the order of `ProductSchedule`'s formulas."""
    left, right, weights, kernel, variants = product
    upcoming = weights.load if weights and (variants or kernel.prefetch is Prefetch.BLOCK) else None
    by_runs = (weights.shift, weights.scale) if weights and product.reads_weights else (None, None)
    return [left.part, right.part, upcoming, *by_runs]


def _product_words(
    product: ProductChoice, blocks: Blocks[int], machine: Machine
) -> ProductWords[int]:
    weights, together = product.weights, product.microkernel.together(machine)
    run = weights.run if weights and product.reads_weights else RUN
    step = weights.step if weights else 0
    # Close rows are prefetched by the byte, and others by the row.
    units, unit = together, step
    if weights and 0 < step <= CLOSE_BYTES:
        units, unit = -(-step * together // weights.format.depth_per_row), 1
    if weights and product.microkernel.prefetch is Prefetch.PANELS:
        unit = step * blocks.depth // weights.format.depth_per_row
    if product.microkernel.prefetch is Prefetch.ROWS:
        left = product.left.part
        pitch = left.own_strides(left.outer)[-1] * product.microkernel.left(machine).itemsize
        unit = _PREFETCH_LAG * (pitch % _CROWDED_PITCH == 0)
    _, left_pitch = left_tile(product, blocks, machine)
    stages = product.right.reading is not Reading.IN_PLACE
    return ProductWords(0, run, step, units, unit, left_pitch, int(stages))
