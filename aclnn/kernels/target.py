"""What the planner needs to know of a device, and what it gets back."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from aclnn.dtypes import DType
from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Nest
from aclnn.kernels.ir.relocation import Relocation


class Kernel(Protocol):
    """One launch, scheduled for a device."""

    @property
    def source(self) -> str: ...

    def relocated(self, relocation: Relocation) -> Kernel:
        """The same code, with other parameters."""


@runtime_checkable
class PrintedKernel(Protocol):
    """A kernel that can say how it runs its nests."""

    @property
    def schedules(self) -> Sequence[str]:
        """One text for each nest."""


class Card(NamedTuple):
    """What a plan knows of its GPU."""

    architecture: int  # the compute capability: 90 for 9.0
    multiprocessors: int
    is_assumed: bool = False  # because the machine has no such device

    def __str__(self) -> str:
        text = f"sm_{self.architecture} with {self.multiprocessors} multiprocessors"
        return text + ", assumed since there is no such GPU here" * self.is_assumed


class Library(NamedTuple):
    """A BLAS. It sums operands of one float dtype in their compute type, and delivers either."""

    scratch_bytes: int


class ProductSizes(NamedTuple):
    """A batch that only one factor has counts among the rows or the columns."""

    batch: int
    rows: int
    columns: int
    depth: int


class Target(Protocol):
    @property
    def card(self) -> Card | None:
        """None for the CPU."""

    @property
    def alignment(self) -> int:
        """Of the workspace and of each buffer in it, in bytes."""

    @property
    def pads_maps(self) -> bool:
        """Whether its contractions read a padded copy of a map, and so test no coordinate."""

    def wants_library(self, sizes: ProductSizes, quantized: bool) -> bool:
        """Whether a library would beat its own kernel, even one that needs weights dequantised."""

    def depth_parts(self, sizes: ProductSizes) -> int:
        """Into how many shorter sums to divide those of a contraction."""

    def library(self, dtype: DType) -> Library | str:
        """What does large products of `dtype`, or the plan's note on why nothing does."""

    def attention_parts(self, attention: Attention) -> int | str:
        """In how many parts its tiled kernel does that, or the plan's note on why it cannot.

        0 means that it does better to store the scores.
        """

    def reduction_parts(self, outer: int, length: int, inner: int) -> int:
        """How many partial results to make when `outer * inner` sums have `length` terms each.

        `inner` of the sums lie side by side in memory. The answer must not depend on the number
        of threads, or results would.
        """

    def row_parts(self, outer: int, length: int, inner: int) -> int:
        """As `reduction_parts`, for rows that one kernel would otherwise walk several times."""

    def sort_span(self, rows: int, length: int, keep: int) -> int:
        """The most words of a row that one sort takes.

        Unless that is all of them, it is a power of two, or more than twice `keep`.
        """

    def row_group(self, rows: int) -> int:
        """How many of a kernel's rows to sum into one partial row."""

    def fits(self, nests: Iterable[Nest]) -> bool:
        """Whether these independent nests can share one launch. Asked of two or more."""

    def schedule(self, nests: Sequence[Nest], misaligned: Collection[int]) -> Kernel:
        """Choose the loops of one launch. A library's nest comes alone.

        An access's buffer is now a slot: a tensor's position in the call, or one past the last
        for the workspace. Any higher one is aligned, and will be relocated. `misaligned` slots
        start at no multiple of 16 bytes.
        """
