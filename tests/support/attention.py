"""The interpreter's meaning of an attention nest. All the work goes into the first part."""

import numpy as np

from aclnn.kernels.attention import tensors_of


def _addresses(access, shape):
    steps = (stride * axis for stride, axis in zip(access.strides, np.indices(shape)))
    return np.asarray(access.offset + sum(steps))


def _span(lengths, number, tokens, longest, are_totals):
    if lengths is None:
        return np.arange(longest)
    if not are_totals:
        return np.arange(np.clip(lengths[number % lengths.size], 0, longest))
    start, stop = np.clip([0, *lengths][number : number + 2], 0, tokens)
    return np.arange(start, min(stop, start + longest))


def _sequences(attention, given, scale):
    """For each: its batch, its tokens, its keys and values by head, and its scores."""
    mode, table, key = attention.mode, given.get("table"), given["key"]
    for number in range(attention.sequences):
        batch, tokens = number * (not mode.packed), given["query"].shape[2]
        rows = _span(given.get("query_lengths"), number, tokens, mode.queries, mode.packed)
        are_totals = mode.packed and table is None
        columns = _span(given.get("key_lengths"), number, key.shape[2], mode.keys, are_totals)
        pages = np.full(columns.size, batch)
        if table is not None:
            pages, columns = table[number, columns // key.shape[2]], columns % key.shape[2]
        exists = (pages >= 0) & (pages < key.shape[0])
        keys, values = (
            np.where(exists[:, None, None], given[role][pages * exists, :, columns], 0)
            .swapaxes(0, 1)
            .repeat(attention.group, 0)
            for role in ("key", "value")
        )
        i, j = np.ogrid[: rows.size, : columns.size]
        bias, mask = (
            given[role][number % len(given[role]), :, : rows.size, : columns.size]
            if role in given
            else 0
            for role in ("bias", "mask")
        )
        scores = given["query"][batch][:, rows] @ keys.swapaxes(1, 2) * scale
        scores += bias * (scale if mode.scales_bias else 1)
        ahead = j - i - (columns.size - rows.size) * mode.from_end
        hidden = np.not_equal(mask, 0) | (mode.before is not None and ahead < -mode.before)
        hidden = hidden | (mode.after is not None and ahead > mode.after)
        yield batch, rows, columns, keys, values, np.where(hidden, -np.inf, scores)


def _forward(attention, given, scale, result):
    result[..., -1] = -np.inf
    for batch, rows, _, _, values, scores in _sequences(attention, given, scale):
        peak = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
        state = weights @ values, weights.sum(-1, keepdims=True), peak
        result[batch, :, :, 0][:, rows] = np.concatenate(state, -1)


def _gradient(attention, given, scale, result):
    heads, group, tokens = attention.key_heads, attention.group, given["query"].shape[2]
    for batch, rows, columns, keys, values, scores in _sequences(attention, given, scale):
        query, grad, peak, total, projection = (
            given[role][batch][:, rows] for role in ("query", "grad", "peak", "total", "projection")
        )
        weights = np.where(total <= 0, 0, np.exp(scores - peak) / total)
        slopes = weights * (grad @ values.swapaxes(1, 2) - projection) * scale
        own = (np.arange(group)[:, None] * tokens + rows).ravel()
        size = keys.shape[2]
        result[batch][:, own, :size] = (slopes @ keys).reshape(heads, own.size, size)
        for order, terms in enumerate(
            (slopes.swapaxes(1, 2) @ query, weights.swapaxes(1, 2) @ grad)
        ):
            places = group * tokens + order * given["key"].shape[2] + columns
            sums = terms.reshape(heads, group, *terms.shape[1:]).sum(1)
            result[batch][:, places, : terms.shape[2]] = sums


def interpret_attention(nest, memories):
    attention, tensors, given = nest.attention, tensors_of(nest), {}
    target = tensors.pop("result")
    for role, access in tensors.items():
        places = _addresses(access, getattr(attention.shapes, role))
        values = memories[access.buffer].read(places, access.dtype)
        given[role] = values.astype(np.float64 if access.dtype.is_float else np.int64)
    result, (scale,) = np.zeros(attention.result_shape), nest.scalars
    compute = _gradient if attention.is_gradient else _forward
    compute(attention, given, scale.dtype.from_bits(scale.bits), result)
    places = _addresses(target, result.shape).ravel()
    memories[target.buffer].write(places, target.dtype, result.ravel())
