"""Splits PTX text into variables and functions made of statements."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from .errors import unknown_ptx

_STATEMENT = re.compile(
    r"""\s*(
      [{}]
    | \.(?:version|target|address_size|loc|file)\b[^\n]*
    | (?:\.(?:visible|weak|extern)\s+)?\.(?:entry|func)\b[^{;]*;?
    | [$\w]+:(?!:)
    | [^;\s][^;]*;
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(
    r"(?:\.\w+\s+)?\.(entry|func)\s*(?:\((.*?)\))?\s*([$\w]+)\s*(?:\((.*?)\))?(.*)", re.DOTALL
)
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak|extern)\s+)?\.(?P<space>global|const|shared|local|param)\s+"
    r"(?:\.align\s+(?P<align>\d+)\s+)?\.[usbf](?P<bits>8|16|32|64)\s+"
    r"(?:\.ptr\s*(?:\.global\s*)?(?:\.align\s+\d+\s+)?)?(?P<name>[$\w]+)\s*"
    r"(?:\[(?P<length>\d*)\])?\s*(?:=(?P<values>.*))?",
    re.DOTALL,
)


class Variable(NamedTuple):
    name: str
    space: str
    alignment: int
    size: int  # zero for dynamic shared memory
    initial: bytes


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    maximum_threads: int = 1024
    required_block: tuple[int, ...] | None = None
    statements: list[tuple[int, str]] = field(default_factory=list)  # offset in the text, text


@dataclass
class Source:
    target: str = ""
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)


def parse_literal(text: str) -> int:
    """The raw bits of a constant."""
    try:
        if text[:2] in ("0f", "0F", "0d", "0D"):
            return int(text[2:], 16)
        return int(text.removesuffix("U"), 0) % 2**64
    except ValueError:
        raise unknown_ptx(f"the operand {text}") from None


def parse_variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    if not match:
        raise unknown_ptx(f"the directive {text[:80]}")
    width = int(match["bits"]) // 8
    length = 1 if match["length"] is None else int(match["length"] or 0)
    values = re.findall(r"[^\s{},]+", match["values"] or "")
    initial = b"".join(parse_literal(value).to_bytes(8, "little")[:width] for value in values)
    alignment = int(match["align"] or width)
    return Variable(match["name"], match["space"], alignment, width * length, initial)


def _parse_header(header: re.Match) -> Function:
    kind, results, name, parameters, directives = header.groups(default="")
    lists = (
        [parse_variable(item) for item in items.split(",") if item.strip()]
        for items in (results, parameters)
    )
    function = Function(name, kind == "entry", *lists)
    for directive, arguments in re.findall(r"\.(\w+)([^.]*)", directives):
        numbers = [int(number) for number in re.findall(r"\d+", arguments)]
        if directive == "maxntid":
            function.maximum_threads = min(math.prod(numbers), 1024)
        elif directive == "reqntid":
            function.required_block = (*numbers, 1, 1)[:3]
        elif directive not in ("minnctapersm", "maxnreg", "noreturn"):
            raise unknown_ptx(f"the directive .{directive}")
    return function


def parse(text: str) -> Source:
    # Blanking comments keeps the offsets, from which a fault works out its line.
    text = re.sub(r"//[^\n]*|/\*(?s:.*?)\*/", lambda comment: " " * len(comment[0]), text)
    source, function, depth = Source(), None, 0
    for match in _STATEMENT.finditer(text):
        statement = match[1].rstrip("; \t\n")
        if depth or statement == "{":
            depth += (statement == "{") - (statement == "}")
            function.statements.append((match.start(1), statement))
        elif header := _HEADER.fullmatch(statement):
            if not match[1].endswith(";"):  # a prototype otherwise
                function = _parse_header(header)
                source.functions[function.name] = function
        elif statement.startswith(".target"):
            source.target = re.split(r"[\s,]+", statement)[1]
        elif not statement.startswith((".version", ".address_size 64", ".file", ".pragma")):
            source.variables.append(parse_variable(statement))
    return source
