"""A nest's schedule: the shape of its code, without any size.

A thread holds `items` packs at a time, all loaded before any is used. A pack is `lanes` adjacent
elements along the vector axis, moved by one instruction where alignment allows. A row belongs to a
team of threads, whose size is a run-time argument so that few kernels serve all lengths.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from aclnn.dtypes import DType
from aclnn.kernels.contraction import Axes, Product
from aclnn.kernels.ir.loops import Body, Store
from aclnn.kernels.ir.row_passes import passes_before, varying, worth_keeping
from aclnn.layout import Shape

THREADS = 256
LONG_ROW_THREADS = 512
MAX_THREADS = 1024
# A launch that cannot fill the card is spread until its blocks have only so many each.
MIN_BLOCK_ELEMENTS = 512
# A transposed access uses whole sectors when neighbouring threads cover this many rows.
TILE_HEIGHT = 32
# What a block sorts in shared memory.
SORTED_WORDS = 2048
# The cost of loading a value and widening it, and the registers for values that cost little more.
WIDENING_COST, MAX_CHEAP_KEPT = 2, 32


class Style(enum.Enum):
    MAP = "map"
    TILES = "tiles"  # a map with an access that runs across the vector axis
    ROWS = "rows"  # packs lie along the reduced row, and a team's threads are neighbours
    COLUMNS = "columns"  # packs lie across rows that are side by side, as do neighbouring threads
    SCATTER = "scatter"  # an ordered scatter, with a thread for each row
    WARP_SCATTER = "warp_scatter"  # likewise with a warp, whose lanes take neighbouring points
    SCAN = "scan"  # a team walks a row from its start, an element for each thread at a time
    SORT = "sort"  # a team holds a row in shared memory
    PRODUCT = "product"  # a matrix product, in tiles that pass through shared memory
    STREAM = "stream"  # a matrix product with few rows, whose weights go straight to registers


class Stride(enum.Enum):
    """How an access moves along the vector axis."""

    STILL = "still"
    VECTOR = "vector"  # by one element, with every pack aligned
    OTHER = "other"


class AccessPattern(NamedTuple):
    """What the code depends on, of one access."""

    dtype: DType
    stride: Stride
    in_row: bool  # whether it moves along a reduced axis; true throughout a map
    is_position: bool = False
    is_status: bool = False
    # An earlier access that moves as this one does, and whose address this one starts from.
    follows: int | None = None
    # How many elements on it lies, if so few that the code spells them. Otherwise an argument.
    distance: int | None = None
    is_shared: bool = False  # whether all rows have the same, as they have a norm's weights


class Fetch(NamedTuple):
    """How a thread gets a load's or an index's elements within its tile of a streamed product."""

    value: int
    axes: Axes  # each of whose points has an address of its own
    # Along these, a load is one aligned vector. An index that has one is just that coordinate.
    run: Axes


class Stream(NamedTuple):
    """A product that streams its right factor."""

    sides: Shape  # of what a thread multiplies in one step, along each axis
    rows: Axes
    fetches: tuple[Fetch, ...]
    width: int  # how many teams a block has, each with a tile of results
    along_depth: bool  # whether a team's threads are neighbours
    in_fours: bool  # whether one instruction sums four products of int8


class Schedule(NamedTuple):
    """All that a nest's code depends on. The outer axes count rows, and the inner make up one."""

    body: Body
    style: Style
    accesses: tuple[AccessPattern, ...]
    outer_axes: int
    inner_axes: int
    lanes: int
    ragged: bool  # whether the last pack along the vector axis may be short
    items: int = 1
    threads: int = THREADS
    resident: bool = False  # whether a team holds its whole row in registers
    wide: bool = False  # whether indices need 64 bits
    products: tuple[Product, ...] = ()
    # In tiles, the factors of which neighbouring threads load neighbouring terms of one sum.
    along_depth: frozenset[int] = frozenset()
    stream: Stream | None = None
    team: int = 0  # its size, where knowing that saves enough to be worth a kernel of its own

    @property
    def grouped(self) -> bool:
        return any(store.is_partial_sum for store in self.body.stores)

    @property
    def distant(self) -> list[int]:
        """The accesses whose distance from the one that they follow is an argument."""
        return [
            number
            for number, pattern in enumerate(self.accesses)
            if pattern.follows is not None and pattern.distance is None
        ]

    @property
    def vector_axis(self) -> int:
        return self.outer_axes - 1 + (self.inner_axes if self.style is Style.ROWS else 0)

    @property
    def tile_width(self) -> int:
        """In packs."""
        return 4 if self.lanes > 1 else 8

    @property
    def in_row(self) -> set[int]:
        """The instructions that change within a row."""
        moving = {number for number, pattern in enumerate(self.accesses) if pattern.in_row}
        return varying(self.body, moving)

    @property
    def partials(self) -> int:
        """How many partial results a thread keeps of a reduction."""
        has_short_sums = self.resident and self.style is Style.ROWS and self.lanes >= 8
        return 2 if has_short_sums else self.lanes

    @property
    def early_sums(self) -> list[Store]:
        """The partial sums that a resident row adds in its first pass, which frees registers."""
        waits = passes_before(self.body)
        summed = (store for store in self.body.stores if store.is_partial_sum)
        return [each for each in summed if self.resident and any(waits) and not waits[each.value]]

    @property
    def kept(self) -> list[int]:
        """The values of a resident row that one pass leaves in registers for a later one."""
        early = self.early_sums
        late = (store for store in self.body.stores if store not in early)
        final = [store.value for store in late if self.accesses[store.access].in_row]
        if self.style is Style.ROWS and self.lanes >= 8:
            # A 16-bit row has few instructions to spare, so it keeps cheap values too if they fit.
            eager = worth_keeping(self.body, self.in_row, final, (), WIDENING_COST)
            if len(eager) * self.items * self.lanes <= MAX_CHEAP_KEPT:
                return eager
        return worth_keeping(self.body, self.in_row, final, ())
