"""Writing new keys and values into a cache, in place."""

from __future__ import annotations

from aclnn.api import checks
from aclnn.api.checks import Call, check_dtype, check_shape, same
from aclnn.api.definition import operator
from aclnn.api.parameters import Auxiliary, Tensor, Updated
from aclnn.dtypes import ALL, INT32, INT64
from aclnn.errors import invalid
from aclnn.l0ops.updates import scatter_runs, scatter_slots
from aclnn.layout import with_extent
from aclnn.ops.limits import ALLOWS_EMPTY, check_not_empty


@operator("InplaceScatterUpdate", dtypes=ALL, relation=same, options=[ALLOWS_EMPTY])
def inplace_scatter_update(
    call: Call, out: Updated, indices: Auxiliary, updates: Tensor, axis: int = -2
) -> Tensor:
    """Writes each `updates[b]` into `out[b]`, starting at `indices[b]` along `axis`.

    A run that would leave `out` is not written, and is an error when it runs.
    """
    check_dtype("indices", indices.dtype, (INT32, INT64), "that of an index")
    if out.rank < 2:
        raise invalid("out", "must have rank at least 2", f"rank {out.rank}")
    dim = checks.axis("axis", axis, out.rank)
    if dim == 0:
        raise invalid("axis", "must not be the first, which counts the runs", axis)
    if (
        updates.rank != out.rank
        or with_extent(updates.shape, dim, out.shape[dim])[1:] != out.shape[1:]
        or any(updates.shape[each] > out.shape[each] for each in (0, dim))
    ):
        rule = f"must match `out`, {list(out.shape)}, but may be shorter along axes 0 and {dim}"
        raise invalid("updates", rule, f"shape {list(updates.shape)}")
    check_shape("indices", indices, updates.shape[:1], "an entry for each row of `updates`")
    check_not_empty(call, out=out, updates=updates)
    base, part = call.writes.target("out", out)
    if not updates.size:
        return out
    return call.writes.note(scatter_runs(base, indices, updates, part=part, axis=dim))


@operator("ScatterPaKvCache", dtypes=ALL, relation=same, options=[ALLOWS_EMPTY])
def scatter_pa_kv_cache(
    call: Call,
    key: Tensor,
    key_cache: Updated,
    slot_mapping: Auxiliary,
    value: Tensor,
    value_cache: Updated,
) -> tuple[Tensor, Tensor]:
    """Token t goes to the slot `slot_mapping[t]` of each paged cache.

    A cache is [blocks, block_size, heads, size]. A negative slot is skipped, and of tokens with the
    same slot the last one stays. A slot past the end is not written, and is an error when it runs.
    """
    check_dtype("slot_mapping", slot_mapping.dtype, (INT32, INT64), "that of an index")
    if key.rank != 3:
        raise invalid("key", "must be [tokens, heads, size]", f"shape {list(key.shape)}")
    if key_cache.rank != 4 or key_cache.shape[2:] != key.shape[1:]:
        rule = f"must be [blocks, block_size, {key.shape[1]}, {key.shape[2]}], to hold `key`"
        raise invalid("key_cache", rule, f"shape {list(key_cache.shape)}")
    check_shape("slot_mapping", slot_mapping, key.shape[:1], "an entry for each token")
    if value.rank != 3 or value.shape[:2] != key.shape[:2]:
        rule = f"must be [{key.shape[0]}, {key.shape[1]}, size], as `key` is"
        raise invalid("value", rule, f"shape {list(value.shape)}")
    expected = *key_cache.shape[:3], value.shape[2]
    check_shape("value_cache", value_cache, expected, "with the slots of `key_cache`")
    check_not_empty(call, key=key, key_cache=key_cache, value=value)
    limit = key_cache.shape[0] * key_cache.shape[1]
    if key.shape[0] and not limit:
        raise invalid("key_cache", "must have a slot", f"shape {list(key_cache.shape)}")

    def written(name: str, cache: Tensor, rows: Tensor) -> Tensor:
        base, part = call.writes.target(name, cache)
        if not rows.size:
            return cache
        return call.writes.note(scatter_slots(base, slot_mapping, rows, part=part))

    return written("key_cache", key_cache, key), written("value_cache", value_cache, value)
