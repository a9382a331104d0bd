"""int4, eight to an int32, for the references and the oracles. Both go by the bytes in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from aclnn.selftest.oracles import torch
from aclnn.selftest.rows import Array


def packed(values: Array) -> Array:
    """Along the last axis. Of two values in a byte, the first is in the lower half."""
    if values.shape[-1] % 8:
        raise ValueError("the last extent must be a multiple of 8")
    halves = values.astype(np.int64) % 16
    words = (halves[..., ::2] + 16 * halves[..., 1::2]).astype(np.uint8, order="C")
    return np.frombuffer(words.tobytes(), "<i4").reshape(*values.shape[:-1], values.shape[-1] // 8)


def unpacked(words: Array, axis: int) -> Array:
    words = np.moveaxis(words, axis, -1)
    pairs = np.frombuffer(words.astype("<i4").tobytes(), np.uint8).astype(np.int64)
    halves = np.stack([pairs % 16, pairs // 16], -1).reshape(*words.shape[:-1], 8 * words.shape[-1])
    return np.moveaxis(np.where(halves < 8, halves, halves - 16), -1, axis)


def torch_packed(values: Any) -> Any:
    nibbles = values.long().unflatten(-1, (values.shape[-1] // 8, 8)) & 15
    return (nibbles << torch.arange(0, 32, 4)).sum(-1).int()


def torch_unpacked(words: Any, axis: int) -> Any:
    nibbles = words.movedim(axis, -1)[..., None] >> torch.arange(0, 32, 4) & 15
    return ((nibbles ^ 8) - 8).flatten(-2).movedim(-1, axis)
