"""Choosing how a product with few rows streams its weights.

A team of threads shares the depth of one tile of results. At each step a thread loads a few wide
packs of weights, and multiplies each weight by all the tile's rows. Nothing passes through shared
memory but the team's sums.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

from aclnn.dtypes import INT8, INT32
from aclnn.kernels.contraction import Axes, Contraction, Product
from aclnn.kernels.cuda.lanes import VECTOR_BYTES, guarded_accesses
from aclnn.kernels.cuda.registers import DATA_REGISTERS
from aclnn.kernels.cuda.schedule import THREADS, Fetch, Stream
from aclnn.kernels.ir.loops import Access, Nest, needed
from aclnn.kernels.target import Card
from aclnn.layout import Shape, with_extent
from aclnn.opcodes import Opcode

# The rows of one tile. More would be bound by arithmetic, and tensor cores would win.
FEW_ROWS = 8
# Up to here, dequantising weights again for each tile beats storing them for a library.
FEW_QUANTIZED_ROWS = 64
# A shorter sum would leave most of a team idle.
MIN_DEPTH = 16

# Bounds on a thread's tile: the registers of its sums, and the multiplications of one step.
MAX_SUM_WORDS = 64
MAX_TERMS = 1024
MAX_PACKS = 8
# Of weights, in one step of a thread. A block that goes down columns has fewer blocks beside it.
BYTES_ALONG_DEPTH = 64
BYTES_ACROSS = 128
WARP = 32
LINE_BYTES = 128
SECTOR_BYTES = 32
BLOCKS_PER_MULTIPROCESSOR = 2
# What each warp may leave in `shared_pool`.
WORDS_PER_WARP = 512
# The longest axis that only picks a part of a weight's word, as that of int4 does.
MAX_IN_WORD = 8


def with_fewer_rows(contraction: Contraction) -> Contraction:
    """Turned so that the right factor is the one worth streaming."""
    height, width = map(contraction.size, (contraction.rows, contraction.columns))
    return contraction.transposed() if height > width else contraction


def is_worth_streaming(contraction: Contraction) -> bool:
    nest, rows = contraction.nest, contraction.size(contraction.rows)
    weight = _weight(contraction)
    if weight is None or nest.row_length < MIN_DEPTH or not contraction.columns:
        return False
    if _multiplies_bytes(nest, contraction.products):
        return True  # four at a time, which the tiles in shared memory do not
    return rows <= (FEW_ROWS if weight.dtype.is_float else FEW_QUANTIZED_ROWS)


def choose_stream(
    contraction: Contraction, misaligned: Collection[int], card: Card
) -> tuple[Nest, Stream]:
    """The nest with its batch, rows, columns and depth in that order, and how to walk it."""
    weight = _weight(contraction)
    assert weight is not None
    contraction = _arranged(contraction, weight)
    nest, weight = contraction.nest, _weight(contraction)
    assert weight is not None
    moving = [axis for axis in (*contraction.columns, *contraction.depth) if weight.strides[axis]]
    vector = min(moving, key=lambda axis: (abs(weight.strides[axis]), -nest.extents[axis]))
    along_depth = vector >= nest.parallel
    across = max((axis for axis in moving if (axis >= nest.parallel) != along_depth), default=None)
    wanted = BYTES_ALONG_DEPTH if along_depth else BYTES_ACROSS

    def merit(choice: tuple[Shape, tuple[Fetch, ...]]) -> tuple[int, ...]:
        sides, fetches = choice
        (own, *_) = (each for each in fetches if _access(nest, each.value) == weight)
        elements = len(contraction.products) * math.prod(sides[axis] for axis in moving)
        if not _fits(contraction, sides, fetches) or (sides[vector] > 1 and not own.run):
            return (0,)
        return min(wanted, elements * weight.dtype.itemsize), sides[vector], -elements

    # Fewer rows if no tile of them all fits, as with two products of int4 along the columns.
    for rows in (FEW_ROWS, FEW_ROWS // 2, FEW_ROWS // 4, 1):
        shapes = _tiles(contraction, weight, rows, vector, across)
        choices = [(sides, _fetches(contraction, sides, misaligned)) for sides in shapes]
        sides, fetches = max(choices, key=merit)
        if merit((sides, fetches))[0]:
            break
    else:
        sides = (1,) * len(nest.extents)
        fetches = _fetches(contraction, sides, misaligned)
    steps = counts_of(nest, sides)
    tiles, depth = math.prod(steps[: nest.parallel]), math.prod(steps[nest.parallel :])
    blocks = BLOCKS_PER_MULTIPROCESSOR * card.multiprocessors
    if along_depth:
        width = THREADS // _team_along_depth(tiles, depth, blocks)
    else:
        most = WORDS_PER_WARP // _sum_words(contraction, sides)
        width = _width_across(tiles, depth, sides[vector] * weight.dtype.itemsize, most, blocks)
    innermost = next((side for side in reversed(sides[nest.parallel :]) if side > 1), 1)
    in_fours = innermost % 4 == 0 and _multiplies_bytes(nest, contraction.products)
    return nest, Stream(sides, contraction.rows, fetches, width, along_depth, in_fours)


def counts_of(nest: Nest, sides: Shape) -> Shape:
    """How many tiles lie along each axis."""
    return tuple(-(-extent // side) for extent, side in zip(nest.extents, sides))


def _access(nest: Nest, value: int) -> Access:
    return nest.accesses[nest.body.instructions[value].payload]


def _weight(contraction: Contraction) -> Access | None:
    """The right factors' largest load, if the columns or the depth move it."""
    nest, instructions = contraction.nest, contraction.nest.body.instructions
    used = needed(instructions, (each.right for each in contraction.products))
    loads = (_access(nest, number) for number in used if instructions[number].op is Opcode.LOAD)
    axes = *contraction.columns, *contraction.depth
    moving = (load for load in loads if any(load.strides[axis] for axis in axes))

    def elements(load: Access) -> int:
        return contraction.size(tuple(axis for axis in axes if load.strides[axis]))

    return max(moving, key=elements, default=None)


def _multiplies_bytes(nest: Nest, products: Sequence[Product]) -> bool:
    instructions = nest.body.instructions
    factors = (instructions[number] for each in products for number in (each.left, each.right))
    return all(
        (op, dtype) == (Opcode.CONVERT, INT32) and instructions[operands[0]].dtype is INT8
        for op, dtype, operands, _ in factors
    )


def _is_in_word(nest: Nest, weight: Access, axis: int) -> bool:
    return weight.dtype is INT32 and not weight.strides[axis] and nest.extents[axis] <= MAX_IN_WORD


def _arranged(contraction: Contraction, weight: Access) -> Contraction:
    """Among the columns and within the depth, the axes come as the weights lie in memory."""
    nest = contraction.nest

    def distance(axis: int) -> float:
        return 0 if _is_in_word(nest, weight, axis) else abs(weight.strides[axis]) or math.inf

    columns, depth = (
        sorted(axes, key=distance, reverse=True)
        for axes in (contraction.columns, contraction.depth)
    )
    return contraction.reordered([*contraction.batch, *contraction.rows, *columns, *depth])


def _tiles(
    contraction: Contraction, weight: Access, rows: int, vector: int, across: int | None
) -> Iterator[Shape]:
    """Each side divides its axis within the depth. Elsewhere the last tile steps back to fit."""
    nest = contraction.nest
    sides = [1] * len(nest.extents)
    for axes in (contraction.columns, contraction.depth):
        if axes and _is_in_word(nest, weight, axes[-1]):
            sides[axes[-1]] = nest.extents[axes[-1]]

    def powers_of_two(axis: int, most: int) -> Iterator[int]:
        extent = nest.extents[axis]
        for side in (1 << shift for shift in range(min(most, extent).bit_length())):
            if axis < nest.parallel or extent % side == 0:
                yield side

    room = rows
    for axis in reversed(contraction.rows):
        tiles = -(-nest.extents[axis] // room)
        sides[axis] = -(-nest.extents[axis] // tiles)
        room //= sides[axis]
    for lanes in powers_of_two(vector, VECTOR_BYTES // weight.dtype.itemsize):
        sides[vector] = lanes
        if across is None:
            yield tuple(sides)
        else:
            for packs in powers_of_two(across, MAX_PACKS):
                yield with_extent(tuple(sides), across, packs)


def _fetches(
    contraction: Contraction, sides: Shape, misaligned: Collection[int]
) -> tuple[Fetch, ...]:
    nest, instructions = contraction.nest, contraction.nest.body.instructions
    factors = (number for each in contraction.products for number in (each.left, each.right))
    fetches = []
    for number in needed(instructions, factors):
        op, _, operands, _ = instructions[number]
        if not op.has_access:
            continue
        access, moving = _access(nest, number), sorted(nest.axes_moving(number))
        axes = tuple(axis for axis in moving if sides[axis] > 1)
        if op is Opcode.INDEX:
            whole = all(sides[axis] == nest.extents[axis] for axis in moving)
            is_known = whole and len(axes) == 1 and (access.offset, sum(access.strides)) == (0, 1)
            run = axes if is_known else ()
        elif access.buffer in misaligned:
            run = ()
        else:
            scattered = {axis for operand in operands for axis in nest.axes_moving(operand)}
            run = _run(nest, access, sides, set(axes) - scattered)
        fetches.append(Fetch(number, tuple(axis for axis in axes if axis not in run), run))
    return tuple(fetches)


def _run(nest: Nest, access: Access, sides: Shape, axes: Collection[int]) -> Axes:
    """The axes along which a tile's elements are adjacent, if every such run is aligned."""
    run: Axes = ()
    length = 1
    for axis in sorted(axes, key=access.strides.__getitem__):
        if access.strides[axis] == length:
            run, length = (axis, *run), length * sides[axis]
    starts = [access.offset, guarded_accesses(nest, 0)[1].get(access, 0)]
    for axis, (extent, stride) in enumerate(zip(nest.extents, access.strides)):
        if axis not in run:
            starts.append(stride)
        elif extent > sides[axis]:
            starts.append(math.gcd(extent, sides[axis]) * stride)
    size = length * access.dtype.itemsize
    aligned = math.gcd(*starts) * access.dtype.itemsize % min(size, VECTOR_BYTES) == 0
    return run if aligned and size >= 4 and size.bit_count() == 1 else ()


def _sum_words(contraction: Contraction, sides: Shape) -> int:
    nest, products = contraction.nest, contraction.products
    size = nest.body.instructions[products[0].total].dtype.itemsize
    return len(products) * math.prod(sides[: nest.parallel]) * size // 4


def _fits(contraction: Contraction, sides: Shape, fetches: Sequence[Fetch]) -> bool:
    nest, sums = contraction.nest, _sum_words(contraction, sides)
    held = sums
    for value, axes, run in fetches:
        op, dtype, operands, _ = nest.body.instructions[value]
        words = -(-math.prod(sides[axis] for axis in run) * dtype.itemsize // 4)
        # Each load also has an address, which the compiler keeps from step to step.
        each = words + 1 + len(operands) if op is Opcode.LOAD else 1
        held += each * math.prod(sides[axis] for axis in axes)
    terms = len(contraction.products) * math.prod(sides)
    return sums <= MAX_SUM_WORDS and terms <= MAX_TERMS and held <= DATA_REGISTERS[THREADS]


def _team_along_depth(tiles: int, steps: int, blocks: int) -> int:
    """A warp, unless the sums are too short for one, or too few to fill the card."""
    team = THREADS // WARP
    while team < min(steps, THREADS) and (team < WARP or tiles * team < blocks * THREADS):
        team *= 2
    return team


def _width_across(tiles: int, steps: int, pack_bytes: int, most: int, blocks: int) -> int:
    """A cache line of weights, or as little as a sector where that fills the card."""
    width = min(WARP, LINE_BYTES // pack_bytes)
    while width * pack_bytes > SECTOR_BYTES and tiles < blocks * width:
        width //= 2
    if width > 1 and 2 * tiles < blocks * width:
        width //= 2  # two blocks then read each sector, which beats leaving half the card idle
    while width < WARP and THREADS // width >= 2 * steps:
        width *= 2
    return min(width, 1 << most.bit_length() - 1)
