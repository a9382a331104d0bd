"""All that an attention kernel's code depends on, and the parameters that carry the rest.

The queries of a head's whole group are the *columns* of a task: column c is query c // group, in
the head c % group. So one pass over the keys serves them all.
"""

from __future__ import annotations

import enum
from typing import Generic, NamedTuple, TypeVar

from aclnn.dtypes import DType
from aclnn.kernels.cpu.contraction.formats import Format
from aclnn.kernels.cpu.contraction.microkernel import HEIGHT, Microkernel, widest_sliver
from aclnn.kernels.cpu.machine import Machine

Word = TypeVar("Word")

# After `Sizes` and `Tiles`, each of these has a slot, an offset and four strides, in bytes.
ROLES = (
    *("query", "key", "value", "bias", "mask", "query_lengths", "key_lengths", "table"),
    *("grad", "peak", "total", "projection", "result"),
)
STRIDES = 4
# A table of addresses may be written this far past its end.
TABLE_SLACK = 32


class Style(enum.Enum):
    PANELS = "panels of queries"  # vectors run across the columns
    DECODING = "one query"  # vectors run along a head
    GRADIENT = "gradient"


class AttentionSchedule(NamedTuple):
    style: Style
    dtype: DType  # of the queries, keys and values
    bias: DType | None
    has_mask: bool
    grad: DType | None = None
    # Only for decoding: how many columns share each load, and whether keys and values need no copy.
    height: int = 0
    in_place: bool = False

    def microkernel(self, machine: Machine) -> Microkernel:
        sums = self.dtype.compute
        return Microkernel(sums, Format(sums), widest_sliver(sums, machine))

    def panel(self, machine: Machine) -> int:
        """How many columns go through the softmax together. Fewer skip more hidden keys."""
        kernel = self.microkernel(machine)
        tile = kernel.sliver * kernel.slivers(HEIGHT, machine)
        return max(tile, 64 if self.style is Style.GRADIENT else 32)


class Sizes(NamedTuple, Generic[Word]):
    microkernel: Word  # an address, which the runtime fills in
    scale: Word
    scales_bias: Word
    key_heads: Word
    group: Word
    size: Word
    value_size: Word
    sequences: Word
    packed: Word
    query_tokens: Word  # in the tensor
    key_tokens: Word  # in the tensor, or in one page of it
    pages: Word
    most_queries: Word
    most_keys: Word
    before: Word
    after: Word
    from_end: Word
    # The bytes in an entry, or 0 where there is no such tensor.
    query_length_bytes: Word
    key_length_bytes: Word
    table_bytes: Word
    parts: Word
    block_columns: Word
    block_keys: Word
    # In bytes, between the rows of a tile that hold a head, and those that hold a block of keys.
    head_pitch: Word
    line_pitch: Word


class Tiles(NamedTuple, Generic[Word]):
    """Where each lies in a thread's scratch."""

    # Tables of addresses: the microkernel's, then by key, then by column.
    rows: Word
    offsets: Word
    slivers: Word
    key_table: Word
    value_table: Word
    query_table: Word
    bias_table: Word
    mask_table: Word
    grad_table: Word
    result_table: Word
    zeros: Word  # the key and the value of a page that does not exist
    # By column.
    places: Word  # how many queries after the first column's
    peaks: Word
    totals: Word
    factors: Word  # what earlier sums shrink by, or in the gradient the projections
    # A row for each key.
    keys: Word
    values: Word
    scores: Word
    slopes: Word
    # A row for each column.
    queries: Word
    grads: Word
    bias_lines: Word
    mask_lines: Word
    # Transposed, one panel after another.
    query_panels: Word
    grad_panels: Word
    sums: Word


class AttentionSection(NamedTuple):
    """One attention, ready to run."""

    schedule: AttentionSchedule
    sizes: Sizes[int]
    parameters: bytes
    units: int
    work: int
    pointers: tuple[int, ...]  # the word of each slot, which its offset follows
    scalars: tuple[tuple[int, int], ...]  # the word of each among `parameters`, and its identity
    microkernels: tuple[tuple[int, Microkernel], ...]  # each with the word that takes its address

    @property
    def calls(self) -> int:
        return self.units

    def __str__(self) -> str:
        sizes = self.sizes
        return (
            f"attention by {self.schedule.style.value}: {self.units} tasks, in blocks of "
            f"{sizes.block_columns} queries and {sizes.block_keys} keys"
        )
