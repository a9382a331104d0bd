"""Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw."""

from __future__ import annotations

from aclnn.kernels.cpu.llvm import Register

_WORD = 0xFFFFFFFF


def philox(index: Register, offset: Register, seed: Register, *, high: bool) -> Register:
    """Each word lies in the low half of a 64-bit lane, which is all that a multiplication reads."""

    def upper(x: Register) -> Register:
        return x.binary("lshr", 32)

    a, b, c, d = index, upper(index), offset, upper(offset)
    for turn in range(10):
        first, second = (a & _WORD) * 0xD2511F53, (c & _WORD) * 0xCD9E8D57
        a = upper(second) ^ (b ^ seed + turn * 0x9E3779B9)
        c = upper(first) ^ (d ^ upper(seed) + turn * 0xBB67AE85)
        b, d = second, first
    return c & _WORD | d << 32 if high else a & _WORD | b << 32
