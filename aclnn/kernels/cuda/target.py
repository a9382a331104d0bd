"""A GPU as the planner sees it. Nothing here depends on the card, so neither do plans."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from attrs import evolve, frozen

from aclnn.dtypes import DType
from aclnn.kernels.cuda import arguments
from aclnn.kernels.cuda.arguments import WORD, Arguments
from aclnn.kernels.cuda.attention import AttentionSignature, attention_launch, parts_of
from aclnn.kernels.cuda.contraction import TILE_SIDE
from aclnn.kernels.cuda.cublas import SCRATCH_BYTES, CublasCall, cublas_call
from aclnn.kernels.cuda.heuristics import Section, schedule_nest
from aclnn.kernels.cuda.schedule import SORTED_WORDS, Schedule
from aclnn.kernels.cuda.streaming import FEW_QUANTIZED_ROWS, FEW_ROWS
from aclnn.kernels.cuda.writer import Family, Signature, write_kernel
from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Check, Nest, NestKind, checks_of
from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.target import Library, ProductSizes

# cuBLAS wants this of its scratch.
ALIGNMENT = 256
WITHOUT_CUBLAS = (
    "cuBLAS was not found, so a slower, generated kernel does the matrix products: see `aclnn info`"
)
# Several for each multiprocessor of a large GPU.
WANTED_BLOCKS = 1024
# A shorter part would save less than the second launch costs.
MIN_PART_ELEMENTS = 1 << 14
# With more blocks than this, whole rows keep a GPU busy enough to be worth their staying cached.
MAX_SPLIT_ROW_BLOCKS = 32
MIN_ROW_PARTS = 4
# About as many columns as a block covers when it is as deep as it can be.
BLOCK_COLUMNS = 64
# About as many as a block covers when it streams weights, and is as narrow as it can be.
STREAMED_COLUMNS = 16
# With fewer blocks, a long product's depth is divided, at the price of a second launch.
MIN_PRODUCT_BLOCKS = 64
MIN_SPLIT_DEPTH = 4096
MIN_PART_DEPTH = 512
# Each group writes a row of sums, which smaller groups would make a large part of the traffic.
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


@frozen
class CudaTarget:
    # Asked only when there is a large product, since finding cuBLAS means loading it.
    has_cublas: Callable[[], bool]
    alignment: int = ALIGNMENT
    pads_maps: bool = False

    def wants_library(self, sizes: ProductSizes, quantized: bool) -> bool:
        return min(sizes.rows, sizes.columns) > (FEW_QUANTIZED_ROWS if quantized else FEW_ROWS)

    def depth_parts(self, sizes: ProductSizes) -> int:
        """A block's own threads share the depth, which is enough unless the results are few."""
        few, many = sorted((sizes.rows, sizes.columns))
        height, width = (FEW_ROWS, STREAMED_COLUMNS) if few <= FEW_ROWS else (TILE_SIDE,) * 2
        blocks = sizes.batch * -(-few // height) * -(-many // width)
        if blocks >= MIN_PRODUCT_BLOCKS or sizes.depth < MIN_SPLIT_DEPTH:
            return 1
        return min(WANTED_BLOCKS // blocks, sizes.depth // MIN_PART_DEPTH)

    def library(self, dtype: DType) -> Library | str:
        return Library(SCRATCH_BYTES) if self.has_cublas() else WITHOUT_CUBLAS

    def attention_parts(self, attention: Attention) -> int | str:
        return parts_of(attention)

    def reduction_parts(self, outer: int, length: int, inner: int) -> int:
        blocks = outer * -(-inner // BLOCK_COLUMNS)
        worthwhile = length * min(inner, BLOCK_COLUMNS) // MIN_PART_ELEMENTS
        return (
            max(1, min(WANTED_BLOCKS // blocks, worthwhile)) if 4 * blocks <= WANTED_BLOCKS else 1
        )

    def row_parts(self, outer: int, length: int, inner: int) -> int:
        parts = self.reduction_parts(outer, length, inner)
        are_few = outer * -(-inner // BLOCK_COLUMNS) <= MAX_SPLIT_ROW_BLOCKS
        return parts if are_few and parts >= MIN_ROW_PARTS else 1

    def sort_span(self, rows: int, length: int, keep: int) -> int:
        return min(length, SORTED_WORDS)

    def row_group(self, rows: int) -> int:
        # A power of two, which the teams of a block share evenly.
        share = 1 << (2 * rows // WANTED_BLOCKS).bit_length() >> 1
        return max(MIN_ROW_GROUP, min(MAX_ROW_GROUP, share))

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
            return CudaKernel(*attention_launch(nests[0]), checks=())
        members: dict[Schedule, list[Section]] = {}
        for nest in nests:
            section = schedule_nest(nest, misaligned, alone=len(nests) == 1)
            members.setdefault(section.schedule, []).append(section)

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
