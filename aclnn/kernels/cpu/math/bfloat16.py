"""Between float32 and bfloat16, which is its upper half.

Without AVX-512, moving halves between lanes costs more than rounding them. Where the order of the
lanes does not matter, the `paired` forms avoid that: a float32 vector then holds, for each register
of bfloat16, a register of its even elements and then one of its odd elements.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from aclnn.kernels.cpu.llvm import BITS, Register, Variable, join

_SUBNORMAL = 0x20  # of vfpclassps
# Orders for vpshufb, which works within each 16 bytes and reads -1 as a zero.
_TO_UPPER_HALVES = [byte for lane in range(8) for byte in (-1, -1, 2 * lane, 2 * lane + 1)]
_LOWER_THEN_UPPER = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15] * 2


def widen(x: Register) -> Register:
    if x.function.machine.has_avx512 and x.lanes >= 32:
        return join([_widen_avx512(piece, half) for piece in x.pieces(32) for half in (0, 16)])
    if x.function.machine.lanes != 8 or x.lanes < 16:
        return (x.cast("zext", "i32") << 16).cast("bitcast", "float")
    # A load fills both halves of a register for nothing, which leaves one instruction.
    twice = (_view(piece, "i64").shuffle([0, 1, 0, 1]) for piece in x.pieces(8))
    return join([_view(_shuffle_bytes(each, _TO_UPPER_HALVES), "float") for each in twice])


def narrow(x: Register) -> Register:
    """To the nearest, and to even on a tie."""
    machine = x.function.machine
    if machine.has_avx512 and "avx512bf16" in machine.features and x.lanes >= 32:
        return _narrow_avx512(x)
    if machine.lanes == 8 and x.lanes >= 16:
        return join([_narrow_avx2(first, second) for first, second in _register_pairs(x)])
    return upper_half(rounded_bits(x))


def upper_half(x: Register) -> Register:
    """For a value that needs no rounding."""
    return _view(x, "i16").shuffle(range(1, 2 * x.lanes, 2))


def rounded_bits(x: Register) -> Register:
    """Integers whose upper halves are the nearest bfloat16."""
    bits = x.bits()
    rounded = bits + 0x7FFF + ((bits >> 16) & 1)
    if x.function.machine.has_avx512:
        return x.compare("uno", 0).choose(0x7FC00000, rounded)
    return rounded | _ones_if_nan(x)


def widen_paired(x: Register) -> Register:
    words = _view(x, "i32").pieces(x.function.machine.lanes)
    halves = [half for pair in words for half in (pair << 16, pair & 0xFFFF0000)]
    return join(halves).cast("bitcast", "float")


def narrow_paired(x: Register, *, exact: bool) -> Register:
    """`exact` promises that no value needs rounding."""
    results = []
    for even, odd in _register_pairs(x):
        upper = _alternate(even.bits().binary("lshr", 16), odd)
        if not exact:
            lower = _alternate(even, odd.bits() << 16)
            upper = _round(upper, lower) | _alternate(_ones_if_nan(even), _ones_if_nan(odd))
        results.append(upper)
    return join(results)


def _narrow_avx2(first: Register, second: Register) -> Register:
    a, b = (_view(_shuffle_bytes(each, _LOWER_THEN_UPPER), "i64") for each in (first, second))
    lower, upper = (_view(a.shuffle([k, k + 4, k + 2, k + 6], b), "i16") for k in (0, 1))
    masks = [_ones_if_nan(first), _ones_if_nan(second)]
    result = _round(upper, lower) | first.function.call("i16", 16, "llvm.x86.avx2.packssdw", masks)
    return _view(_view(result, "i64").shuffle([0, 2, 1, 3]), "i16")


def _widen_avx512(x: Register, first: int) -> Register:
    """Half of a register, with one masked permutation."""
    function, name = x.function, "llvm.x86.avx512.permvar.hi.512"
    order = function.vector([first + lane // 2 for lane in range(32)], "i16")
    # With a mask that it can see, LLVM would pick the slower permutation of two registers.
    upper = function.hidden_mask([lane % 2 for lane in range(32)])
    return _view(upper.choose(function.call("i16", 32, name, [x, order]), 0), "float")


def _narrow_avx512(x: Register) -> Register:
    function, pieces = x.function, x.pieces(16)
    name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    pairs = [function.call("bfloat", 32, name, [b, a]) for a, b in zip(pieces[::2], pieces[1::2])]
    result = Variable(join([pair.cast("bitcast", "i16") for pair in pairs]))
    # That instruction flushes subnormal numbers to zero.
    classes = function.constant(_SUBNORMAL, "i32")
    found = [
        function.call("i1", 16, "llvm.x86.avx512.fpclass.ps.512", [each, classes])
        for each in pieces
    ]
    with function.when(functools.reduce(Register.__or__, found).any(), rarely=True):
        result.set(upper_half(rounded_bits(x)))
    return result.get()


def _round(upper: Register, lower: Register) -> Register:
    """In 16-bit lanes. Up from a lower half of 0x8000 if the upper is odd, and else from 0x8001."""
    return upper - (lower.intrinsic("usub.sat", ~upper & 1) >> 15)


def _ones_if_nan(x: Register) -> Register:
    """All ones is a NaN, whatever rounding made of the payload."""
    return x.compare("uno", x).cast("sext", "i32")


def _alternate(lower: Register, upper: Register) -> Register:
    """The lower halves of one vector's lanes, and the upper halves of the other's."""
    lower, upper = _view(lower, "i16"), _view(upper, "i16")
    return lower.shuffle([lane + lane % 2 * lower.lanes for lane in range(lower.lanes)], upper)


def _register_pairs(x: Register) -> Iterator[tuple[Register, Register]]:
    pieces = x.pieces(x.function.machine.lanes)
    return zip(pieces[::2], pieces[1::2])


def _shuffle_bytes(x: Register, order: list[int]) -> Register:
    arguments = [_view(x, "i8"), x.function.vector(order, "i8")]
    return x.function.call("i8", 32, "llvm.x86.avx2.pshuf.b", arguments)


def _view(x: Register, element: str) -> Register:
    """The same bytes, as lanes of another width."""
    lanes = x.lanes * BITS[x.element] // BITS[element]
    return x.function.emit(element, lanes, f"bitcast {x} to <{lanes} x {element}>")
