"""The entries of a nest's tables are data, so one kernel serves every quantisation scale.

They lie just before a section's parameters. The word `-1 - k` says how many bytes from the
parameters table `k` starts. The nest is scheduled with blank tables, which hold only their `k`.
"""

from __future__ import annotations

import array
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from aclnn.dtypes import DType
from aclnn.kernels.cpu.llvm import Function, Register
from aclnn.kernels.ir.loops import Nest, Table
from aclnn.opcodes import Opcode

# A table of bytes is read whole into registers, so none is shorter.
BYTE_TABLE = 256


def stored_length(entries: Sequence[int]) -> int:
    """A power of two, so that a mask keeps any index inside."""
    return max(BYTE_TABLE, 1 << (len(entries) - 1).bit_length())


def _numbers(nest: Nest) -> dict[tuple[Table, DType], int]:
    lookups = (each for each in nest.body.instructions if each.op is Opcode.LOOKUP)
    tables = dict.fromkeys((nest.body.tables[each.payload], each.dtype) for each in lookups)
    return {table: number for number, table in enumerate(tables)}


def blanked(nest: Nest) -> Nest:
    if not nest.body.tables:
        return nest
    numbers = _numbers(nest)
    instructions = tuple(
        each._replace(payload=numbers[nest.body.tables[each.payload], each.dtype])
        if each.op is Opcode.LOOKUP
        else each
        for each in nest.body.instructions
    )
    tables = tuple((number,) * len(entries) for (entries, _), number in numbers.items())
    return evolve(nest, body=nest.body._replace(instructions=instructions, tables=tables))


def refilled(blank: Nest, nest: Nest) -> Nest:
    """A nest that was made from `blanked(nest)`, with the entries that it stands for."""
    if not nest.body.tables:
        return blank
    entries = [table for table, _ in _numbers(nest)]
    tables = tuple(entries[each[0]] for each in blank.body.tables)
    return evolve(blank, body=blank.body._replace(tables=tables))


def table_data(nest: Nest) -> bytes:
    """What goes before its parameters, in whole words."""
    if not nest.body.tables:
        return b""
    numbers = _numbers(nest)
    data, starts = b"", array.array("q")
    for entries, dtype in numbers:
        table = np.zeros(stored_length(entries), dtype.numpy)
        table[: len(entries)] = entries
        data = table.tobytes() + data
        starts.insert(0, -len(data) - len(numbers) * starts.itemsize)
    return data + starts.tobytes()


def address_of(function: Function, blank: Table) -> Register:
    (parameters,) = function.arguments(parameters="ptr")
    return parameters.offset(parameters.word(-1 - blank[0]))
