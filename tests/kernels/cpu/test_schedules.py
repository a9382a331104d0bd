"""The schedule as a value: what the heuristics choose, and that the emitter obeys any choice."""

import numpy as np
import pytest
from attrs import evolve

import aclnn
from aclnn import TensorSpec
from aclnn.kernels.cpu import target
from aclnn.kernels.cpu.heuristics.choice import schedule
from aclnn.kernels.cpu.machine import host
from aclnn.kernels.cpu.schedule import Loop, LoopKind, Peel, Tail, Write
from tests.support.fences import against_a_guard_page
from tests.support.machines import MACHINES, planning_for


def f32(*shape, strides=None):
    return TensorSpec(shape, "float32", strides)


def launch_of(operator, *arguments):
    with planning_for(MACHINES["avx2"]):
        (launch,) = operator.get_workspace_size(*arguments)[1].plan.launches
    return launch


def softmax(*shape, dim=-1):
    return aclnn.softmax, f32(*shape), dim, f32(*shape)


def pool(size):
    return aclnn.max_pool2d, f32(2, 3, size, size), 3, 1, 1, 1, False, f32(2, 3, size, size)


BFLOAT16 = TensorSpec((100,), "bfloat16")


@pytest.mark.parametrize(
    ("call", "lines"),
    [
        (
            (aclnn.neg, f32(64, 200, strides=(1, 64)), f32(64, 200)),
            ["v0[y, x] of 1024, transposed"],
        ),
        ((aclnn.add, f32(9000, 3), f32(3), 1, f32(9000, 3)), ["period = 3", ", repeated"]),
        ((aclnn.neg, f32(1 << 24), f32(1 << 24)), ["streaming @1", "prefetch @0 to level 2"]),
        ((aclnn.erf, BFLOAT16, BFLOAT16), ["tabulated(v0)", "tabulate (convert erf convert)"]),
        (softmax(64, 1000), ["serial y by batch", "in a register of totals", "keeping v3"]),
        (softmax(64, 24), ["folded together", "vector x by 8, then a masked one"]),
        (softmax(50, 200, dim=0), ["in a tile of totals along x", "serial r0 by 8"]),
        (pool(40), ["unrolled y by 4", "strip of 4 where @", "unrolled r1 by 3", "serial r1"]),
    ],
)
def test_a_launch_shows_how_its_nest_is_walked(call, lines):
    loops = launch_of(*call).loops
    assert [line for line in lines if line not in loops] == [], loops


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (softmax(64, 200), softmax(9, 1001)),
        (softmax(50, 200, dim=0), softmax(7, 3000, dim=0)),
        (pool(40), pool(56)),
    ],
)
def test_shapes_of_one_kind_have_equal_schedules(first, second):
    (one,), (other,) = (launch_of(*call).kernel.sections for call in (first, second))
    assert one.schedule == other.schedule and hash(one.schedule) == hash(other.schedule)
    assert one.parameters != other.parameters


def with_vector_loops(statement, **changes):
    """A loop that writes nothing has no store to align."""
    body = tuple(with_vector_loops(each, **changes) for each in statement.body)
    if not (isinstance(statement, Loop) and statement.kind is LoopKind.VECTOR):
        return evolve(statement, body=body)
    aligns = changes.pop("aligns") and isinstance(body[-1], Write)
    return evolve(statement, peel=Peel(body[-1].stores[0].access) if aligns else None, **changes)


@pytest.mark.parametrize(
    ("registers", "tail", "aligns"),
    [(4, Tail.MASKED, True), (2, Tail.REGISTERS, True), (1, Tail.ONE_MASKED, False)],
)
def test_vector_loops_that_other_processors_choose_are_right(registers, tail, aligns, monkeypatch):
    """Only AVX-512 aligns ordinary stores, for one."""
    changed = []

    def otherwise(nest, machine):
        section, changes = schedule(nest, machine), {"tail": tail, "aligns": aligns}
        statements = tuple(
            with_vector_loops(each, block=registers * machine.lanes, **changes)
            for each in section.schedule.statements
        )
        changed.append(statements != section.schedule.statements)
        return section._replace(schedule=evolve(section.schedule, statements=statements))

    monkeypatch.setattr(target, "schedule", otherwise)
    generator = np.random.default_rng(0)
    with planning_for(host()):
        for width in (37, 261, 1030):
            x = against_a_guard_page(generator.normal(size=(5, width)).astype(np.float32), True)
            out, exact = against_a_guard_page(x, True), np.exp(x.astype(np.float64))
            np.testing.assert_array_equal(aclnn.add(x, x[0], out=out), x + x[0])
            for dim in (0, 1):
                expected = exact / exact.sum(dim, keepdims=True)
                np.testing.assert_allclose(aclnn.softmax(x, dim, out=out), expected, rtol=1e-5)
    assert any(changed)
