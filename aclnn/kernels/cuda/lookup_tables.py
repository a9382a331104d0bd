"""A nest's tables are among its arguments, so one kernel serves every quantisation scale.

Arguments need no memory that a captured graph could outlive. They do have a limit, so the tables of
a nest that has very many stay in its source.
"""

from __future__ import annotations

import numpy as np

from aclnn.dtypes import DType
from aclnn.kernels.ir.loops import Body
from aclnn.opcodes import Opcode

MAX_PASSED_BYTES = 8 << 10


def passed(body: Body) -> dict[tuple[DType, int], str]:
    """The field for each table, by its dtype and its number in the body."""
    lookups = (each for each in body.instructions if each.op is Opcode.LOOKUP)
    tables = dict.fromkeys((each.dtype, each.payload) for each in lookups)
    size = sum(dtype.itemsize * len(body.tables[number]) for dtype, number in tables)
    if size > MAX_PASSED_BYTES:
        return {}
    return {table: f"entries{index}" for index, table in enumerate(tables)}


def blanked(body: Body) -> Body:
    """With only the lengths of the tables that are passed, which is all that the code knows."""
    if not (body.tables and passed(body)):
        return body
    return body._replace(tables=tuple((0,) * len(each) for each in body.tables))


def table_data(body: Body) -> bytes:
    """The fields of `passed`, each in whole words."""
    tables = (np.array(body.tables[number], dtype.numpy) for dtype, number in passed(body))
    return b"".join(each.tobytes() + bytes(-each.nbytes % 8) for each in tables)
