"""The two primitives of attention. The planner gives each to a tiled kernel, or opens it.

A layout is only a view, so here every tensor is [batch, heads, tokens, size]. Packed sequences lie
end to end in a batch of 1, and a paged cache has its blocks in the place of the batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

from aclnn.l0ops.graph import Node, Op, Value
from aclnn.layout import Shape

Item = TypeVar("Item")

# [B, N, Sq, Dv + 2]. With w = exp(score - peak) for the keys that a query sees, a row holds the sum
# of w * value, the sum of w, and the peak, which is the largest score.
ATTEND = Op("Attend")
# [B, Nk, N / Nk * Sq + 2 * Sk, max(D, Dv)]: the gradients of the queries, the keys and the values.
ATTEND_GRAD = Op("AttendGrad")


class Mode(NamedTuple):
    """Query i sees key j if i - `before` <= j <= i + `after`. None sets no limit."""

    queries: int  # the most that one sequence can have
    keys: int
    before: int | None = None
    after: int | None = None
    from_end: bool = False  # whether i counts so that the last query is at the last key
    packed: bool = False  # the lengths are then running totals, except those of paged keys
    scales_bias: bool = False


class Operands(NamedTuple, Generic[Item]):
    """Whatever the lengths and the table hold, nothing is read outside a tensor."""

    query: Item
    key: Item
    value: Item
    scale: Item  # one number
    # These two are [sequences, N, `Mode.queries`, `Mode.keys`], where any extent may be 1.
    bias: Item | None = None
    mask: Item | None = None  # anything but 0 hides a key
    # An entry for each sequence, or one for all.
    query_lengths: Item | None = None
    key_lengths: Item | None = None
    table: Item | None = None  # [sequences, blocks]
    # Only the gradient has the rest. The last three have one number for each query.
    grad: Item | None = None
    peak: Item | None = None
    total: Item | None = None
    projection: Item | None = None  # the sum of `grad` times the result

    def given(self) -> Mapping[str, Item]:
        return {name: each for name, each in self._asdict().items() if each is not None}


def operands_of(items: Iterable[Item], roles: Iterable[str]) -> Operands[Item]:
    return Operands(**dict(zip(roles, items, strict=True)))


def sequence_count(operands: Operands[Value], mode: Mode) -> int:
    lengths = operands.query_lengths
    return lengths.size if lengths and mode.packed else operands.query.shape[0]


def primitive(op: Op, operands: Operands[Value], shape: Shape, **attrs: object) -> Value:
    given = operands.given()
    node = Node(op, tuple(given.values()), {"roles": tuple(given), **attrs})
    return Value(node, shape, operands.query.dtype.compute)


def attend(operands: Operands[Value], mode: Mode) -> Value:
    shape = (*operands.query.shape[:3], operands.value.shape[3] + 2)
    return primitive(ATTEND, operands, shape, mode=mode)


def attend_grad(operands: Operands[Value], mode: Mode) -> Value:
    batch, heads, queries, size = operands.query.shape
    _, key_heads, keys, _ = operands.key.shape
    rows = heads // key_heads * queries + 2 * keys
    shape = batch, key_heads, rows, max(size, operands.value.shape[3])
    return primitive(ATTEND_GRAD, operands, shape, mode=mode)
