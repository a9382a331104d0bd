"""A GPU as the planner sees it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence

from attrs import evolve, frozen

from aclnn.dtypes import BFLOAT16, DType
from aclnn.kernels.cuda import arguments, lookup_tables
from aclnn.kernels.cuda.arguments import WORD, Arguments
from aclnn.kernels.cuda.attention import AttentionSignature, attention_launch, parts_of
from aclnn.kernels.cuda.contraction import TILE_SIDE
from aclnn.kernels.cuda.cublas import SCRATCH_BYTES, CublasCall, cublas_call
from aclnn.kernels.cuda.heuristics import Section, schedule_nest
from aclnn.kernels.cuda.schedule import MIN_BLOCK_ELEMENTS, SORTED_WORDS, Schedule
from aclnn.kernels.cuda.streaming import FEW_QUANTIZED_ROWS, FEW_ROWS
from aclnn.kernels.cuda.writer import Family, Signature, write_kernel
from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Check, Nest, NestKind, checks_of
from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.target import Card, Library, ProductSizes

# For a plan that is made without its GPU: an H100 SXM.
DEFAULT_CARD = Card(90, 132, is_assumed=True)
# cuBLAS wants this of its scratch.
ALIGNMENT = 256
WITHOUT_CUBLAS = (
    "cuBLAS was not found, so a slower, generated kernel does the matrix products: see `aclnn info`"
)
WITHOUT_BFLOAT16 = (
    "cuBLAS multiplies bfloat16 only from sm_80 on, so a slower, generated kernel does that"
)
# As many as can be resident.
BLOCKS_PER_MULTIPROCESSOR = 8
# One block is through with fewer elements before further launches could have started.
MIN_SPLIT_ELEMENTS = 32 << 10
# Likewise where each pass over a row would take launches of its own.
MIN_SPLIT_ROW = 64 << 10
# A block holds so many in registers, and so reads them once for all its passes.
RESIDENT_ELEMENTS = 8 << 10
# About as many columns as a block covers when it is as deep as it can be.
BLOCK_COLUMNS = 64
# About as many as a block covers when it streams weights, and is as narrow as it can be.
STREAMED_COLUMNS = 16
# If half the card would be idle, so long a depth is divided, at the price of a second launch.
MIN_SPLIT_DEPTH = 4096
MIN_PART_DEPTH = 512
# Each group writes a row of sums. Smaller groups make those a large part of the traffic, which is
# worth it only to fill the card.
MIN_ROW_GROUP = 8
# Rows in a group are added one by one, so this bounds the error.
MAX_ROW_GROUP = 64

# With `MAX_BLOCKS` blocks for each nest, the grid stays below its limit of 2^31.
MAX_NESTS = 32
MAX_BODIES = 8
MAX_INSTRUCTIONS = 400
# Spare capacity can double this, and a kernel's parameters end at 32,764 bytes.
MAX_ARGUMENT_BYTES = 12 << 10


@frozen
class CudaKernel:
    signature: Signature | AttentionSignature
    blocks: int
    arguments: Arguments
    checks: tuple[Check, ...]

    @property
    def threads(self) -> int:
        if isinstance(self.signature, AttentionSignature):
            return self.signature.threads
        return self.signature[0].schedule.threads

    @property
    def source(self) -> str:
        return write_kernel(self.signature)

    def relocated(self, relocation: Relocation) -> CudaKernel:
        checks = relocation.of_checks(self.checks)
        return evolve(self, arguments=self.arguments.relocated(relocation), checks=checks)


def _blocks_for(outer: int, length: int, inner: int) -> tuple[int, int]:
    """The most blocks that whole reductions can occupy, and the elements of each."""
    return outer * -(-inner // BLOCK_COLUMNS), length * min(inner, BLOCK_COLUMNS)


@frozen
class CudaTarget:
    card: Card
    # Asked only when there is a large product, since finding cuBLAS means loading it.
    has_cublas: Callable[[], bool]
    alignment: int = ALIGNMENT
    pads_maps: bool = False

    @property
    def _wanted_blocks(self) -> int:
        return BLOCKS_PER_MULTIPROCESSOR * self.card.multiprocessors

    def wants_library(self, sizes: ProductSizes, quantized: bool) -> bool:
        return min(sizes.rows, sizes.columns) > (FEW_QUANTIZED_ROWS if quantized else FEW_ROWS)

    def depth_parts(self, sizes: ProductSizes) -> int:
        """A block's own threads share the depth, which is enough unless the results are few."""
        few, many = sorted((sizes.rows, sizes.columns))
        height, width = (FEW_ROWS, STREAMED_COLUMNS) if few <= FEW_ROWS else (TILE_SIDE,) * 2
        blocks = sizes.batch * -(-few // height) * -(-many // width)
        if 2 * blocks >= self.card.multiprocessors or sizes.depth < MIN_SPLIT_DEPTH:
            return 1
        return min(self._wanted_blocks // blocks, sizes.depth // MIN_PART_DEPTH)

    def library(self, dtype: DType) -> Library | str:
        if dtype is BFLOAT16 and self.card.architecture < 80:
            return WITHOUT_BFLOAT16
        return Library(SCRATCH_BYTES) if self.has_cublas() else WITHOUT_CUBLAS

    def attention_parts(self, attention: Attention) -> int | str:
        return parts_of(attention, self._wanted_blocks)

    def reduction_parts(self, outer: int, length: int, inner: int) -> int:
        blocks, elements = _blocks_for(outer, length, inner)
        if blocks >= 2 * self.card.multiprocessors or elements < MIN_SPLIT_ELEMENTS:
            return 1
        # Once the card is full, ever more parts only slow the launch that adds them.
        useful = max(-(-2 * self.card.multiprocessors // blocks), math.isqrt(length))
        return min(self._wanted_blocks // blocks, useful, elements // MIN_BLOCK_ELEMENTS)

    def row_parts(self, outer: int, length: int, inner: int) -> int:
        blocks, elements = _blocks_for(outer, length, inner)
        parts = self.reduction_parts(outer, length, inner)
        # A long row gets a block twice as large, of which one is enough for a multiprocessor.
        is_full = inner == 1 and blocks >= self.card.multiprocessors
        if parts == 1 or is_full or elements < MIN_SPLIT_ROW:
            return 1
        return max(parts, min(self._wanted_blocks, -(-elements // RESIDENT_ELEMENTS)))

    def sort_span(self, rows: int, length: int, keep: int) -> int:
        return min(length, SORTED_WORDS)

    def row_group(self, rows: int) -> int:
        # A power of two, which the teams of a block share evenly.
        def share(blocks: int) -> int:
            return 1 << (rows // blocks).bit_length() >> 1

        least = min(MIN_ROW_GROUP, max(2, share(self.card.multiprocessors)))
        return max(least, min(MAX_ROW_GROUP, share(2 * self.card.multiprocessors)))

    def fits(self, nests: Iterable[Nest]) -> bool:
        nests = list(nests)
        bodies = {nest.body for nest in nests}
        return (
            len(nests) <= MAX_NESTS
            and not any(nest.attention for nest in nests)
            and len(bodies) <= MAX_BODIES
            and sum(len(body.instructions) for body in bodies) <= MAX_INSTRUCTIONS
            and sum(map(arguments.size_bound, nests)) <= MAX_ARGUMENT_BYTES
        )

    def schedule(
        self, nests: Sequence[Nest], misaligned: Collection[int]
    ) -> CudaKernel | CublasCall:
        if nests[0].kind is NestKind.LIBRARY:
            return cublas_call(nests[0])
        if nests[0].attention:
            return CudaKernel(*attention_launch(nests[0], misaligned), checks=())
        members: dict[Schedule, list[Section]] = {}
        for nest in nests:
            section = schedule_nest(nest, misaligned, self.card, alone=len(nests) == 1)
            blank = section.schedule._replace(body=lookup_tables.blanked(section.schedule.body))
            members.setdefault(blank, []).append(section)

        families, data, blocks = [], b"", 0
        pointers: list[tuple[int, int]] = []
        scalars: list[tuple[int, int]] = []
        for schedule, sections in members.items():
            # Rounded up, so that few kernels serve every count. A spare entry has no blocks.
            capacity = 1 << (len(sections) - 1).bit_length()
            families.append(Family(schedule, capacity))
            for section in sections:
                packed = arguments.pack(section)
                pointers += [(len(data) // WORD + word, slot) for word, slot in packed.pointers]
                scalars += [(len(data) // WORD + word, each) for word, each in packed.scalars]
                data += packed.data
                blocks += section.blocks
            data += bytes(len(packed.data) * (capacity - len(sections)))
        return CudaKernel(
            tuple(families),
            blocks,
            Arguments(data, tuple(pointers), tuple(scalars)),
            checks_of(nests),
        )
