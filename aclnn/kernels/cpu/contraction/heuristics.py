"""Choosing which factor is broadcast, the order of the axes, and how each factor is read.

Each choice has an estimate of its cycles, and the lowest wins. None depends on the threads.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aclnn.dtypes import INT8
from aclnn.kernels.contraction import Axes, Contraction, Product, group_selector
from aclnn.kernels.cpu.contraction.formats import NIBBLES, Format, Int4
from aclnn.kernels.cpu.contraction.microkernel import (
    BUSY_REGISTERS,
    HEIGHT,
    Microkernel,
    Prefetch,
    register_lanes,
    widest_sliver,
)
from aclnn.kernels.cpu.contraction.parts import Part, epilogue, factor
from aclnn.kernels.cpu.contraction.schedule import Reading
from aclnn.kernels.cpu.contraction.weights import RUN, Arrangement, Weights, as_lines, as_weights
from aclnn.kernels.cpu.machine import Machine
from aclnn.kernels.ir.loops import Access, Nest, needed
from aclnn.kernels.unrolling import unroll_axis
from aclnn.layout import PANEL
from aclnn.opcodes import Opcode

# Up to so many rows, each can have its own vector of sums along the depth.
MAX_DOT_ROWS = 3
# Up to so many, a weight is read once or twice, and a copy of it would not pay.
FEW_ROWS = 2 * HEIGHT
# Up to so many, dequantising a weight again for each tile costs less than a copy.
DEQUANTIZING_ROWS = 8 * HEIGHT
# One number of rows from each class that these limits make. Each class does best with another
# microkernel, and only the last gains by widening a narrow weight into a tile first.
ROW_CLASSES = HEIGHT, DEQUANTIZING_ROWS, DEQUANTIZING_ROWS + 1
# Rows of a right factor that lie within this many bytes are as good as a packed weight's.
CLOSE_BYTES = 256
# Lines that lie a multiple of this many bytes apart crowd into a few sets of the cache.
_CROWDING_BYTES = 512
# In cycles for each element.
_TRANSPOSING_COST = 0.3
_WIDENING_COST = 0.15
_STRIDED_COST = 0.2  # of a left factor that needs a new cache line at each step
# A typical block, by which the cost of staging a factor is shared out.
_TYPICAL_HEIGHT, _TYPICAL_WIDTH = 384, 128


class Way(NamedTuple):
    """One way to read a factor."""

    cost: float  # in cycles for each element, each time that a block of it is read
    reading: Reading
    part: Part


class ProductChoice(NamedTuple):
    left: Way
    right: Way
    weights: Weights | None
    microkernel: Microkernel
    # Where one kernel serves other numbers of rows too, the routine for each class of them.
    variants: tuple[Microkernel, ...] = ()

    @property
    def reads_weights(self) -> bool:
        """Whether its right part is their load, as opposed to the factor's whole formula."""
        return self.right.reading in (Reading.IN_PLACE, Reading.WIDENED)

    @property
    def streams_rows(self) -> bool:
        """Whether the right factor is read in place, though its rows lie far apart."""
        is_far = self.weights is not None and abs(self.weights.step) > CLOSE_BYTES
        return is_far and self.right.reading is Reading.IN_PLACE


class Choice(NamedTuple):
    cycles: float
    order: Arrangement
    products: tuple[ProductChoice, ...]
    epilogue: Part
    transposes_sums: bool


def as_dot_products(contraction: Contraction) -> Nest | None:
    """An ordinary reduction, if very few rows meet weights that are contiguous along the depth."""
    nest = contraction.nest
    for each in (contraction, contraction.transposed()):
        sums = len(each.products) * math.prod(nest.extents[axis] for axis in each.rows)
        if sums > MAX_DOT_ROWS or len(each.depth) > 1 or nest.is_irregular:
            continue
        weights = _largest_load(nest, each.products[0].right)
        if weights and weights.strides[-1] == 1:
            for axis in reversed(each.rows):
                nest = unroll_axis(nest, axis)
            return nest
    return None


def choose(contraction: Contraction, machine: Machine) -> Choice:
    for oriented in (contraction, contraction.transposed()):
        if (selector := group_selector(oriented)) is not None:
            grouped = oriented._replace(batch=(), rows=oriented.batch)
            orders = (each._replace(selector=selector) for each in _arrangements(grouped))
            choices = (_estimate(order, grouped.products, machine) for order in orders)
            return min(choices, key=lambda each: each.cycles)
    best = _best(contraction, machine)
    # A wide packed weight was laid out to be the right factor.
    if all(_is_wide_and_packed(each.weights, best.order) for each in best.products):
        return best
    return min(best, _best(contraction.transposed(), machine), key=lambda each: each.cycles)


def _best(oriented: Contraction, machine: Machine) -> Choice:
    choices = (_estimate(order, oriented.products, machine) for order in _arrangements(oriented))
    return min(choices, key=lambda each: each.cycles)


def _is_wide_and_packed(weights: Weights | None, order: Arrangement) -> bool:
    is_wide = order.size(order.columns) >= max(order.rows_together, ROW_CLASSES[-1])
    return weights is not None and weights.is_packed and weights.step <= CLOSE_BYTES and is_wide


def _largest_load(nest: Nest, value: int) -> Access | None:
    instructions = nest.body.instructions
    used = (instructions[number] for number in needed(instructions, [value]))
    loads = (nest.accesses[each.payload] for each in used if each.op is Opcode.LOAD)
    return max(loads, key=nest.footprint, default=None)


def _arrangements(contraction: Contraction) -> Iterator[Arrangement]:
    """The orders of the axes that suit the result's memory, or a factor's."""
    nest, (_, *factors) = contraction.nest, contraction.products[0]
    result = max(nest.stores, key=nest.footprint)
    left, right = (_largest_load(nest, each) for each in factors)

    def orders(axes: Axes, *accesses: Access | None) -> list[Axes]:
        def ordered(access: Access) -> Axes:
            # An axis that does not move it, as within a word of int4, comes last.
            return tuple(sorted(axes, key=lambda axis: -abs(access.strides[axis])))

        return list(dict.fromkeys(map(ordered, filter(None, accesses)))) or [axes]

    for rows, columns, depth in itertools.product(
        orders(contraction.rows, result),
        orders(contraction.columns, result, right),
        orders(contraction.depth, right, left),
    ):
        yield Arrangement(nest, contraction.batch, rows, columns, depth)


def multiplications_per_cycle(kernel: Microkernel, machine: Machine) -> float:
    """A tile of one register's width waits for its loads."""
    is_narrow = kernel.height > HEIGHT
    return kernel.lanes(machine) * kernel.together(machine) * (1.5 if is_narrow else 2)


def _estimate(order: Arrangement, products: Sequence[Product], machine: Machine) -> Choice:
    rows, columns, depth = order.sizes
    chosen = tuple(_choose_product(order, each, machine) for each in products)
    cycles = 0.0
    for left, right, _, kernel, _ in chosen:
        width = -(-columns // kernel.sliver) * kernel.sliver
        cycles += rows * width * depth / multiplications_per_cycle(kernel, machine)
        cycles += left.cost * rows * depth * -(-columns // _TYPICAL_WIDTH)
        cycles += right.cost * width * depth * -(-rows // min(order.rows_together, _TYPICAL_HEIGHT))
    axes = order.batch, order.rows, order.columns
    part = epilogue(order.nest, [each.total for each in products], axes)
    across = _walking_cost(part, machine)
    down = _walking_cost(part.swapped(), machine) + _TRANSPOSING_COST * len(chosen)
    cycles = (cycles + rows * columns * min(across, down)) * order.size(order.batch)
    return Choice(cycles, order, chosen, part.swapped() if down < across else part, down < across)


def _walking_cost(part: Part, machine: Machine) -> float:
    """Roughly, in cycles for each element."""
    lanes, run, steps = machine.lanes, min(part.inner.extents[-1], RUN), part.steps
    instructions, uniform = part.body.instructions, part.uniform(machine.lanes)
    vector = 1 + sum(each.op.cost for each in instructions) / 4
    stored = {store.access for store in part.body.stores}
    for access, step in enumerate(steps):
        if step is None or (step == 2 and access in stored):
            vector += 1.25 * lanes
    for op, _, operands, _ in instructions:
        if op is Opcode.LOAD and len(operands) > 1:
            used = (instructions[n] for n in needed(instructions, operands[1:], uniform))
            if any(each.op.has_access and steps[each.payload] != 0 for each in used):
                vector += 2 * lanes
    return (-(-run // lanes) * vector + 4 + 3 * (run % lanes > 0)) / run


def _choose_product(order: Arrangement, product: Product, machine: Machine) -> ProductChoice:
    sums = order.nest.body.instructions[product.total].dtype
    rows, columns = order.rows_together, order.size(order.columns)
    sliver, lanes = widest_sliver(sums, machine), register_lanes(sums, machine)
    kernel = Microkernel(sums, Format(sums if sums.is_float else INT8), sliver)
    if columns <= lanes < sliver:
        kernel = kernel._replace(sliver=lanes, height=BUSY_REGISTERS)
    left = _left_way(order, product.left, kernel, machine)
    weights = as_weights(order, product.right, sums, kernel.sliver)
    if weights and weights.load.outer.size % kernel.together(machine):
        weights = None  # its last step would reach past the tensor

    def for_rows(rows: int, kernel: Microkernel) -> tuple[Way, Microkernel]:
        if weights and _reads_in_place(weights, rows, kernel, machine):
            right = Way(0, Reading.IN_PLACE, weights.load)
            kernel = kernel._replace(format=weights.format, step=weights.step * weights.is_packed)
        else:
            right = _staged_right_way(order, product.right, weights, kernel, machine)
            if right.reading is Reading.WIDENED and not sums.is_float:
                kernel = kernel._replace(format=Format(kernel.left(machine), interleaved=True))
            kernel = kernel._replace(step=kernel.sliver * kernel.format.stored.itemsize)
        # Widening keeps few loads in flight. Plain weights are streams that the processor follows.
        if weights and weights.is_packed and rows <= HEIGHT and weights.format != Format(sums):
            kernel = kernel._replace(prefetch=Prefetch.PANELS)
        elif weights and HEIGHT < rows <= columns:
            kernel = kernel._replace(prefetch=Prefetch.BLOCK)
        elif left.reading is Reading.IN_PLACE and rows > HEIGHT:
            kernel = kernel._replace(prefetch=Prefetch.ROWS)
        return right, kernel

    # A packed weight meets prompts of any length, and a new one should compile nothing.
    classes = ROW_CLASSES if rows > 1 and _is_wide_and_packed(weights, order) else ()
    variants = tuple(for_rows(each, kernel)[1] for each in classes)
    right, kernel = for_rows(rows, kernel)
    if _suits_fixed_point(order, kernel, machine):
        kernel = kernel._replace(height=1, fixed_point=True)
        part = factor(order.nest, product.left, sums, (order.batch, order.rows, order.depth))
        left = Way(_walking_cost(part, machine), Reading.ALONG_DEPTH, part)
    return ProductChoice(left, right, weights, kernel, variants)


def _suits_fixed_point(order: Arrangement, kernel: Microkernel, machine: Machine) -> bool:
    (rows, _, depth), stored = order.sizes, kernel.format
    # Along the columns, one register must hold several rows of a panel.
    has_panels = kernel.sliver == PANEL and kernel.step == PANEL // 2 and depth % NIBBLES == 0
    fits = stored.int4 is Int4.DEPTH or (stored.int4 is Int4.COLUMNS and has_panels)
    return machine.is_x86 and rows == 1 and fits and not stored.shifted


def _reads_in_place(weights: Weights, rows: int, kernel: Microkernel, machine: Machine) -> bool:
    """Whether the microkernel can read the weights where they lie, and gains by it."""
    if abs(weights.step) > CLOSE_BYTES:
        return rows <= FEW_ROWS
    return weights.format == Format(kernel.sums) or rows <= DEQUANTIZING_ROWS


def _has_whole_vectors(part: Part, machine: Machine) -> bool:
    """Whether vectors across its lines always start at a multiple of their length."""
    return len(part.outer.extents) == 1 or part.outer.extents[-1] % machine.lanes == 0


def _left_way(order: Arrangement, value: int, kernel: Microkernel, machine: Machine) -> Way:
    dtype, together = kernel.left(machine), kernel.together(machine)
    ways = []
    if lying := as_lines(order, value, dtype, order.batch, order.rows):
        step, run = lying.own_strides(lying.inner)[-1] * dtype.itemsize, lying.inner.extents[-1]
        if together == 1 or (step == 1 and run % together == 0):
            if abs(step) <= 4 * dtype.itemsize:
                return Way(0, Reading.IN_PLACE, lying)
            crowds = step % _CROWDING_BYTES == 0 and run > 16
            # The lines of a few channels are still in the cache for the next tap.
            cost = _STRIDED_COST * (10 if crowds else min(1, run / 16))
            ways.append(Way(cost, Reading.IN_PLACE, lying))
    part = factor(order.nest, value, dtype, (order.batch, order.rows, order.depth))
    ways.append(Way(_walking_cost(part, machine), Reading.ALONG_DEPTH, part))
    if together == 1:
        reading = Reading.ACROSS_LINES if _has_whole_vectors(part, machine) else Reading.ACROSS_RUNS
        ways.append(Way(_walking_cost(part.swapped(), machine), reading, part.swapped()))
    return min(ways, key=lambda way: way.cost)


def _staged_right_way(
    order: Arrangement, value: int, weights: Weights | None, kernel: Microkernel, machine: Machine
) -> Way:
    dtype = kernel.format.stored
    is_far = weights is None or abs(weights.step) > CLOSE_BYTES
    if weights and not (is_far and weights.format.stored.is_float):
        return Way(_WIDENING_COST, Reading.WIDENED, weights.load)
    part = factor(order.nest, value, dtype, (order.right_batch, order.columns, order.depth))
    cost = _walking_cost(part, machine) + _TRANSPOSING_COST
    ways = [Way(cost, Reading.COMPUTED_AND_TRANSPOSED, part)]
    if _has_whole_vectors(part, machine):
        ways.append(
            Way(_walking_cost(part.swapped(), machine), Reading.ACROSS_LINES, part.swapped())
        )
    lying = as_lines(order, value, dtype, order.right_batch, order.columns)
    if lying and lying.own_strides(lying.inner) == (1,):
        ways.append(Way(_TRANSPOSING_COST, Reading.TRANSPOSED, lying))
    return min(ways, key=lambda way: way.cost)
