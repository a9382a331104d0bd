"""The table of opcodes: both back ends spell all that it admits, and nothing else."""

import itertools

import numpy as np
import pytest

from aclnn.dtypes import ALL, BOOL, FLOAT32, INT32, INT64, as_dtype
from aclnn.kernels.cpu.llvm import Function
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.math import instructions as cpu
from aclnn.kernels.cuda import instructions as cuda
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import Instruction
from aclnn.kernels.ir.reductions import ROWS
from aclnn.opcodes import Group, MissingOpcode, Opcode, Typing
from tests.support.calling import array
from tests.support.interpreter import MEANINGS
from tests.support.nests import access, run_nest

ARITHMETIC = [
    op
    for op in Opcode
    if op.is_pure
    and op.group in (Group.ELEMENTWISE, Group.TRANSCENDENTAL)
    and op.typing is not Typing.FREE
]


def operand_dtypes(op, dtype):
    return [BOOL, dtype, dtype] if op.typing is Typing.CHOICE else [dtype] * op.arity


def spell_for_the_cpu(instruction, dtypes):
    function = Function(host())
    operands = [cpu.constant(function, dtype, 1, host().lanes) for dtype in dtypes]
    return cpu.spell(instruction, dtypes[-1], operands)


def spell_for_cuda(instruction, dtypes):
    return cuda.spell(instruction, dtypes[-1], ["x"] * len(dtypes))


def test_each_opcode_has_a_meaning_and_each_reduction_a_row():
    assert set(MEANINGS) == set(ARITHMETIC)
    assert set(ROWS) == {op for op in Opcode if op.group in (Group.REDUCTION, Group.SCAN)}
    assert all(len(row.identity) == op.arity for op, row in ROWS.items())
    assert all(op.text == op.name.lower() for op in Opcode)


@pytest.mark.parametrize("spell", [spell_for_the_cpu, spell_for_cuda])
def test_a_back_end_spells_every_admitted_dtype_and_names_what_it_lacks(spell):
    for op, dtype in itertools.product(ARITHMETIC, ALL):
        dtypes = operand_dtypes(op, dtype)
        assert op.admits(op.result_dtype(dtypes), dtypes) == (dtype in op.dtypes)
        if dtype in op.dtypes:
            assert spell(Instruction(op, op.result_dtype(dtypes)), dtypes)
    with pytest.raises(MissingOpcode, match="back end cannot spell reduce_min on float32"):
        spell(Instruction(Opcode.REDUCE_MIN, FLOAT32), [FLOAT32])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("bool", [False, True]),
        ("int8", [-128, -7, -1, 0, 1, 2, 5, 127]),
        ("int32", [-(2**31), -0x12345678, -1, 0, 1, 2, 5, 0x7F8091E7]),
        ("int64", [-(2**63), -0x123456789ABC, -1, 0, 1, 5, 2**63 - 1]),
        ("float32", [-np.inf, -2.5, -1, 0, 0.3, 1, 3, 7e4, np.inf, np.nan]),
    ],
)
def test_a_back_end_agrees_with_the_interpreter_on_every_opcode(dtype, values, device):
    dtype = as_dtype(dtype)
    x, y = (array(each, dtype) for each in zip(*itertools.product(values, repeat=2)))
    small = array(np.arange(x.size) % 8, dtype)
    builder, ops = NestBuilder(), [op for op in ARITHMETIC if dtype in op.dtypes]
    first, second, third = (builder.load(access(buffer, dtype, 1)) for buffer in range(3))
    for row, op in enumerate(ops):
        operands = {
            Opcode.SELECT: (builder.emit(Opcode.LT, BOOL, (first, third)), first, second),
            Opcode.SHIFT_RIGHT: (first, third),
            Opcode.SHIFT_LEFT: (first, third),
            Opcode.NIBBLE: (first, third),
            Opcode.WITHIN: (first, third),
        }.get(op, (first, second, third)[: op.arity])
        result = builder.emit(op, op.result_dtype([dtype]), operands)
        builder.store(access(3, dtype, 1, offset=row * x.size), builder.convert(result, dtype))
    nest, out = builder.finish((x.size,), 0), np.zeros((len(ops), x.size), dtype.numpy)
    (ours,), (expected,) = (
        run_nest(engine, nest, [x, y, small], [out]) for engine in (device, "interpreter")
    )
    for op, *pair in zip(ops, ours, expected):
        # The accuracy of each function has tests of its own.
        tolerance = 1e-5 if op.is_transcendental else 1e-6
        np.testing.assert_allclose(
            *(each.astype(float) for each in pair), tolerance, 0, True, op.text
        )


def test_each_table_is_kept_once_and_follows_its_lookups_into_another_nest(engine):
    def looking_up(*tables):
        builder = NestBuilder()
        index = builder.load(access(0, INT32, 1))
        for buffer, table in tables:
            builder.store(access(buffer, INT64, 1), builder.lookup(table, INT64, index))
        return builder.finish((5,), 0)

    squares, extremes = (0, 1, 4), (INT64.lowest, 0, INT64.highest)
    builder = NestBuilder()
    for nest in (looking_up((1, squares)), looking_up((2, extremes), (3, squares))):
        builder.absorb(nest, nest.body.stores)
    nest, indices = builder.finish((5,), 0), array([2, 0, 1, 1, 2], "int32")
    assert nest.body.tables == (squares, extremes)
    results = run_nest(engine, nest, [indices], [np.zeros(5, np.int64)] * 3)
    for result, table in zip(results, (squares, extremes, squares)):
        assert result.tolist() == [table[index] for index in indices]
