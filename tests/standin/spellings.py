"""Every instruction spelling that the interpreter runs. Anything else is refused."""

import functools
import re
from typing import NamedTuple

from .errors import unknown_ptx
from .program import ENUMS


class Spelling(NamedTuple):
    """The leading fields of an `Instruction`, and the operand counts that it takes."""

    opcode: int
    kind: int
    bits: int
    mode: int
    source_kind: int
    source_bits: int
    flags: int
    operand_counts: tuple[int, ...]


def _flags(*names: str) -> str:
    return "".join(rf"(?P<{name.upper()}>\.{name})?" for name in names)


def _type(choices: str) -> str:
    return rf"\.(?P<type>{choices})"


_INTEGER = _type("[us](?:16|32|64)")
_BITS = _type("b(?:16|32|64)")
_LOGICAL = _type("pred|b(?:16|32|64)")
_FLOAT = _type("f32|f64")
_SCALAR = _type("pred|[usb](?:16|32|64)|f32|f64")
_CONVERTIBLE = "[us](?:8|16|32|64)|b?f16|f32|f64"
_ROUNDING = r"(?:\.(?P<mode>r[nzmp]))?"
_CARRY_IN, _CARRY_OUT = "(?P<CARRY_IN>c)?", r"(?P<CARRY_OUT>\.cc)?"
_FTZ, _FTZ_SAT = _flags("ftz"), _flags("ftz", "sat")
_CACHE = (
    r"(?:\.(?:nc|ca|cg|cs|lu|cv|wb|wt|L2::(?:64|128|256)B"
    r"|L[12]::(?:no_allocate|evict_(?:normal|unchanged|first|last))))*"
)
_ACCESS = (
    r"(?:\.volatile|\.weak)?(?:\.(?P<space>global|shared|local|const|param)"
    rf"(?:::cta|::entry|::func)?)?{_CACHE}(?:\.v(?P<vector>[248]))?"
    + _type("[usb](?:8|16|32|64)|f32|f64")
)

_LESS, _EQUAL, _GREATER, _UNORDERED = (
    1 << ENUMS[f"OUTCOME_{name}"] for name in ("LESS", "EQUAL", "GREATER", "UNORDERED")
)
_ORDERED = {
    "eq": _EQUAL,
    "ne": _LESS | _GREATER,
    "lt": _LESS,
    "le": _LESS | _EQUAL,
    "gt": _GREATER,
    "ge": _GREATER | _EQUAL,
}
_COMPARISONS = {
    **_ORDERED,
    **{f"{name}u": outcomes | _UNORDERED for name, outcomes in _ORDERED.items()},
    **{"lo": _LESS, "ls": _LESS | _EQUAL, "hi": _GREATER, "hs": _GREATER | _EQUAL},
    **{"num": _LESS | _EQUAL | _GREATER, "nan": _UNORDERED},
}

# The opcode ("{}" stands for the group `name`), its operand counts, and its pattern.
# Groups with upper-case names are flags.
_FORMS = (
    ("MOVE", (2,), "mov" + _SCALAR),
    ("MOVE", (2,), r"cvta(?:\.to)?\.(?:global|shared|local|const|param)" + _type("u64")),
    ("SELECT", (4,), "selp" + _SCALAR),
    ("LOAD", (), "ldu?" + _ACCESS),
    ("STORE", (), "st" + _ACCESS),
    ("BRANCH", (0,), r"bra(?:\.uni)?"),
    ("CALL", (0,), r"call(?:\.uni)?"),
    ("RETURN", (0,), r"ret(?:\.uni)?"),
    ("{}", (0,), "(?P<name>exit|trap)"),
    ("BARRIER", (1,), r"bar(?:rier)?(?:\.cta)?\.sync(?:\.aligned)?"),
    ("WARP_BARRIER", (1,), r"bar\.warp\.sync"),
    ("SHUFFLE", (6,), r"shfl\.sync\.(?P<mode>up|down|bfly|idx)\.b32"),
    ("VOTE", (3,), r"vote\.sync\.(?P<mode>all|any|uni|ballot)\.(?:pred|b32)"),
    ("COMPARE", (3,), rf"setp\.(?P<comparison>{'|'.join(_COMPARISONS)}){_FTZ}{_SCALAR}"),
    (
        "CONVERT",
        (2,),
        rf"cvt(?:\.(?P<mode>r[nzmp])(?P<INTEGRAL>i)?)?{_flags('ftz', 'sat', 'relu', 'satfinite')}"
        rf"{_type(_CONVERTIBLE)}\.(?P<source>{_CONVERTIBLE})",
    ),
    (
        "CONVERT_PAIR",
        (3,),
        rf"cvt{_ROUNDING}{_flags('relu', 'satfinite')}{_type('b?f16')}x2\.(?P<source>f32)",
    ),
    ("{}", (3,), f"(?P<name>add|sub){_CARRY_IN}{_CARRY_OUT}{_flags('sat')}{_INTEGER}"),
    ("MUL", (3,), rf"mul\.(?P<mode>lo|hi|wide){_INTEGER}"),
    ("MAD", (4,), rf"mad{_CARRY_IN}\.(?P<mode>lo|hi|wide){_CARRY_OUT}{_INTEGER}"),
    ("{}", (3,), f"(?P<name>div|rem){_INTEGER}"),
    ("{}", (3,), f"(?P<name>min|max){_flags('relu')}{_INTEGER}"),
    ("{}", (2,), f"(?P<name>abs|neg){_INTEGER}"),
    ("{}", (3,), f"(?P<name>and|or|xor){_LOGICAL}"),
    ("{}", (2,), f"(?P<name>not|cnot){_LOGICAL}"),
    ("{}", (3,), "(?P<name>shl|shr)" + _type("[usb](?:16|32|64)")),
    ("SHF", (4,), r"shf\.(?:(?P<LEFT>l)|r)\.(?:(?P<CLAMP>clamp)|wrap)" + _type("b32")),
    ("PRMT", (4,), "prmt" + _type("b32")),
    ("DP4A", (4,), r"dp4a\.s32" + _type("s32")),
    ("BFE", (4,), "bfe" + _INTEGER),
    ("{}", (5,), f"(?P<name>bfi|lop3){_BITS}"),
    ("{}", (2,), f"(?P<name>clz|popc|brev){_BITS}"),
    ("BFIND", (2,), f"bfind{_flags('shiftamt')}{_INTEGER}"),
    ("FLOAT_{}", (3,), f"(?P<name>add|sub|mul){_ROUNDING}{_FTZ_SAT}{_FLOAT}"),
    ("FLOAT_FMA", (4,), f"(?:fma|mad){_ROUNDING}{_FTZ_SAT}{_FLOAT}"),
    ("FLOAT_DIV", (3,), rf"div(?:\.full)?{_flags('approx')}{_ROUNDING}{_FTZ}{_FLOAT}"),
    ("FLOAT_{}", (3, 4), f"(?P<name>min|max){_flags('ftz', 'NaN')}{_FLOAT}"),
    ("FLOAT_{}", (2,), f"(?P<name>abs|neg){_FTZ}{_FLOAT}"),
    ("FLOAT_COPYSIGN", (3,), f"copysign{_FLOAT}"),
    ("FLOAT_{}", (2,), f"(?P<name>rcp|sqrt|rsqrt){_flags('approx')}{_ROUNDING}{_FTZ}{_FLOAT}"),
    ("FLOAT_{}", (2,), rf"(?P<name>ex2|lg2|sin|cos|tanh)\.approx{_FTZ}{_type('f32')}"),
    (
        "FLOAT_TESTP",
        (2,),
        rf"testp\.(?P<mode>finite|infinite|number|notanumber|normal|subnormal){_FLOAT}",
    ),
)


def _kind_and_bits(name: str | None) -> tuple[int, int]:
    if name in (None, "pred"):
        return ENUMS["KIND_UNSIGNED"], 1
    kind = name.upper() if "f" in name else "SIGNED" if name[0] == "s" else "UNSIGNED"
    return ENUMS[f"KIND_{kind}"], int(name.lstrip("usbf"))


def _mode(groups: dict[str, str]) -> int:
    if "comparison" in groups:
        return _COMPARISONS[groups["comparison"]]
    if "space" in groups:
        return ENUMS[f"SPACE_{groups['space'].upper()}"]
    return ENUMS[f"MODE_{groups['mode'].upper()}"] if "mode" in groups else 0


@functools.cache
def decode(mnemonic: str) -> Spelling:
    for opcode, counts, pattern in _FORMS:
        if match := re.fullmatch(pattern, mnemonic):
            groups = {name: text for name, text in match.groupdict().items() if text}
            return Spelling(
                ENUMS["OP_" + opcode.format(groups.get("name", "").upper())],
                *_kind_and_bits(groups.get("type")),
                _mode(groups),
                *_kind_and_bits(groups.get("source")),
                sum(1 << ENUMS[f"FLAG_{name}"] for name in groups if name.isupper()),
                counts or (1 + int(groups.get("vector", 1)),),
            )
    raise unknown_ptx(f"the instruction {mnemonic}")
