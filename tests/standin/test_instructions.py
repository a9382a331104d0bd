"""Single PTX instructions against exact arithmetic in Python."""

import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from .harness import DIALECTS, clean_device, load, run

pytestmark = pytest.mark.parametrize("architecture", DIALECTS)

_FORMATS = {"f16": (10, 5), "bf16": (7, 8), "f32": (23, 8), "f64": (52, 11)}
_INTEGERS = [f"{sign}{bits}" for sign in "su" for bits in (8, 16, 32, 64)]
_ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}


@pytest.fixture(autouse=True)
def device():
    with clean_device():
        yield


def width(name):
    return int(name.lstrip("usbf"))


def value_of(bits, name):
    bits %= 1 << width(name)
    if name == "bf16":
        return value_of(bits << 16, "f32")
    if name in _FORMATS:
        return float(np.array(bits, f"u{width(name) // 8}").view(f"f{width(name) // 8}"))
    return bits - (bits >> width(name) - 1 << width(name)) if name[0] == "s" else bits


def round_to(value, name, mode):
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    fraction_bits, exponent_bits = _FORMATS[name]
    exact, bias = Fraction(value), 2 ** (exponent_bits - 1) - 1
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    result = abs(_ROUNDINGS[mode](exact / unit) * unit)
    if result >= 2 ** (bias + 1):
        outward = mode in ("rn", "rp" if exact > 0 else "rm")
        result = math.inf if outward else 2 ** (bias + 1) - 2 ** (bias - fraction_bits)
    return float(result) if exact > 0 else -float(result)


def samples(name, count=96):
    """Bit patterns: the edges of the type, then random ones with many ties among them."""
    source, bits = random.Random(name), width(name)
    edges = [0, 1, 2, 7, 31, 32, 33, 64, 2**bits - 1, 2 ** (bits - 1), 2 ** (bits - 1) - 1]
    if name in _FORMATS:
        fraction, exponent = _FORMATS[name]
        infinity, one = (2**exponent - 1) << fraction, (2 ** (exponent - 1) - 1) << fraction
        edges += [infinity, infinity - 1, infinity + 2 ** (bits - 1), one]
        for _ in range(count // 2):
            near_one = one + (source.randint(-14, 15) << fraction) + source.getrandbits(fraction)
            cut = source.randrange(fraction)
            edges.append(near_one >> cut << cut | source.getrandbits(1) << bits - 1)
    return edges + [source.getrandbits(bits) for _ in range(count - len(edges))]


def verify(architecture, cases):
    """A case is (PTX, result type, operand types, reference); a bare mnemonic gets operands."""

    def register(name):
        kinds = {8: ("short", "h"), 16: ("short", "h"), 32: ("int", "r"), 64: ("long long", "l")}
        return kinds[width(name)]

    body, inputs = "", np.zeros((len(cases), 4, 96), np.uint64)
    for row, (text, result, operands, _) in enumerate(cases):
        if "%" not in text:
            text += " " + ", ".join(f"%{n}" for n in range(len(operands) + 1))
        bound = []
        for column, name in enumerate(operands):
            values = samples(name)
            inputs[row, column] = values[column * 3 :] + values[: column * 3]
            inputs[row, column, ::13] = values[::13]  # equal operands too
            bound.append('"{1}"(({0})in[{2}][{3}][i])'.format(*register(name), row, column))
        kind, letter = register(result)
        body += f'{{ {kind} r; asm("{{ {text}; }}" : "={letter}"(r) : {", ".join(bound)});'
        body += f" out[{row}][i] = r; }}\n"
    outputs = np.zeros((len(cases), 96), np.uint64)
    kernel = load("long long (*in)[4][96], long long (*out)[96]", body, architecture)
    run(kernel, inputs, outputs, block=96)
    for (text, result, operands, reference), given, got in zip(cases, inputs, outputs.tolist()):
        for patterns, actual in zip(given.T.tolist(), got):
            values = [value_of(bits, name) for bits, name in zip(patterns, operands)]
            if (expected := reference(*values)) is not None:
                expected = expected if result in _FORMATS else value_of(int(expected), result)
                # As text, so that NaN equals NaN and the sign of zero counts.
                assert repr(value_of(actual, result)) == repr(expected), (text, values)


def _integer_cases(name):
    bits, pair = width(name), (name, name)
    raw, wide = f"b{bits}", f"{name[0]}{bits * 2}"

    def quotient(a, b):
        return math.trunc(Fraction(a, b))

    binary = {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> bits,
        "div": lambda a, b: quotient(a, b) if b else None,
        "rem": lambda a, b: a - b * quotient(a, b) if b else None,
        "min": min,
        "max": max,
    }
    for mnemonic, reference in binary.items():
        yield f"{mnemonic}.{name}", name, pair, reference
    yield f"mad.hi.{name}", name, (*pair, name), lambda a, b, c: (a * b >> bits) + c
    yield f"shr.{name}", name, (name, "u32"), lambda a, n: a >> min(n, bits)
    yield f"shl.{raw}", name, (name, "u32"), lambda a, n: a << min(n, bits)
    for comparison in ("lt", "ge", "ne"):
        text = f".reg .pred p; setp.{comparison}.{name} p, %1, %2; selp.u32 %0, 1, 0, p"
        yield text, "u32", pair, getattr(operator, comparison)
    if name[0] == "s":
        yield f"abs.{name}", name, (name,), abs
        yield f"neg.{name}", name, (name,), operator.neg
    if bits < 64:
        yield f"mul.wide.{name}", wide, pair, operator.mul
        yield f"mad.wide.{name}", wide, (*pair, wide), lambda a, b, c: a * b + c
    if bits > 16:
        field = f"{name[0]}12"
        yield f"bfe.{name} %0, %1, 25, 12", name, (name,), lambda a: value_of(a >> 25, field)


def test_integer_arithmetic(architecture):
    names = (name for name in _INTEGERS if width(name) > 8)
    verify(architecture, [case for name in names for case in _integer_cases(name)])


def test_bits_and_carries(architecture):
    def permute(a, b, selectors):
        chosen = [
            (selectors >> 4 * n & 8, (b << 32 | a) >> (selectors >> 4 * n & 7) * 8 & 255)
            for n in range(4)
        ]
        return int.from_bytes(
            bytes(byte // 128 * 255 if sign else byte for sign, byte in chosen), "little"
        )

    three, four = ("u32",) * 3, ("u64",) * 4
    cases = [
        ("shf.l.wrap.b32", "u32", three, lambda a, b, n: (b << 32 | a) << n % 32 >> 32),
        ("shf.r.clamp.b32", "u32", three, lambda a, b, n: (b << 32 | a) >> min(n, 32)),
        ("prmt.b32", "u32", three, permute),
        ("lop3.b32 %0, %1, %2, %3, 0xCA", "u32", three, lambda a, b, c: a & b | ~a & c),
        ("bfi.b32 %0, %1, %2, 4, 8", "u32", three[:2], lambda a, b: b & ~0xFF0 | a << 4 & 0xFF0),
        ("clz.b32", "u32", three[:1], lambda a: 32 - a.bit_length()),
        ("clz.b64", "u32", four[:1], lambda a: 64 - a.bit_length()),
        ("popc.b64", "u32", four[:1], int.bit_count),
        ("brev.b32", "u32", three[:1], lambda a: int(f"{a:032b}"[::-1], 2)),
        ("bfind.u64", "u32", four[:1], lambda a: a.bit_length() - 1),
        ("mov.b32 %0, {0, %1}", "u32", ("u16",), lambda a: a << 16),
        ("mov.b64 {_, %0}, %1", "u32", four[:1], lambda a: a >> 32),
        (
            "add.cc.u64 %0, %1, %2; addc.u64 %0, 5, 0",
            "u64",
            four[:2],
            lambda a, b: 5 + (a + b >> 64),
        ),
        (
            ".reg .u32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %3, 1",
            "u32",
            three,
            lambda a, b, c: c - 1 - (a < b),
        ),
        (
            ".reg .u64 t; mad.lo.cc.u64 t, %1, %2, %3; madc.hi.u64 %0, %1, %2, %4",
            "u64",
            four,
            lambda a, b, c, d: (a * b + c >> 64) + d,
        ),
        (
            ".reg .pred p, q; setp.lt.u32 p, %1, %2; setp.lt.and.u32 p|q, %2, %3, !p;"
            " selp.u32 %0, 1, 0, q",
            "u32",
            three,
            lambda a, b, c: a >= b >= c,
        ),
    ]
    verify(architecture, cases)


def _float_cases(name):
    def rounded(function, mode):
        def reference(*values):
            if all(math.isfinite(value) and value for value in values):
                exact = function(*map(Fraction, values))
                return round_to(exact, name, mode) if exact else None

        return reference

    def extreme(function, propagate):
        def reference(*values):
            numbers = [value for value in values if not math.isnan(value)]
            if len(numbers) < 1 + propagate:
                return math.nan
            return function(numbers, key=lambda value: (value, math.copysign(1, value)))

        return reference

    def compared(function, unordered):
        return lambda a, b: unordered if math.isnan(a) or math.isnan(b) else function(a, b)

    pair = (name, name)
    for mode in _ROUNDINGS:
        for mnemonic in ("add", "sub", "mul", "div"):
            function = getattr(operator, mnemonic.replace("div", "truediv"))
            yield f"{mnemonic}.{mode}.{name}", name, pair, rounded(function, mode)
        yield f"fma.{mode}.{name}", name, (*pair, name), rounded(lambda a, b, c: a * b + c, mode)
    for function in (min, max):
        yield f"{function.__name__}.{name}", name, pair, extreme(function, False)
        if name == "f32":
            yield f"{function.__name__}.NaN.f32", name, pair, extreme(function, True)
    yield f"copysign.{name}", name, pair, lambda a, b: None if a != a else math.copysign(b, a)
    predicates = {"num": compared(lambda *_: True, False), "nan": compared(lambda *_: False, True)}
    for base, suffix in itertools.product(("eq", "ne", "lt", "le", "gt", "ge"), ("", "u")):
        predicates[base + suffix] = compared(getattr(operator, base), bool(suffix))
    for predicate, reference in predicates.items():
        text = f".reg .pred p; setp.{predicate}.{name} p, %1, %2; selp.u32 %0, 1, 0, p"
        yield text, "u32", pair, reference


def test_float_arithmetic(architecture):
    verify(architecture, [*_float_cases("f32"), *_float_cases("f64")])


def _to_integer(target, source, mode):
    bits, signed = width(target), target[0] == "s"
    low, high = -signed << bits - 1, (1 << bits - signed) - 1

    def reference(value):
        if value != value:
            return 1 << bits - 1 if 64 in (bits, width(source)) else 0
        return _ROUNDINGS[mode](min(max(value, low), high))

    return reference


def _to_float(target, mode):
    return lambda value: round_to(value, target, mode)


def _to_integral(mode):
    return lambda x: math.copysign(_ROUNDINGS[mode](x), x) if math.isfinite(x) else x


def _conversions():
    for target, source in itertools.product(_INTEGERS, repeat=2):
        yield "", target, source, int
        if target[0] != source[0] and width(target) <= width(source):
            yield ".sat", target, source, _to_integer(target, source, "rn")
    for real, integer, mode in itertools.product(_FORMATS, _INTEGERS, _ROUNDINGS):
        if real != "bf16" or width(integer) > 8:
            yield f".{mode}i", integer, real, _to_integer(integer, real, mode)
            yield f".{mode}", real, integer, _to_float(real, mode)
    for target, source in itertools.product(_FORMATS, repeat=2):
        if width(target) > width(source):
            yield "", target, source, float
        for mode in _ROUNDINGS:
            if target == source:
                yield f".{mode}i", target, source, _to_integral(mode)
            elif width(target) < width(source):
                yield f".{mode}", target, source, _to_float(target, mode)
    yield ".sat", "f32", "f32", lambda x: min(x, 1.0) if x > 0 else 0.0


def test_conversions(architecture):
    cases = [
        (f"cvt{modifiers}.{target}.{source}", target, (source,), reference)
        for modifiers, target, source, reference in _conversions()
    ]
    for name, (half, parts) in itertools.product(("f16", "bf16"), enumerate(("_, %0", "%0, _"))):
        text = f".reg .b32 t; cvt.rn.{name}x2.f32 t, %1, %2; mov.b32 {{{parts}}}, t"
        cases.append((text, name, ("f32",) * 2, lambda *x, n=name, h=half: round_to(x[h], n, "rn")))
    verify(architecture, cases)
