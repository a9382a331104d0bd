"""Turns one PTX kernel, with the functions that it calls, into the interpreter's program."""

import re
from collections import Counter

from .errors import unknown_ptx
from .program import ENUMS, INSTRUCTION, OPERAND_SLOTS, REGION_SHIFT, Region
from .ptx import Function, Source, Variable, parse_literal, parse_variable
from .spellings import Spelling, decode

_BUILT_IN = {
    **{
        f"%{name}.{axis}": ENUMS[f"REGISTER_{name}_{axis}".upper()]
        for name in ("tid", "ntid", "ctaid", "nctaid")
        for axis in "xyz"
    },
    "%laneid": ENUMS["REGISTER_LANEID"],
    "_": ENUMS["REGISTER_DISCARD"],
}
_ZERO, _ONE = ENUMS["REGISTER_ZERO"], ENUMS["REGISTER_ONE"]
_UNGUARDED = (_ONE, 0)
_NEGATED_GUARD = 1 << ENUMS["FLAG_NEGATED_GUARD"]
_NARROW_ADDRESS = 1 << ENUMS["FLAG_NARROW_ADDRESS"]
_ACCESSES = {ENUMS["OP_LOAD"], ENUMS["OP_STORE"]}
_WAITS = {ENUMS[f"OP_{name}"] for name in ("BARRIER", "WARP_BARRIER", "SHUFFLE", "VOTE")}
_COPY_FRAME = Spelling(ENUMS["OP_COPY_FRAME"], 0, 0, 0, 0, 0, 0, (3,))
_UNDEFINED = 2**64 - 1  # NaN in every float type

_OPERAND = re.compile(r"\[[^\]]*\]|[^\s,{}|]+")
_ADDRESS = re.compile(r"\[\s*([^\s+\]]+)\s*(?:\+\s*(-?\w+)\s*)?\]")
_REGISTERS = re.compile(r"\.reg\s*\.(pred|[usbf](?:8|16|32|64))\s+(.*)", re.DOTALL)
_CALL = re.compile(r"(?:\((.*?)\)\s*,)?\s*([$\w]+)\s*(?:,\s*\((.*?)\))?", re.DOTALL)
_COMBINED_COMPARISON = re.compile(r"(setp\.\w+)(?:\.(and|or|xor))?(\..*)")


class _Scope:
    """The names declared between one pair of braces."""

    def __init__(self, parent: "_Scope | None"):
        self.parent = parent
        self.types: dict[str, str] = {}  # `%r<9>` is kept as `%r<`
        self.variables: dict[str, Variable] = {}
        self.registers: dict[str, int] = {}
        self.regions: dict[str, Region] = {}
        self.labels: dict[str, int] = {}

    def outwards(self):
        scope = self
        while scope:
            yield scope
            scope = scope.parent


class Assembler:
    """Every function gets registers and variables of its own, which rules out recursion."""

    def __init__(self, source: Source, kernel: Function, module_offsets: dict[str, int]):
        self.registers = [0] * _ONE + [1]
        self.regions: list[Region] = []
        self.sizes: Counter[str] = Counter()  # bytes used of each storage
        self.parameters: list[Region] = []
        self.origins: list[tuple[int, str]] = []  # the statement behind each instruction
        self.cooperative = False

        self._source, self._module_offsets = source, module_offsets
        self._rows: list[list] = []
        self._jumps: list[tuple[list, _Scope, str]] = []
        self._constants = {0: _ZERO, 1: _ONE}
        self._narrow: set[int] = set()
        self._tables: dict[str, list[str]] = {}
        self._module = self._scope = _Scope(None)
        self._module.variables = {variable.name: variable for variable in source.variables}
        self._module.registers = {**_BUILT_IN, "WARP_SZ": self._constant(32)}
        self._function_scopes: dict[str, _Scope] = {}
        self._callees: dict[str, set[str]] = {}
        self._queue: list[Function] = []

        self._declare_function(kernel)
        for function in self._queue:  # grows as calls are met
            self._assemble_function(function)
        self._refuse_recursion((kernel.name,))
        for row, scope, label in self._jumps:
            row[-1] = next(s.labels[label] for s in scope.outwards() if label in s.labels)
        self.instructions = b"".join(INSTRUCTION.pack(*row) for row in self._rows)

    def _refuse_recursion(self, path: tuple[str, ...]) -> None:
        for callee in self._callees[path[-1]]:
            if callee in path:
                raise unknown_ptx(f"how to run the recursive function {callee}")
            self._refuse_recursion((*path, callee))

    def _declare_function(self, function: Function) -> _Scope:
        if function.name not in self._function_scopes:
            scope = self._function_scopes[function.name] = _Scope(self._module)
            for variable in function.results + function.parameters:
                region = self._place(scope, variable, "ARGUMENTS" if function.is_kernel else None)
                if function.is_kernel:
                    self.parameters.append(region)
            self._callees[function.name] = set()
            self._queue.append(function)
        return self._function_scopes[function.name]

    def _place(self, scope: _Scope, variable: Variable, storage: str | None = None) -> Region:
        """Gives a variable its memory, and a register that holds its address."""
        if variable.size >= 1 << (REGION_SHIFT - 1) or len(self.regions) >= 4000:
            raise unknown_ptx(f"how to fit the variable {variable.name}")
        if variable.space in ("global", "const"):
            storage, offset = "MODULE", self._module_offsets[variable.name]
        else:
            storage = storage or ("BLOCK" if variable.space == "shared" else "THREAD")
            offset = self.sizes[storage] + -self.sizes[storage] % variable.alignment
            self.sizes[storage] = offset + variable.size
        # Shared memory is no better aligned than declared, as it may be on a GPU.
        skew = variable.alignment if storage == "BLOCK" else 0
        space = ENUMS[f"SPACE_{variable.space.upper()}"]
        region = Region(space, ENUMS[f"STORAGE_{storage}"], offset, variable.size, skew)
        self.regions.append(region)
        scope.regions[variable.name] = region
        scope.registers[variable.name] = self._constant((len(self.regions) << REGION_SHIFT) + skew)
        return region

    def _new_register(self, value: int = _UNDEFINED) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self._new_register(value)
        return self._constants[value]

    def _register(self, name: str) -> int:
        if (known := self._scope.registers.get(name)) is not None:
            return known
        if name[0] in "-0123456789":
            return self._constant(parse_literal(name))
        if name[0] == "!":
            return self._temporary("not.pred", self._register(name[1:]))
        family = name.rstrip("0123456789") + "<"
        for scope in self._scope.outwards():
            if name in scope.registers:
                return scope.registers[name]
            if declared := scope.types.get(name) or scope.types.get(family):
                register = scope.registers[name] = self._new_register()
                if not declared.endswith("64"):
                    self._narrow.add(register)
                return register
            if name in scope.variables:
                self._place(scope, scope.variables[name])
                return scope.registers[name]
        raise unknown_ptx(f"the operand {name}")

    def _emit(self, spelling: Spelling, operands, guard=_UNGUARDED, offset=0, flags=0) -> list:
        count = len(operands)
        if count not in spelling.operand_counts:
            raise unknown_ptx(f"the operands of {self._origin[1]}")
        row = [*spelling[:6], spelling.flags | guard[1] | flags, count, guard[0], *operands]
        row += [_ZERO] * (OPERAND_SLOTS - count)
        row.append(offset)
        self._rows.append(row)
        self.origins.append(self._origin)
        return row

    def _temporary(self, mnemonic: str, *operands: int) -> int:
        result = self._new_register()
        self._emit(decode(mnemonic), [result, *operands])
        return result

    def _jump(self, mnemonic: str, label: str, guard) -> None:
        self._jumps.append((self._emit(decode(mnemonic), [], guard), self._scope, label))

    def _assemble_function(self, function: Function) -> None:
        self._function, self._scope = function, self._function_scopes[function.name]
        self._module.labels[function.name] = len(self._rows)
        label = ""
        for self._origin in function.statements:
            statement = self._origin[1]
            if statement == "{":
                self._scope = _Scope(self._scope)
            elif statement == "}":
                self._scope = self._scope.parent
            elif statement[-1] == ":":
                label = statement[:-1]
                self._scope.labels[label] = len(self._rows)
            elif statement.startswith(".branchtargets"):
                self._tables[label] = _OPERAND.findall(statement)[1:]
            elif statement[0] == ".":
                self._directive(statement)
            else:
                self._instruction(statement)
        self._emit(decode("ret"), [])

    def _directive(self, statement: str) -> None:
        if match := _REGISTERS.fullmatch(statement):
            for name in re.findall(r"([%$\w]+<?)(?:\d+>)?", match[2]):
                self._scope.types[name] = match[1]
        elif not statement.startswith((".pragma", ".loc ", ".loc\t")):
            variable = parse_variable(statement)
            self._scope.variables[variable.name] = variable

    def _instruction(self, statement: str) -> None:
        guard = _UNGUARDED
        if statement[0] == "@":
            predicate, statement = statement.split(None, 1)
            guard = self._register(predicate.lstrip("@!")), _NEGATED_GUARD * ("!" in predicate)
        mnemonic, rest = [*statement.split(None, 1), ""][:2]
        names = _OPERAND.findall(rest)
        match mnemonic.partition(".")[0]:
            case "bra":
                self._jump(mnemonic, names[0], guard)
            case "brx" if guard is _UNGUARDED:
                self._jump_table(*names)
            case "call":
                self._call(mnemonic, rest, guard)
            case "mov" if "{" in rest:
                self._repack(mnemonic, names, rest[0] == "{", guard)
            case "setp" if len(names) > 3:
                self._combined_comparison(mnemonic, names, 1 + ("|" in rest), guard)
            case family:
                spelling = decode(mnemonic)
                if spelling.opcode in _ACCESSES:
                    self._access(spelling, names, guard)
                    return
                if family == "shfl" and "|" not in rest:
                    names.insert(1, "_")
                self.cooperative |= spelling.opcode in _WAITS
                self._emit(spelling, [self._register(name) for name in names], guard)

    def _access(self, spelling: Spelling, names: list[str], guard) -> None:
        address = _ADDRESS.fullmatch(names.pop(-1 if spelling.opcode == ENUMS["OP_LOAD"] else 0))
        if not address:
            raise unknown_ptx(f"the address in {self._origin[1]}")
        operands = [self._register(name) for name in (address[1], *names)]
        flags = _NARROW_ADDRESS * (operands[0] in self._narrow)
        self._emit(spelling, operands, guard, int(address[2] or "0", 0), flags)

    def _repack(self, mnemonic: str, names: list[str], unpack: bool, guard) -> None:
        if unpack:
            names.insert(0, names.pop())
        opcode = ENUMS["OP_UNPACK" if unpack else "OP_PACK"]
        spelling = decode(mnemonic)._replace(opcode=opcode, operand_counts=(2, 3, 5))
        self._emit(spelling, [self._register(name) for name in names], guard)

    def _combined_comparison(self, mnemonic: str, names: list[str], outputs: int, guard) -> None:
        """`setp.lt.and p|q, a, b, c`, as plain instructions."""
        head, logic, tail = _COMBINED_COMPARISON.fullmatch(mnemonic).groups()
        left, right, *other = (self._register(name) for name in names[outputs:])
        holds = self._temporary(head + tail, left, right)
        results = [holds, self._temporary("not.pred", holds)]
        if logic:
            results = [self._temporary(f"{logic}.pred", result, *other) for result in results]
        for name, result in zip(names[:outputs], results, strict=False):
            self._emit(decode("mov.pred"), [self._register(name), result], guard)

    def _jump_table(self, index: str, table: str) -> None:
        for position, label in enumerate(self._tables[table]):
            chosen = self._temporary("setp.eq.u32", self._register(index), self._constant(position))
            self._jump("bra", label, (chosen, 0))
        self._emit(decode("trap"), [])

    def _call(self, mnemonic: str, rest: str, guard) -> None:
        match = _CALL.fullmatch(rest)
        callee = match and self._source.functions.get(match[2])
        if not callee:
            raise unknown_ptx(f"the function in {' '.join(self._origin[1].split())}")
        formal = self._declare_function(callee).regions
        self._callees[self._function.name].add(callee.name)
        for actual, variable in zip(self._frame_slots(match[3]), callee.parameters, strict=True):
            self._copy(formal[variable.name], actual, guard)
        self._jump(mnemonic, callee.name, guard)
        for actual, variable in zip(self._frame_slots(match[1]), callee.results, strict=True):
            self._copy(actual, formal[variable.name], guard)

    def _frame_slots(self, names: str | None):
        for name in _OPERAND.findall(names or ""):
            self._register(name)  # places it
            yield next(s.regions[name] for s in self._scope.outwards() if name in s.regions)

    def _copy(self, target: Region, source: Region, guard) -> None:
        values = target.offset, source.offset, min(target.size, source.size)
        self._emit(_COPY_FRAME, [self._constant(value) for value in values], guard)
