"""What the chips demand of attention, beyond the rules of every profile."""

from __future__ import annotations

from aclnn.api.checks import Call, check_dtype
from aclnn.api.notes import NoteKind
from aclnn.dtypes import BOOL, INT8, INT32, UINT8
from aclnn.errors import invalid
from aclnn.l0ops.attention.steps import KEY_LENGTHS, QUERY_LENGTHS
from aclnn.ops.attention.arguments import COMPRESSED, Arguments, Problem
from aclnn.ops.attention.layouts import LAYOUTS, check_layout, shape_of
from aclnn.platform.declarations import Option

_HERE = " on this chip"

OF_ALL = (
    Option("layouts", LAYOUTS, "The accepted layouts, as words"),
    Option(
        "free_masks",
        True,
        "If false, `atten_mask`, `pse` and `block_table` must have the vendor's shapes and "
        "dtypes, and the causal modes need a mask",
    ),
    Option("tensor_lengths", True, "If false, a length that is a tensor gets a note"),
    Option("max_head_size", 0, "The largest size of a head"),
    Option(
        "value_sizes",
        "any",
        'The sizes that a value head may have: "any"; "narrower" for at most that of a key '
        'head; "paired" for the same, or 128 with keys of 192; or "small" for paired sizes, '
        "or both up to 128 without paging",
    ),
)
OF_TRAINING = (*OF_ALL, Option("padded_lengths", True, "Whether lengths may be given outside TND"))
OF_INFERENCE = (
    *OF_ALL,
    Option("max_batch", 0, "The most sequences in a batch"),
    Option("max_batch_in_bsh", 0, "Replaces `max_batch` in the layout BSH"),
    Option(
        "max_batch_unaligned",
        0,
        "The most sequences when Sq is above 1 and the head size is no multiple of 16",
    ),
    Option("max_heads", 0, "The most query heads"),
    Option("max_group", 0, "The most query heads for each key head"),
    Option("max_tokens", 0, "The most tokens in a sequence"),
    Option("max_keys_of_one_query", 0, "The most keys when Sq is 1"),
    Option("head_multiple", 1, "The size of a head must be a multiple of this"),
    Option(
        "free_groups",
        True,
        "If false, grouped-query attention is limited to heads of up to 128, and to BNSD, or "
        "BSH and BSND when paged",
    ),
    Option("extras", True, "Whether `pse`, lengths and a `sparse_mode` are accepted"),
    Option("matrix_masks", True, "Whether a full mask may have rank 2, outside TND"),
    Option(
        "one_query_has_modes",
        True,
        "If false, the mode, the window and `actual_seq_qlen` are ignored when Sq is 1, "
        "outside TND",
    ),
    Option("any_packed_size", True, "If false, TND gets a note unless the head size is 128 or 192"),
)
OF_PAGING = (
    Option(
        "max_block_size",
        0,
        "The largest block of a paged cache when Sq is 1. With any limit, blocks must also be "
        "multiples of 16",
    ),
    Option(
        "max_prefill_block_size",
        0,
        "The largest block when Sq is above 1. With any limit, blocks must also be multiples "
        "of 128",
    ),
    Option(
        "free_blocks",
        "",
        'When blocks may be any multiple of 16 up to 1024: "TND" for that layout, or "sizes" '
        "for heads of 64 or 128",
    ),
    Option("max_token_width", 0, "The largest last extent of a paged cache of rank 3"),
    Option("layouts_of_paged_heads", LAYOUTS, "The layouts that accept a paged cache of rank 4"),
)


def as_the_chip_reads(call: Call, given: Arguments) -> Arguments:
    """Some chips have a kernel for one query that knows no modes."""
    layout, query = given.layout, given.query
    if call.option("one_query_has_modes", True) or "S" not in layout or query.rank != len(layout):
        return given
    if query.shape[layout.index("S")] != 1 or given.sparse_mode not in range(5):
        return given
    has_window = (given.pre_tokens, given.next_tokens) != (None, None)
    misreads_mask = given.sparse_mode >= 2 and given.atten_mask is not None
    if given.sparse_mode == 2 or has_window or misreads_mask or given.actual_seq_qlen is not None:
        note = f"with one query, this chip ignores the mode, the window and `{QUERY_LENGTHS}`"
        note += ". Pass it no compressed mask" * misreads_mask
        call.note(NoteKind.CAVEAT, note)
    mask = given.atten_mask
    if misreads_mask and mask and mask.shape[-2:] == COMPRESSED:
        mask = None  # what the chip then makes of it is not recorded
    return given._replace(
        atten_mask=mask, sparse_mode=0, pre_tokens=None, next_tokens=None, actual_seq_qlen=None
    )


def check_limits(call: Call, given: Arguments, problem: Problem) -> None:
    check_layout(given.layout, call.option("layouts"), _HERE)
    _check_head_sizes(call, problem)
    if not call.option("free_masks"):
        _check_masks(call, given, problem)
    if problem.checked and not call.option("tensor_lengths"):
        note = "this chip takes lengths as lists on the host, and plans again for each"
        call.note(NoteKind.CAVEAT, note)
    if not (problem.mode.packed or call.option("padded_lengths", True)):
        _check_absent(given, "outside TND", QUERY_LENGTHS, KEY_LENGTHS)
    if not given.trains:
        _check_inference(call, given, problem)
    if problem.table:
        _check_paging(call, given, problem)


def _check_absent(given: Arguments, where: str, *names: str) -> None:
    for name in names:
        if getattr(given, name) is not None:
            raise invalid(name, f"must be None {where}".rstrip() + _HERE, "one")


def _check_limit(call: Call, key: str, name: str, what: str, extent: int) -> None:
    if (limit := call.option(key)) and extent > limit:
        raise invalid(name, f"must have at most {limit} {what}{_HERE}", extent)


def _check_head_sizes(call: Call, problem: Problem) -> None:
    size, value_size = problem.key.shape[3], problem.value.shape[3]
    _check_limit(call, "max_head_size", "query", "elements in a head", size)
    is_paired = size == value_size or (size, value_size) == (192, 128)
    is_small = max(size, value_size) <= 128 and problem.table is None
    rules = {
        "narrower": (value_size <= size, "at most the size of"),
        "paired": (is_paired, "the size of"),
        "small": (is_paired or is_small, "the size of"),
    }
    holds, relation = rules.get(call.option("value_sizes"), (True, ""))
    if not holds:
        rule = f"must have heads of {relation} those of `key`, {size},{_HERE}"
        raise invalid("value", rule, value_size)


def _check_masks(call: Call, given: Arguments, problem: Problem) -> None:
    batch, heads, mode = problem.sequences, problem.query.shape[1], problem.mode
    if pse := given.pse:
        check_dtype("pse", pse.dtype, (given.query.dtype,), f"that of `query`,{_HERE}")
        shapes = [(each, heads, mode.queries, mode.keys) for each in (batch, 1)]
        if pse.shape not in shapes + [(batch, heads, 1, mode.keys)] * given.trains:
            raise invalid("pse", f"must be [B or 1, N, Sq, Sk]{_HERE}", shape_of(pse))
    if table := given.block_table:
        check_dtype("block_table", table.dtype, (INT32,), _HERE.lstrip())
    mask = given.atten_mask
    if mask is None:
        if given.sparse_mode:
            rule = f"must be the compressed [2048, 2048] in `sparse_mode` {given.sparse_mode}"
            raise invalid("atten_mask", rule + _HERE, None)
        return
    check_dtype(
        "atten_mask", mask.dtype, (BOOL, UINT8, *[INT8] * (not given.trains)), _HERE.lstrip()
    )
    if given.sparse_mode >= 2:
        allowed, rule = mask.rank == 2 or not given.trains, "must have rank 2"
    elif given.trains:
        leading = [(), *[(1, 1), (batch, 1), (batch, heads)] * (not mode.packed)]
        allowed = mask.shape in [(*each, mode.queries, mode.keys) for each in leading]
        rule = "must be [Sq, Sk]" + ", or that after [1, 1], [B, 1] or [B, N]" * (not mode.packed)
    else:
        matrix = call.option("matrix_masks") and not mode.packed
        allowed = mask.rank == 3 or mask.shape[1:-2] == (1,) or (mask.rank == 2 and matrix)
        allowed = allowed and mask.shape[-2] >= mode.queries and mask.shape[-1] >= mode.keys
        rule = "must be [B or 1, Sq, Sk] or [B or 1, 1, Sq, Sk]" + ", or [Sq, Sk]" * matrix
    if not allowed:
        raise invalid("atten_mask", rule + _HERE, shape_of(mask))


def _check_inference(call: Call, given: Arguments, problem: Problem) -> None:
    (_, heads, _, size), mode, batch = problem.query.shape, problem.mode, problem.sequences
    group = heads // problem.key.shape[1]
    in_bsh = given.layout == "BSH" and call.option("max_batch_in_bsh")
    _check_limit(call, "max_batch_in_bsh" if in_bsh else "max_batch", "query", "sequences", batch)
    _check_limit(call, "max_heads", "query", "heads", heads)
    _check_limit(call, "max_group", "query", "heads for each of `key`", group)
    _check_limit(call, "max_tokens", "query", "tokens in a sequence", mode.queries)
    _check_limit(call, "max_tokens", "key", "tokens in a sequence", mode.keys)
    if mode.queries == 1:
        _check_limit(call, "max_keys_of_one_query", "key", "tokens for one query", mode.keys)
    elif size % 16:
        what = "sequences with heads that are no multiple of 16"
        _check_limit(call, "max_batch_unaligned", "query", what, batch)
    if size % (multiple := call.option("head_multiple") or 1):
        raise invalid("query", f"must have heads of a multiple of {multiple}{_HERE}", size)
    if group > 1 and not call.option("free_groups"):
        if size > 128:
            raise invalid("query", f"must have grouped heads of at most 128{_HERE}", size)
        where = f" for grouped heads{' in a paged cache' * bool(problem.table)}{_HERE}"
        check_layout(given.layout, "BSH BSND" if problem.table else "BNSD", where)
    if not call.option("extras"):
        _check_absent(given, "", "pse", QUERY_LENGTHS, KEY_LENGTHS)
        if given.sparse_mode:
            raise invalid("sparse_mode", f"must be 0{_HERE}", given.sparse_mode)
    if mode.packed and size not in (128, 192) and not call.option("any_packed_size"):
        note = "for TND on this chip, the vendor's manual lists only heads of 128 and 192"
        call.note(NoteKind.CAVEAT, note)


def _check_paging(call: Call, given: Arguments, problem: Problem) -> None:
    _, _, tokens, size = problem.key.shape
    if given.key.rank == 3:
        _check_limit(call, "max_token_width", "key", "elements in a token", given.key.shape[2])
    else:
        where = f" with a paged cache of rank 4{_HERE}"
        check_layout(given.layout, call.option("layouts_of_paged_heads"), where)
    multiple, limit = 16, call.option("max_block_size")
    if {"TND": problem.mode.packed, "sizes": size in (64, 128)}.get(call.option("free_blocks")):
        limit = 1024
    elif problem.mode.queries > 1:
        multiple, limit = 128, call.option("max_prefill_block_size")
    if limit and (tokens % multiple or tokens > limit):
        rule = f"must have blocks of a multiple of {multiple} tokens, up to {limit},{_HERE}"
        raise invalid("key", rule, tokens)
