"""A reduction's row as the struct that the templates of `teams.cuh` take."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from aclnn.dtypes import DType
from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.instructions import constant, spell, value_type
from aclnn.kernels.ir.loops import Body, Instruction
from aclnn.kernels.ir.reductions import ROWS, Reduction, Spell
from aclnn.opcodes import Opcode


def summing(dtype: DType) -> Reduction:
    """What adds up the teams' shares of a partial sum."""
    return Reduction(Opcode.REDUCE_SUM, (dtype,))


def reductions_of(body: Body) -> list[Reduction]:
    instructions = body.instructions
    numbers = (number for number, each in enumerate(instructions) if each.op in ROWS)
    sums = (instructions[store.value].dtype for store in body.stores if store.is_partial_sum)
    return [*(Reduction.of(instructions, number) for number in numbers), *map(summing, sums)]


def functor(reduction: Reduction) -> str:
    words = [*reduction.op.text.split("_"), *(dtype.short for dtype in reduction.dtypes)]
    return "".join(map(str.capitalize, words))


def state_type(reduction: Reduction) -> str:
    """A state of one field is a plain number."""
    dtypes = reduction.dtypes
    return f"{functor(reduction)}::State" if dtypes[1:] else value_type(dtypes[0])


def state_bytes(reduction: Reduction) -> int:
    """At most, with the struct's padding."""
    return len(reduction.dtypes) * max(dtype.itemsize for dtype in reduction.dtypes)


def state(reduction: Reduction, fields: Sequence[str]) -> str:
    return f"{state_type(reduction)}{{{', '.join(fields)}}}" if fields[1:] else fields[0]


def identity(reduction: Reduction) -> str:
    return state(reduction, list(map(constant, reduction.dtypes, reduction.identity)))


def write_functor(code: Code, reduction: Reduction) -> None:
    dtypes, kind = reduction.dtypes, state_type(reduction)

    def fields(name: str) -> list[str]:
        return [f"{name}.field{index}" for index in range(len(dtypes))] if dtypes[1:] else [name]

    with code.block(f"struct {functor(reduction)}", "};"):
        if dtypes[1:]:
            members = (f"{value_type(dtype)} field{index};" for index, dtype in enumerate(dtypes))
            code.line(f"struct State {{ {' '.join(members)} }};")
        else:
            code.line(f"using State = {kind};")
        with code.block(f"__device__ static {kind} combine({kind} a, {kind} b)"):
            combined = reduction.combine(_statements(code), fields("a"), fields("b"))
            code.line(f"return {state(reduction, combined)};")
        with code.block(f"__device__ static {kind} exchange({kind} a, int distance)"):
            exchanged = [f"from_lane({field}, distance)" for field in fields("a")]
            code.line(f"return {state(reduction, exchanged)};")
        result = value_type(reduction.op.result_dtype(dtypes))
        with code.block(f"__device__ static {result} finish({kind} a)"):
            code.line(f"return {reduction.finish(_statements(code), fields('a'))};")


def _statements(code: Code) -> Spell[str]:
    """Spells each instruction as a statement, and gives the name of its value."""
    names = (f"t{number}" for number in itertools.count())

    def statement(instruction: Instruction, source: DType, operands: Sequence[str]) -> str:
        name, kind = next(names), value_type(instruction.dtype)
        code.line(f"const {kind} {name} = {spell(instruction, source, operands)};")
        return name

    return statement
