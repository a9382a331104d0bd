"""Reading the arguments that the attention operators share, by the rules of every profile."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from aclnn.api.checks import Call, check_dtype
from aclnn.api.notes import NoteKind
from aclnn.api.parameters import Lengths
from aclnn.dtypes import BOOL, FLOATS, INT8, INT32, INT64, UINT8, Number
from aclnn.errors import brief, invalid, missing
from aclnn.l0ops.attention.primitives import Mode
from aclnn.l0ops.attention.steps import KEY_LENGTHS, QUERY_LENGTHS
from aclnn.l0ops.graph import Value, scalar
from aclnn.l0ops.movement import concat, narrow, reshape
from aclnn.l0ops.variables import derived, plain
from aclnn.layout import Shape, check_size
from aclnn.ops.attention.layouts import LAYOUTS, by_heads, check_layout, shape_of

COMPRESSED = 2048, 2048


class Arguments(NamedTuple):
    """As the user gave them. Each operator has some."""

    query: Value
    key: Value
    value: Value
    pse: Value | None
    atten_mask: Value | None
    actual_seq_qlen: Lengths | None
    actual_seq_kvlen: Lengths | None
    scale: Number | None
    layout: str
    heads: int
    pre_tokens: int | None = None
    next_tokens: int | None = None
    sparse_mode: int = 0
    num_kv_heads: int = 0
    block_table: Value | None = None
    block_size: int = 0
    trains: bool = False


class Problem(NamedTuple):
    """What a step takes."""

    query: Value
    key: Value
    value: Value
    bias: Value | None
    mask: Value | None
    query_lengths: Value | None
    key_lengths: Value | None
    table: Value | None
    scale: Number
    mode: Mode
    checked: tuple[str, ...]
    sequences: int

    @property
    def tensors(self) -> tuple[Any, ...]:
        return self[:8]

    @property
    def attrs(self) -> dict[str, Any]:
        return {"scale": self.scale, "mode": self.mode, "checked": self.checked}


def read(call: Call, given: Arguments) -> Problem:
    check_layout(given.layout, LAYOUTS)
    query, key, value = _heads(given)
    packed = given.layout == "TND"
    lengths = {QUERY_LENGTHS: given.actual_seq_qlen, KEY_LENGTHS: given.actual_seq_kvlen}
    sequences = _count_sequences(lengths) if packed else query.shape[0]
    table = _table(given, key, sequences)
    keys = table.shape[1] * key.shape[2] if table else key.shape[2]
    query_lengths, queries = _lengths(QUERY_LENGTHS, lengths, sequences, query.shape[2], packed)
    key_lengths, keys = _lengths(KEY_LENGTHS, lengths, sequences, keys, packed and not table)
    checked = tuple(name for name, each in lengths.items() if isinstance(each, Value))

    mask = _full_mask(given, one_query=queries == 1 and not packed)
    bias = given.pse and _of_rank_4("pse", given.pse)
    check_dtype("pse", bias.dtype if bias else None, FLOATS, "that of a bias")
    # Packed sequences of unknown length can be as long as the mask and the bias allow.
    extents = [each.shape for each in (mask, bias) if each and packed]
    if QUERY_LENGTHS in checked:
        queries = min([queries, *(shape[2] for shape in extents if shape[2] > 1)])
    if KEY_LENGTHS in checked and not table:
        keys = min([keys, *(shape[3] for shape in extents if shape[3] > 1)])
    scores = sequences, query.shape[1], queries, keys
    for shape in (scores, (*scores[:2], queries + 2 * keys, query.shape[3] + value.shape[3] + 2)):
        check_size("key", shape, INT64)
    may_exceed = packed or not given.trains
    mask = mask and _fitted("atten_mask", mask, given.atten_mask, scores, may_exceed)
    bias = bias and _fitted("pse", bias, given.pse, scores, may_exceed)

    before, after = _window(call, given, queries + keys)
    mode = Mode(queries, keys, before, after, given.sparse_mode >= 3, packed, given.trains)
    scale = 1 / math.sqrt(query.shape[3]) if given.scale is None else derived(float, given.scale)
    tensors = query, key, value, bias, mask, query_lengths, key_lengths, table
    return Problem(*tensors, scale, mode, checked, sequences)


def _heads(given: Arguments) -> tuple[Value, Value, Value]:
    count, layout = "head_num" if given.trains else "num_heads", given.layout
    for name, number in ((count, given.heads), ("num_kv_heads", given.num_kv_heads)):
        if number < 0:
            raise invalid(name, "must not be negative", number)
    if layout.endswith("H") and not given.heads:
        raise invalid(count, f"must be given with the layout {layout}", 0)
    for name, tensor in (("key", given.key), ("value", given.value)):
        check_dtype(name, tensor.dtype, (given.query.dtype,), "that of `query`")

    query = by_heads("query", given.query, layout, given.heads)
    batch, heads, _, size = query.shape
    if not (heads and size):
        raise invalid("query", "must have heads, and they a size", shape_of(given.query))
    if given.heads not in (0, heads):
        raise invalid(count, f"must be 0 or the {heads} heads of `query`", given.heads)
    if given.block_table is not None:
        if given.key.rank not in (3, 4):
            rule = "must be [blocks, block_size, H] or [blocks, N, block_size, D] when it is paged"
            raise invalid("key", rule, shape_of(given.key))
        layout = "BSH" if given.key.rank == 3 else "BNSD"
    key = by_heads("key", given.key, layout, size=size)
    key_heads = key.shape[1]
    if key.shape[3] != size or not key_heads or heads % key_heads:
        rule = f"must have heads of size {size}, whose number divides the {heads} of `query`"
        raise invalid("key", rule, shape_of(given.key))
    if given.num_kv_heads not in (0, key_heads):
        rule = f"must be 0 or the {key_heads} heads of `key`"
        raise invalid("num_kv_heads", rule, given.num_kv_heads)
    if given.block_table is None and key.shape[0] != batch:
        raise invalid("key", f"must have the batch of `query`, {batch}", shape_of(given.key))
    value = by_heads("value", given.value, layout, key_heads)
    if value.shape[:3] != key.shape[:3] or not value.shape[3]:
        rule = f"must differ from `key`, of {shape_of(given.key)}, only in a head's size"
        raise invalid("value", f"{rule}, which is not 0", shape_of(given.value))
    return query, key, value


def _entries(lengths: Lengths) -> int:
    return lengths.size if isinstance(lengths, Value) else len(lengths)


def _count_sequences(lengths: dict[str, Lengths | None]) -> int:
    counts = []
    for name, each in lengths.items():
        if each is None:
            raise missing(name, "is required with the layout TND")
        counts.append(_entries(each))
    if not counts[0]:
        raise invalid(QUERY_LENGTHS, "must have an entry for each sequence", "none")
    if counts[0] != counts[1]:
        rule = f"must have as many entries as `{QUERY_LENGTHS}`, {counts[0]}"
        raise invalid(KEY_LENGTHS, rule, counts[1])
    return counts[0]


def _table(given: Arguments, key: Value, sequences: int) -> Value | None:
    table = given.block_table
    if table is None:
        if given.block_size:
            raise invalid("block_size", "must be 0 without a `block_table`", given.block_size)
        return None
    check_dtype("block_table", table.dtype, (INT32, INT64), "that of an index")
    if table.rank != 2 or table.shape[0] != sequences:
        rule = f"must be a matrix with a row for each of the {sequences} sequences"
        raise invalid("block_table", rule, shape_of(table))
    if not key.size:
        raise invalid("key", "must not be empty when it is paged", shape_of(given.key))
    if given.block_size not in (0, key.shape[2]):
        rule = f"must be 0 or the {key.shape[2]} tokens in a block of `key`"
        raise invalid("block_size", rule, given.block_size)
    if given.actual_seq_kvlen is None:
        raise missing(KEY_LENGTHS, "is required with a `block_table`")
    return table


def _lengths(
    name: str, given: dict[str, Lengths | None], sequences: int, tokens: int, are_totals: bool
) -> tuple[Value | None, int]:
    """As a tensor, with the most tokens that a sequence can have."""
    lengths = given[name]
    if lengths is None:
        return None, tokens
    count = _entries(lengths)
    if count != 1 and count < sequences:
        rule = f"must have one entry, or one for each of the {sequences} sequences"
        raise invalid(name, rule, f"{count} entries")
    if isinstance(lengths, Value):
        check_dtype(name, lengths.dtype, (INT32, INT64), "that of a length")
        if lengths.rank > 1:
            raise invalid(name, "must have rank 0 or 1", shape_of(lengths))
        lengths = reshape(lengths, (count,))
        return narrow(lengths, 0, 0, sequences) if count > sequences else lengths, tokens
    lengths = lengths[:sequences]
    if not all(0 <= each <= tokens for each in lengths):
        rule = f"must hold {'running totals' if are_totals else 'lengths'} from 0 to {tokens}"
        raise invalid(name, rule, brief(list(map(plain, lengths))))
    if are_totals:
        totals = list(map(plain, lengths))
        sizes = [end - start for start, end in itertools.pairwise([0, *totals])]
        if min(sizes) < 0:
            raise invalid(name, "must hold running totals, which never fall", brief(totals))
        tokens = max(sizes)
    pieces = [scalar(each, (1,), INT64) for each in lengths]
    return concat(pieces, 0) if len(pieces) > 1 else next(iter(pieces), None), tokens


def _of_rank_4(name: str, tensor: Value) -> Value:
    if tensor.rank > 4:
        raise invalid(name, "must have rank at most 4", shape_of(tensor))
    return reshape(tensor, (1,) * (4 - tensor.rank) + tensor.shape)


def _full_mask(given: Arguments, *, one_query: bool) -> Value | None:
    """In rank 4. The causal modes read no mask."""
    mask, mode = given.atten_mask, given.sparse_mode
    if mode not in range(5):
        raise invalid("sparse_mode", "must be 0, 1, 2, 3 or 4", mode)
    if mask is None:
        if mode == 1:
            raise missing("atten_mask", "is required with a `sparse_mode` of 1")
        return None
    check_dtype("atten_mask", mask.dtype, (BOOL, UINT8, INT8), "in which true hides a key")
    if mode >= 2:
        if _of_rank_4("atten_mask", mask).shape != (1, 1, *COMPRESSED):
            rule = f"must be None or the compressed {list(COMPRESSED)} in `sparse_mode` {mode}"
            raise invalid("atten_mask", rule, shape_of(mask))
        return None
    if mask.rank == 3 or (mask.rank == 2 and one_query):
        return reshape(mask, (mask.shape[0], *(1,) * (4 - mask.rank), *mask.shape[1:]))
    return _of_rank_4("atten_mask", mask)


def _fitted(name: str, tensor: Value, given: Value | None, scores: Shape, exceeds: bool) -> Value:
    """Where its last two extents may be larger than those of the scores, the corner is read."""
    for axis, (own, wanted) in enumerate(zip(tensor.shape, scores)):
        if exceeds and axis >= 2 and own > max(wanted, 1):
            tensor = narrow(tensor, axis, 0, wanted)
        elif own not in (1, wanted):
            rule = f"must broadcast to the scores, [B, N, Sq, Sk] = {list(scores)}"
            raise invalid(name, rule, shape_of(given or tensor))
    return tensor


def _window(call: Call, given: Arguments, reach: int) -> tuple[int | None, int | None]:
    """How far a query sees before and after its own place. No key is further than `reach`."""
    mode, before, after = given.sparse_mode, given.pre_tokens, given.next_tokens
    if mode in (2, 3):
        return None, 0
    if mode == 4 and before is not None and after is not None and before + after < 0:
        raise invalid("pre_tokens", f"must be at least -`next_tokens`, {-after}", before)
    before, after = (
        None if each is None or each >= reach else max(each, -reach) for each in (before, after)
    )
    if mode == 4 or (mode == 0 and given.atten_mask):
        return before, after
    if (before, after) != (None, None):
        note = "`pre_tokens` and `next_tokens` are ignored here. A window needs `sparse_mode` 4"
        call.note(NoteKind.CAVEAT, note)
    return None, None
