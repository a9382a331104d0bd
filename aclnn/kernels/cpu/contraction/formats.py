"""How a right factor's slivers are stored, and turning them into floats."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.dtypes import DType
from aclnn.kernels.cpu.llvm import Register, join
from aclnn.kernels.cpu.math.conversions import convert, element_of

NIBBLES = 8  # in an int32


class Int4(enum.Enum):
    """Along which axis each int32 holds eight values."""

    NONE = "none"
    DEPTH = "depth"
    COLUMNS = "columns"


class Format(NamedTuple):
    """The factor is `(stored + shift) * scale`, where those two change only between runs."""

    stored: DType
    int4: Int4 = Int4.NONE
    shifted: bool = False
    scaled: bool = False
    # Of an integer product: the terms that one instruction takes already lie side by side.
    interleaved: bool = False

    @property
    def depth_per_row(self) -> int:
        return NIBBLES if self.int4 is Int4.DEPTH else 1

    @property
    def columns_per_element(self) -> int:
        return NIBBLES if self.int4 is Int4.COLUMNS else 1

    def widened(self, row: Register, columns: range, step: int, dtype: DType) -> Register:
        """Those columns of a sliver's row, unshifted and unscaled. `step` counts the depth."""
        element, function = element_of(self.stored), row.function
        if self.int4 is Int4.COLUMNS:
            first, last = columns[0] // NIBBLES, columns[-1] // NIBBLES
            words = row.offset(first, element).load(element, last - first + 1)
            words = words.shuffle([column // NIBBLES - first for column in columns])
            shifts = function.vector([28 - 4 * (each % NIBBLES) for each in columns], element)
            return convert((words << shifts) >> 28, self.stored, dtype)
        vector = row.offset(columns.start, element).load(element, len(columns))
        if self.int4 is Int4.DEPTH:
            vector = (vector << 28 - 4 * (step % NIBBLES)) >> 28
        return vector if self.stored is dtype else convert(vector, self.stored, dtype)

    def __str__(self) -> str:
        name = str(self.stored) if self.int4 is Int4.NONE else f"int4 along the {self.int4.value}"
        return (
            name
            + ", interleaved" * self.interleaved
            + ", shifted" * self.shifted
            + ", scaled" * self.scaled
        )


def interleaved(rows: Sequence[Register]) -> Register:
    """The first element of each, then the second of each, and so on."""
    lanes = rows[0].lanes
    return join(rows).shuffle([lane + n * lanes for lane in range(lanes) for n in range(len(rows))])
