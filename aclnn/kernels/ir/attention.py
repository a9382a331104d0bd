"""What a nest of the kind `ATTENTION` computes, which no straight-line body could say."""

from __future__ import annotations

from typing import NamedTuple

from aclnn.dtypes import DType
from aclnn.l0ops.attention.primitives import Mode, Operands
from aclnn.layout import Shape

# The rows of a gradient are padded to a multiple of this, so that whole vectors add to them.
ROW_MULTIPLE = 16


class Attention(NamedTuple):
    """One of the two primitives in `l0ops/attention/primitives.py`, done in `parts`.

    A part of the forward has some of the keys, and its own sums, total and peak for each query.
    A part of the gradient has some of the queries, and its own gradients of the keys and values.
    """

    shapes: Operands[Shape]
    dtype: DType  # of the arithmetic and the result
    mode: Mode
    parts: int = 1

    @property
    def is_gradient(self) -> bool:
        return self.shapes.grad is not None

    @property
    def key_heads(self) -> int:
        return self.shapes.key[1]

    @property
    def group(self) -> int:
        """How many heads of the query read one head of the keys."""
        return self.shapes.query[1] // self.key_heads

    @property
    def sequences(self) -> int:
        lengths = self.shapes.query_lengths
        return lengths[0] if lengths and self.mode.packed else self.shapes.query[0]

    @property
    def decodes(self) -> bool:
        """Whether sequences have one query each, or no more than that on average."""
        batch, _, tokens, _ = self.shapes.query
        return batch * tokens <= self.sequences and not self.is_gradient

    @property
    def widest_head(self) -> int:
        """Padded to `ROW_MULTIPLE`."""
        return -(-max(self.shapes.key[3], self.shapes.value[3]) // ROW_MULTIPLE) * ROW_MULTIPLE

    @property
    def result_shape(self) -> Shape:
        batch, heads, queries, _ = self.shapes.query
        if not self.is_gradient:
            return batch, heads, queries, self.parts, self.shapes.value[3] + 2
        rows = self.group * queries + self.parts * 2 * self.shapes.key[2]
        return batch, self.key_heads, rows, self.widest_head

    def __str__(self) -> str:
        mode, shift = self.mode, " + Sk - Sq" * self.mode.from_end
        words = [f"{self.sequences} x {mode.queries} queries x {mode.keys} keys"]
        words += [f"j >= i{shift} - {mode.before}"] * (mode.before is not None)
        words += [f"j <= i{shift} + {mode.after}"] * (mode.after is not None)
        words += ["packed"] * mode.packed + [f"in {self.parts} parts"] * (self.parts > 1)
        return ", ".join(words)
