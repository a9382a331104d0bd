"""Counting the instructions that one thread issues, by running its integer arithmetic.

With the launch's real arguments that decides every loop and every test of a bound. Floats and
loaded values are not computed. A branch on one goes the way that calls no subroutine, since those
handle special values, and otherwise skips nothing. An instruction whose guard is false counts too.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from .disassembly import Instruction, Listing

ARGUMENTS_AT = 0x210  # in the first bank of constants
MASK = 0xFFFFFFFF
# A register holds an int, or else DATA, or the name of an instruction that is not modelled here.
DATA = "data"
Value = int | str

_REGISTER, _PREDICATE = re.compile(r"(U?R)(\d+)"), re.compile(r"!?U?P[\dT]")
_CONSTANT = re.compile(r"c\[0x0\]\[(?:(U?R\w+)\+?)?(-?0x\w+)?\]")
_MAKES_DATA = re.compile(r"F(?!LO).*|D.*|H.*|MUFU|I2FP?|LD[GSL]?|SHFL")
_NO_RESULT = {
    "BAR",
    "BSSY",
    "BSYNC",
    "BREAK",
    "NOP",
    "WARPSYNC",
    "YIELD",
    "DEPBAR",
    "ENDCOLLECTIVE",
}
_COMPARISONS = {
    name: getattr(operator, name.lower()) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")
}
_LOGIC = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def _signed(value: int) -> int:
    return value - (value >> 31 << 32)


def _by_table(a: int, b: int, c: int, table: int) -> int:
    """Bit by bit, the entry of a truth table."""
    rows = (row for row in range(8) if table >> row & 1)
    return sum(
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & MASK
        for row in rows
    )


class Thread:
    def __init__(self, arguments: bytes, block: int, thread: int) -> None:
        self.constants = bytes(ARGUMENTS_AT) + arguments
        self.values: dict[str, Value] = {"SR_TID.X": thread, "SR_CTAID.X": block}

    def read(self, operand: str, word: int = 0) -> Value:
        if operand[0] in "-~!" and not operand[1].isdigit():
            value = self.read(operand[1:], word)
            if isinstance(value, str):
                return value
            return {"-": -value & MASK, "~": ~value & MASK, "!": 1 - value}[operand[0]]
        if operand in ("RZ", "URZ", "SRZ", "PT", "UPT"):
            return int(operand.endswith("T"))
        if found := _REGISTER.fullmatch(operand):
            operand = f"{found[1]}{int(found[2]) + word}"
        elif found := _CONSTANT.fullmatch(operand):
            base = self.read(found[1] or "RZ")
            if isinstance(base, str):
                return base
            at = _signed(base) + int(found[2] or "0", 16) + 4 * word
            return int.from_bytes(self.constants[at : at + 4], "little")
        elif re.fullmatch(r"-?0x\w+", operand):
            return int(operand, 16) >> 32 * word & MASK
        return self.values.get(operand, operand)

    def write(self, operand: str, values: Iterable[Value]) -> None:
        found = _REGISTER.fullmatch(operand)
        for word, value in enumerate(values):
            name = f"{found[1]}{int(found[2]) + word}" if found else operand
            self.values[name] = value if isinstance(value, str) else value & MASK

    def apply(self, formula: Callable[..., int], operands: Iterable[str]) -> Value:
        values = list(map(self.read, operands))
        unknown = [each for each in values if isinstance(each, str)]
        return (DATA if DATA in unknown else unknown[0]) if unknown else formula(*values)

    def execute(self, instruction: Instruction, guard: Value) -> None:
        _, name, modifiers, (first, *rest) = instruction
        if name in _NO_RESULT or name.startswith("ST"):
            return
        # A register that follows a predicate, and the predicates that follow it, are results too.
        results = [first]
        if _PREDICATE.fullmatch(first) and name in ("LOP3", "ULOP3", "SHFL"):
            results.append(rest.pop(0))
        while rest and _PREDICATE.fullmatch(rest[0]) and not (results[1:] and "LOP3" in name):
            results.append(rest.pop(0))
        is_pair = {"64", "WIDE"} & {*modifiers} or (name == "CS2R" and "32" not in modifiers)
        words = 4 if "128" in modifiers else 2 if is_pair else 1
        if isinstance(guard, str):
            known, otherwise = {}, guard
        else:
            known = self._results(name.removeprefix("U"), modifiers, results, rest, words)
            is_data = _MAKES_DATA.fullmatch(name) or DATA in map(self.read, rest)
            otherwise = DATA if is_data else name
        for each in results:
            self.write(each, known.get(each) or [otherwise] * (1 if "P" in each else words))

    def _results(
        self, name: str, modifiers: tuple[str, ...], to: list[str], of: list[str], words: int
    ) -> dict[str, list[Value]]:
        """Those that are modelled."""
        number = int if "U32" in modifiers else _signed
        if {"X", "EX", "U8", "S8", "U16", "S16"} & {*modifiers}:
            return {}
        if name in ("MOV", "LDC", "S2R", "S2UR", "CS2R", "R2UR"):
            return {to[-1]: [self.read(of[0], word) for word in range(words)]}
        if name == "HFMA2" and of[:2] == ["-RZ", "RZ"] and len(of) == 4:  # it loads a constant
            halves = np.array([float(each.replace("Q", "")) for each in of[:1:-1]], np.float16)
            return {to[0]: [int(halves.view(np.uint32)[0])]}
        if name == "LOP3":
            value = self.apply(_by_table, of[:4])
            return {to[0]: [value if isinstance(value, str) else int(value != 0)], to[-1]: [value]}
        if name == "IMAD" and "HI" in modifiers:
            high = self.read(of[2], 1)
            if isinstance(high, str):
                return {to[0]: [high]}
            return {
                to[0]: [self.apply(lambda a, b, c: (number(a) * number(b) + c >> 32) + high, of)]
            }
        formula = _formula(name, modifiers, number) if words == 1 else None
        return {to[0]: [self.apply(formula, of)]} if formula else {}


def _formula(
    name: str, modifiers: tuple[str, ...], number: Callable[[int], int]
) -> Callable[..., int] | None:
    def shifted(low: int, count: int, high: int) -> int:
        pair = (_signed(high) if "S32" in modifiers or "S64" in modifiers else high) << 32 | low
        count = count & 31 if "W" in modifiers else min(count, 64 if "64" in modifiers[1] else 32)
        return (pair << count if "L" in modifiers else pair >> count) >> 32 * ("HI" in modifiers)

    def compared(a: int, b: int, other: int) -> int:
        return _LOGIC[modifiers[-1]](_COMPARISONS[modifiers[0]](number(a), number(b)), other)

    def extreme(a: int, b: int, least: int) -> int:
        return (min if least else max)(number(a), number(b))

    formulas: dict[str, Callable[..., int]] = {
        "IADD3": lambda *terms: sum(terms),
        "VIADD": operator.add,
        "IMAD": lambda a, b, c: a * b + c,
        "IABS": lambda a: abs(_signed(a)),
        "BREV": lambda a: int(f"{a:032b}"[::-1], 2),
        "FLO": lambda a: 32 - a.bit_length() if "SH" in modifiers and a else a.bit_length() - 1,
        "LEA": lambda a, b, count: (a << count) + b,
        "LEA.HI": lambda low, b, high, count: ((high << 32 | low) << count >> 32) + b,
        "LEA.HI.SX32": lambda a, b, count: (_signed(a) << count >> 32) + b,
        "SEL": lambda a, b, first: a if first else b,
        "SHF": shifted,
        "ISETP": compared,
        "PLOP3": lambda a, b, c, table, _: _by_table(a, b, c, table) & 1,
        "VIMNMX": extreme,
        "VIADDMNMX": lambda a, b, c, least: extreme(a + b & MASK, c, least),
    }
    return formulas.get(".".join([name, *modifiers]) if name == "LEA" else name)


def _calls_first(listing: Listing, start: int) -> bool:
    flow = (each.name for each in listing.instructions[start:])
    return next(name for name in flow if name in ("CALL", "BRA", "BSYNC", "EXIT")) == "CALL"


def issued(listing: Listing, arguments: bytes, block: int = 0, thread: int = 0) -> Counter[str]:
    """How many times the thread issues each instruction."""
    state, counts, at = Thread(arguments, block, thread), Counter[str](), 0
    while True:
        instruction = guard, name, modifiers, operands = listing.instructions[at]
        counts[".".join([name, *modifiers])] += 1
        at += 1
        holds = state.read(guard)
        if name not in ("BRA", "EXIT", "CALL"):
            if holds:
                state.execute(instruction, holds)
            continue
        if "DIV" in modifiers:  # taken only by a warp that has diverged
            continue
        if holds and name == "BRA" and operands[1:]:
            holds = state.apply(operator.and_, (guard, operands[0]))
        target = listing.labels.get(operands[-1].strip("`()"), at)
        if holds == DATA and target >= at:
            holds = name == "BRA" and _calls_first(listing, at)
        if isinstance(holds, str):
            raise NotImplementedError(f"the path depends on {holds}, at {instruction}")
        if holds and name == "EXIT":
            return counts
        if (
            holds
            and name == "CALL"
            and "NOINC" in modifiers
            and not operands[-1].startswith("`(.L")
        ):
            raise NotImplementedError(f"the ordinary path calls {operands[-1]}")
        at = target if holds else at
