"""The lowering and the planner, apart from any back end. And that the interpreter sees faults."""

import random

import numpy as np
import pytest

import aclnn
from aclnn.dtypes import BOOL, FLOAT32, INT64
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.opcodes import Opcode
from aclnn.selftest.cases import cases_of
from aclnn.selftest.runner import Outcome, run_case
from aclnn.selftest.table import TABLE
from tests.support.calling import array, noise
from tests.support.graph_checks import check_graph
from tests.support.graphs import random_graph
from tests.support.interpreter import interpreting
from tests.support.nests import access, run_nest


@pytest.mark.parametrize("row", TABLE.values(), ids=TABLE)
def test_the_nests_of_each_operator_compute_its_reference(row):
    with interpreting():
        for index, case in enumerate(cases_of(row, "quick")):
            result = run_case(case, "cpu", "native", fuse=index % 4 != 3)
            assert result.outcome is Outcome.OK, f"{case.name}: {result.detail}"


def test_the_nests_of_random_graphs_compute_what_pytorch_does():
    with interpreting():
        for seed in range(40):
            chooser = random.Random(seed)
            check_graph(random_graph(chooser), chooser, "cpu")


def test_a_failed_check_raises_as_a_back_end_does():
    table, out = noise((4, 3)), np.empty((2, 3), np.float32)
    with interpreting(), pytest.raises(aclnn.AclnnError, match="one of the table's 4 rows"):
        _, executor = aclnn.embedding.get_workspace_size(table, array([1, 4], "int64"), out)
        aclnn.embedding.run(None, executor)
    assert out.tolist() == [table[1].tolist(), [0, 0, 0]]


@pytest.mark.parametrize(
    ("source", "target", "displacement", "words"),
    [
        (access(0, FLOAT32, 1, offset=1), access(1, FLOAT32, 1), 0, "reads outside x0"),
        (access(0, FLOAT32, -1), access(1, FLOAT32, 1), 0, "reads outside x0"),
        (access(1, FLOAT32, 1), access(1, FLOAT32, 1), 0, "reads y0 where nothing was written"),
        (access(0, FLOAT32, 1), access(1, FLOAT32, 1), 1, "writes outside y0"),
        (access(0, FLOAT32, 1), access(0, FLOAT32, 1), 0, "writes x0, which is an input"),
        (access(0, FLOAT32, 1), access(1, FLOAT32, 0), 0, "two points write one element of y0"),
    ],
)
def test_it_refuses_a_wrong_address(source, target, displacement, words):
    builder = NestBuilder()
    always = builder.emit(Opcode.CONSTANT, BOOL, (), 1)
    distance = builder.emit(Opcode.CONSTANT, INT64, (), displacement)
    builder.store(target, builder.load(source), (always, distance))
    with pytest.raises(AssertionError, match=words):
        run_nest("interpreter", builder.finish((6,), 0), [noise(6)], [noise(6)])
