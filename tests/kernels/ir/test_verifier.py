"""Faults planted in sound nests, each of which the verifier must name."""

import pytest
from attrs import evolve

import aclnn
from aclnn.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT32, INT64
from aclnn.kernels.ir.builder import NestBuilder
from aclnn.kernels.ir.loops import POSITION, STATUS, Check, NestKind, Scalar, StoreKind
from aclnn.kernels.ir.verifier import verify_nest
from aclnn.opcodes import Opcode
from tests.support.nests import access


def row_nest():
    """Instructions: load, convert, reduce_max, scalar, mul. Stores: once a row, partial sums."""
    builder = NestBuilder()
    x = builder.convert(builder.load(access(0, FLOAT16, 8, 1)), FLOAT32)
    builder.store(access(1, FLOAT32, 1, 0), builder.emit(Opcode.REDUCE_MAX, FLOAT32, (x,)))
    scaled = builder.emit(Opcode.MUL, FLOAT32, (x, builder.scalar(Scalar(0, FLOAT32, 0))))
    builder.store(access(2, FLOAT32, 0, 1)._replace(rows_per_sum=2), scaled)
    return builder.finish((5, 8), 1)


def guarded_nest():
    """Instructions: index, load, within, load, lookup, not, constant. Stores: scatter, status."""
    builder = NestBuilder()
    place, index = (
        builder.index(access(POSITION, INT8, 1), INT64),
        builder.load(access(0, INT64, 1)),
    )
    inside = builder.emit(Opcode.WITHIN, BOOL, (index, place))
    found = builder.lookup((3, 4), INT8, builder.load(access(1, INT32, 0), (inside, index)))
    builder.store(access(2, INT8, 0), found, (inside, index))
    builder.check(Check(0, 0, ""), inside, 1)
    return builder.finish((9,), 0)


def _replaced(items, number, changes):
    return (*items[:number], items[number]._replace(**changes), *items[number + 1 :])


def changed(nest, part, number, **changes):
    if part == "accesses":
        return evolve(nest, accesses=_replaced(nest.accesses, number, changes))
    items = _replaced(getattr(nest.body, part), number, changes)
    return evolve(nest, body=nest.body._replace(**{part: items}))


ROWS, GUARDED = row_nest(), guarded_nest()
SIZES = {0: 80, 1: 20, 2: 96}
FAULTS = {
    "must be at least 2": evolve(ROWS, extents=(1, 8)),
    "3 of its 2 axes": evolve(ROWS, reduced=3),
    "has 1 strides for 2 axes": changed(ROWS, "accesses", 0, strides=(1,)),
    "does not come before it": changed(ROWS, "instructions", 1, operands=(4,)),
    "cannot make float32 of .float16, float32.": changed(ROWS, "instructions", 4, operands=(0, 3)),
    "cannot make float32 of .float32.": changed(ROWS, "instructions", 4, operands=(1,)),
    "cannot make int32 of .float16.": changed(ROWS, "instructions", 1, dtype=INT32),
    "reduce_argmax. cannot make": changed(
        ROWS, "instructions", 2, op=Opcode.REDUCE_ARGMAX, operands=(1, 1)
    ),
    "has no axis to reduce": evolve(ROWS, reduced=0),
    "load. names no access": changed(ROWS, "instructions", 0, payload=7),
    "cannot read float16": changed(ROWS, "accesses", 0, dtype=FLOAT32),
    "names no scalar": changed(ROWS, "instructions", 3, payload=1),
    "has a payload": changed(ROWS, "instructions", 4, payload=1),
    "stores nothing": evolve(ROWS, body=ROWS.body._replace(stores=())),
    "does not exist": changed(ROWS, "stores", 0, value=9),
    "cannot write float16": changed(ROWS, "stores", 0, value=0),
    "different values to one element": changed(ROWS, "stores", 0, value=4),
    "partial sum exactly if": changed(ROWS, "stores", 1, kind=StoreKind.WRITE),
    "along each axis of a row, and no other": changed(ROWS, "accesses", 2, strides=(8, 1)),
    "from element 1 to 40 of a buffer of 80": changed(ROWS, "accesses", 0, offset=1),
    "from element -4 to 0": changed(ROWS, "accesses", 1, strides=(-1, 0)),
    "from element 0 to 39 of a buffer of 96": changed(ROWS, "accesses", 2, rows_per_sum=1),
    "must be one matrix product": evolve(ROWS, kind=NestKind.LIBRARY),
    "must be of a position": changed(GUARDED, "accesses", 0, buffer=0),
    "cannot make int32 of .int64, int64.": changed(GUARDED, "instructions", 3, operands=(1, 1)),
    "has no span": changed(GUARDED, "instructions", 3, operands=(2,)),
    "names no table of int8": evolve(GUARDED, body=GUARDED.body._replace(tables=((3, 128),))),
    "bits that are no bool": changed(GUARDED, "instructions", 6, payload=2),
    "must have a bool guard": changed(GUARDED, "stores", 0, operands=(1,)),
    "guarded, in a nest that reduces": evolve(GUARDED, reduced=1),
    "under a guard": changed(GUARDED, "stores", 1, operands=()),
    "checks are not those": evolve(GUARDED, checks=()),
}


def test_the_sound_nests_pass():
    verify_nest(ROWS, SIZES)
    verify_nest(GUARDED)
    assert GUARDED.stores[1].buffer == STATUS


def test_each_planted_fault_is_named():
    for words, nest in FAULTS.items():
        with pytest.raises(AssertionError, match=words):
            verify_nest(nest, SIZES if len(nest.extents) == 2 else {})


@pytest.mark.parametrize(
    ("method", "blamed"), [("apply", "before the first pass"), ("copy", "after merge")]
)
def test_planning_in_the_tests_blames_the_pass_that_breaks_a_nest(method, blamed, monkeypatch):
    sound = getattr(NestBuilder, method)

    def faulty(builder, *arguments):
        return builder.emit(Opcode.NOT, FLOAT32, (sound(builder, *arguments),))

    monkeypatch.setattr(NestBuilder, method, faulty)
    x = aclnn.TensorSpec((3, 11), "float32")
    with pytest.raises(AssertionError, match=rf"{blamed}: v\d+ \(not\) cannot make float32"):
        aclnn.compose(lambda x: aclnn.softmax(x)).get_workspace_size(x, out=x)
