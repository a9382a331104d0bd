"""The sizes of a contraction's blocks, and the places of its tiles in a thread's scratch.

Only the depth of a block can change a result, so that alone must not depend on the threads.
"""

from __future__ import annotations

import itertools
import math

from aclnn.kernels.cpu.contraction import fixed_point
from aclnn.kernels.cpu.contraction.heuristics import (
    Choice,
    ProductChoice,
    multiplications_per_cycle,
)
from aclnn.kernels.cpu.contraction.microkernel import HEIGHT, ROWS_AHEAD
from aclnn.kernels.cpu.contraction.schedule import (
    SCRATCH_BYTES,
    TRANSPOSED_COLUMNS,
    Blocks,
    Reading,
    Scratch,
)
from aclnn.kernels.cpu.contraction.weights import RUN
from aclnn.kernels.cpu.machine import CACHE_LINE, Machine
from aclnn.layout import PANEL

# Whole tiles and whole vectors, on every processor.
STRIP = 48
MAX_HEIGHT = 16 * STRIP
MAX_WIDTH = 512
MAX_DEPTH = 4 * RUN
# The same for a single tile of rows, which reads each weight once and keeps none in the cache.
SINGLE_WIDTH, SINGLE_DEPTH = 256, 8 * RUN
# How many rows of a weight that is not packed are read side by side, and how much of each.
STREAMS, STREAM_WIDTH = 16, 4096
# In cycles for each element of a factor that a task reads, even in place.
_LEFT_TRAFFIC, _RIGHT_TRAFFIC = 0.05, 0.1
# In cycles, for each block of the depth: finding it, and listing its addresses.
_BLOCK_OVERHEAD = 300
# How much of a task the last thread is late by, since threads never run quite alike.
_STRAGGLING = 0.25
# The multiples of the fewest blocks that the caches allow.
_DIVISIONS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)


def _round_up(number: int, grain: int) -> int:
    return -(-number // grain) * grain


def _sizes(extent: int, most: int, grain: int, divisions: tuple[int, ...] = (1,)) -> list[int]:
    """Those of equal blocks of whole grains, each no larger than `most` if a grain is not."""
    fewest = -(-extent // max(grain, most // grain * grain))
    counts = [*(fewest * each for each in divisions), fewest + (len(divisions) > 1)]
    return list(dict.fromkeys(_round_up(-(-extent // count), grain) for count in counts))


def _largest_block(choice: Choice, machine: Machine) -> tuple[int, int, int]:
    """The height, width and depth that the caches allow."""
    (*_, depth), (left, right, _, kernel, _) = choice.order.sizes, choice.products[0]
    if all(each.streams_rows for each in choice.products):
        return STRIP, STREAM_WIDTH, STREAMS
    if choice.order.rows_together <= HEIGHT and all(
        each.right.reading is Reading.IN_PLACE for each in choice.products
    ):
        return STRIP, SINGLE_WIDTH, _sizes(depth, SINGLE_DEPTH, RUN)[0]
    # A block of the right factor takes a quarter of the second level. The rest is for the next
    # such block, the left factor's rows and the sums.
    room = min(machine.second_cache_bytes, SCRATCH_BYTES // 2) // 4
    # A deep block is narrow, so it suits factors that cost nothing to read again.
    is_staged = left.cost or right.reading is Reading.ACROSS_LINES
    (block_depth,) = _sizes(depth, RUN if is_staged else MAX_DEPTH, RUN)
    size = max(2, max(each.microkernel.format.stored.itemsize for each in choice.products))
    width = min(room // size // min(depth, block_depth), MAX_WIDTH)
    height = 2 * room // kernel.sums.itemsize // max(width, PANEL) // len(choice.products)
    is_one_pass = depth <= block_depth and len(choice.products) == 1
    return MAX_HEIGHT if is_one_pass else min(height, MAX_HEIGHT), width, block_depth


def choose_blocks(choice: Choice, machine: Machine, threads: int) -> Blocks[int]:
    """Those that should be done soonest. Small blocks share out evenly, and read more."""
    (rows, columns, depth), (left, right, _, kernel, _) = choice.order.sizes, choice.products[0]
    batch, rate = choice.order.size(choice.order.batch), multiplications_per_cycle(kernel, machine)
    tallest, widest, block_depth = _largest_block(choice, machine)
    stages_rows = any(each.left.reading is Reading.ACROSS_LINES for each in choice.products)
    row_grain = (
        STRIP if stages_rows else math.lcm(kernel.height, 8 if choice.transposes_sums else 1)
    )
    tile = kernel.sliver * kernel.slivers(min(rows, kernel.height), machine)
    column_grain = max(PANEL, min(tile, _round_up(columns, PANEL)))

    def cycles(block: tuple[int, int]) -> float:
        height, width = min(block[0], rows), min(block[1], columns)
        step = height * width / rate + height * (left.cost + _LEFT_TRAFFIC)
        step += (
            width * (right.cost + _RIGHT_TRAFFIC) + 1 + _BLOCK_OVERHEAD / min(depth, block_depth)
        )
        tasks = batch * -(-rows // height) * -(-columns // width)
        late = _STRAGGLING * (threads > 1) * (not choice.products[0].streams_rows)
        return (-(-tasks // threads) + late) * step

    heights = _sizes(rows, tallest, row_grain, _DIVISIONS)
    widths = _sizes(columns, widest, column_grain, _DIVISIONS)
    height, width = min(itertools.product(heights, widths), key=cycles)
    # The epilogue's vectors run down a strip, so a taller one gives it longer runs.
    strip = min(height, STRIP * (2 if choice.transposes_sums else 1))
    return Blocks(rows, columns, depth, height, width, block_depth, strip, int(columns > rows))


def _pitch(size: int) -> int:
    """For lines of that many bytes: an odd number of cache lines, with room for spare lanes."""
    return _round_up(size + CACHE_LINE, 2 * CACHE_LINE) + CACHE_LINE


def left_tile(product: ProductChoice, blocks: Blocks[int], machine: Machine) -> tuple[int, int]:
    """Its number of lines, and their pitch."""
    rows, depth = min(blocks.strip, blocks.height), min(blocks.block_depth, blocks.depth)
    size, lanes = product.microkernel.sums.itemsize, machine.lanes
    if product.microkernel.fixed_point:
        rows = fixed_point.LINES
    if product.left.reading is Reading.ACROSS_LINES:
        return -(-rows // lanes), _pitch(depth * lanes * size)
    if product.left.reading is Reading.ACROSS_RUNS:
        return depth, _pitch(rows * size)
    return (rows, _pitch(depth * size)) if product.left.reading is Reading.ALONG_DEPTH else (0, 0)


def lay_out_scratch(choice: Choice, blocks: Blocks[int], machine: Machine) -> Scratch[int]:
    products, width, depth = choice.products, blocks.block_width, blocks.block_depth
    size, readings = products[0].microkernel.sums.itemsize, {n.right.reading for n in products}
    sums_pitch, line_pitch = _pitch(width * size), _pitch(depth * size)
    reuses_strip = len(products) == 1 and blocks.depth <= depth
    sums_rows = min(blocks.strip if reuses_strip else blocks.block_height, blocks.height)
    # Transposing reads whole squares.
    product_pitch = sums_pitch * (sums_rows + machine.lanes * choice.transposes_sums)
    transposed_pitch = _pitch(blocks.strip * size)
    quantized = [each.weights for each in products if each.weights and each.reads_weights]
    runs = max((-(-depth // each.run) for each in quantized), default=0)
    sizes = (
        8 * (max(blocks.strip, PANEL) + 2 * ROWS_AHEAD),
        8 * depth,
        8 * width,
        8 * width,
        max(math.prod(left_tile(each, blocks, machine)) for each in products),
        (depth * size + CACHE_LINE) * width * (readings != {Reading.IN_PLACE}),
        PANEL * line_pitch * (Reading.COMPUTED_AND_TRANSPOSED in readings),
        sums_pitch * runs,
        sums_pitch * runs,
        product_pitch * len(products),
        TRANSPOSED_COLUMNS * transposed_pitch * len(products),
    )
    *starts, end = itertools.accumulate((_round_up(each, CACHE_LINE) for each in sizes), initial=0)
    assert end <= SCRATCH_BYTES
    strip_pitch = 0 if reuses_strip else sums_pitch
    return Scratch(sums_pitch, strip_pitch, product_pitch, transposed_pitch, line_pitch, *starts)
