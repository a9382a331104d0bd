"""A slow interpreter of the loop program, in NumPy, which checks every address.

It shares no schedule and no spelling with the back ends. So if it gets a plan right and a back end
does not, the fault is in that back end, and otherwise in the lowering or the planner.
"""

import contextlib
import ctypes
import functools
import math
from unittest import mock

import numpy as np

from aclnn.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32
from aclnn.errors import AclnnError, Status
from aclnn.kernels.ir.loops import STATUS, checks_of
from aclnn.kernels.ir.reductions import Reduction
from aclnn.opcodes import Group, Opcode
from aclnn.runtime.prepared import Prepared, Renumbered
from aclnn.runtime.shortcuts import Shortcuts
from aclnn.selftest import references
from tests.support.attention import interpret_attention

NOBODY = -1


class Memory:
    """Bytes, each with the tensor or temporary that owns it, and whether it holds a value."""

    def __init__(self, name, data, origin=0, writable=True):
        self.name, self.data, self.origin, self.writable = name, data, origin, writable
        self.owners = np.full(data.size, NOBODY, np.int16)
        self.defined = np.zeros(data.size, bool)

    @classmethod
    def of_tensor(cls, name, tensor, is_output, is_updated):
        """The gaps between its elements belong to nobody."""
        shape, strides, dtype, _, low, high = tensor.layout
        data = np.frombuffer(
            (ctypes.c_uint8 * (high - low)).from_address(tensor.address + low), "B"
        )
        memory = cls(name, data, -low, is_output or is_updated)
        owned = memory._bytes(_affine(0, strides, shape), dtype) if all(shape) else []
        memory.owners[owned], memory.defined[owned] = 0, not is_output
        return memory

    def _bytes(self, elements, dtype):
        return self.origin + elements[..., None] * dtype.itemsize + np.arange(dtype.itemsize)

    def _checked_bytes(self, elements, dtype, verb):
        places = self._bytes(elements, dtype)
        if places.size:
            inside = places.min() >= 0 and places.max() < self.data.size
            owners = self.owners[places] if inside else np.array(NOBODY)
            assert NOBODY != owners.min() == owners.max(), f"it {verb} outside {self.name}"
        return places

    def read(self, elements, dtype):
        places = self._checked_bytes(elements, dtype, "reads")
        assert self.defined[places].all(), f"it reads {self.name} where nothing was written"
        data = np.ascontiguousarray(self.data[places])
        return (data != 0 if dtype is BOOL else data.view(dtype.numpy))[..., 0]

    def write(self, elements, dtype, values):
        assert self.writable, f"it writes {self.name}, which is an input"
        places = self._checked_bytes(elements, dtype, "writes")
        data = np.ascontiguousarray(values, dtype.numpy)[:, None].view(np.uint8)
        self.data[places], self.defined[places] = data, True
        assert (self.data[places] == data).all(), f"two points write one element of {self.name}"


def _affine(offset, strides, extents):
    """With an extent of 1 along each axis that does not move it."""
    total = np.full((1,) * len(extents), offset, np.int64)
    for stride, coordinate in zip(strides, np.indices(extents, sparse=True)):
        total = total + stride * coordinate if stride else total
    return total


def _convert(x, dtype):
    if dtype is BFLOAT16 and x.dtype == np.float64:
        # Through a float32 that is rounded to odd, since NumPy would round to nearest twice.
        near = x.astype(np.float32)
        near = np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float32(0)), near)
        x = (near.view(np.uint32) | (near != x)).view(np.float32)
    return references.rounded(x, dtype)


def _power(base, exponent):
    if base.dtype.kind == "f":
        return np.power(base.astype(np.float64), exponent)
    base, exponent = base.astype(np.int64), exponent.astype(np.int64)
    powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, powers)


def _philox(first, index, offset, seed):
    words = references.philox(index, offset, seed)
    return (words[first] | words[first + 1] << np.uint64(32)).astype(np.int64)


def _in_float64(function):
    return lambda *operands: function(*(each.astype(np.float64) for each in operands))


def _larger(x, y):
    return np.where((x < y) | (y != y), y, x)


def _smaller(x, y):
    return np.where((x > y) | (y != y), y, x)


# The result is then cast to the instruction's dtype.
MEANINGS = {
    Opcode.ROUND_FLOAT16: lambda x: _convert(_convert(x, FLOAT16), FLOAT32),
    Opcode.ROUND_BFLOAT16: lambda x: _convert(_convert(x, BFLOAT16), FLOAT32),
    Opcode.SELECT: np.where,
    Opcode.ADD: np.add,
    Opcode.SUB: lambda x, y: x ^ y if x.dtype == bool else x - y,
    Opcode.MUL: np.multiply,
    Opcode.NEG: lambda x: x if x.dtype == bool else -x,
    Opcode.ABS: np.abs,
    Opcode.NOT: np.logical_not,
    Opcode.PRODUCT: np.multiply,
    Opcode.BIT_AND: np.bitwise_and,
    Opcode.BIT_OR: np.bitwise_or,
    Opcode.BIT_XOR: np.bitwise_xor,
    Opcode.QUOTIENT: lambda x, y: (x - np.fmod(x, y)) // y,
    Opcode.FMOD: np.fmod,
    Opcode.SHIFT_RIGHT: np.right_shift,
    Opcode.SHIFT_LEFT: np.left_shift,
    Opcode.PHILOX_LOW: functools.partial(_philox, 0),
    Opcode.PHILOX_HIGH: functools.partial(_philox, 2),
    Opcode.NIBBLE: lambda word, place: ((word >> 4 * place & 15) ^ 8) - 8,
    Opcode.MAX: _larger,
    Opcode.MIN: _smaller,
    Opcode.LARGER: _larger,
    Opcode.SMALLER: _smaller,
    Opcode.EQ: np.equal,
    Opcode.NE: np.not_equal,
    Opcode.LT: np.less,
    Opcode.LE: np.less_equal,
    Opcode.GT: np.greater,
    Opcode.GE: np.greater_equal,
    Opcode.WITHIN: lambda x, limit: (x >= 0) & (x < limit),
    Opcode.DIV: np.divide,
    Opcode.FMA: lambda x, y, addend: x.astype(np.longdouble) * y + addend,
    Opcode.SQRT: np.sqrt,
    Opcode.RSQRT: _in_float64(lambda x: 1 / np.sqrt(x)),
    Opcode.EXP: _in_float64(np.exp),
    Opcode.LOG: _in_float64(np.log),
    Opcode.TANH: _in_float64(np.tanh),
    Opcode.ERF: _in_float64(references.erf),
    Opcode.EXPM1: _in_float64(np.expm1),
    Opcode.EXP2: _in_float64(np.exp2),
    Opcode.LOG1P: _in_float64(np.log1p),
    Opcode.LOG2: _in_float64(np.log2),
    Opcode.LOG10: _in_float64(np.log10),
    Opcode.SINH: _in_float64(np.sinh),
    Opcode.COSH: _in_float64(np.cosh),
    Opcode.TAN: _in_float64(np.tan),
    Opcode.ASIN: _in_float64(np.arcsin),
    Opcode.ACOS: _in_float64(np.arccos),
    Opcode.ATAN: _in_float64(np.arctan),
    Opcode.ATAN2: _in_float64(np.arctan2),
    Opcode.ERFC: _in_float64(references.erfc),
    Opcode.ERFINV: _in_float64(references.erfinv),
    Opcode.FLOOR: np.floor,
    Opcode.CEIL: np.ceil,
    Opcode.TRUNC: np.trunc,
    Opcode.NEAREST: np.rint,
    Opcode.NORMAL_CDF: _in_float64(
        np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2, otypes=[np.float64])
    ),
    Opcode.SIN: _in_float64(np.sin),
    Opcode.COS: _in_float64(np.cos),
    Opcode.POW: _power,
}


def _spell(instruction, source, operands):
    if instruction.op is Opcode.CONVERT:
        return _convert(*operands, instruction.dtype)
    if instruction.op is Opcode.BITS:
        return operands[0].view(instruction.dtype.numpy)
    return np.asarray(MEANINGS[instruction.op](*operands)).astype(instruction.dtype.numpy)


class _Run:
    """One nest. Each value is an array over the domain, and has a last axis of 1 as well.

    That axis keeps the values of a nest without axes from becoming NumPy's scalars.
    """

    def __init__(self, nest, memories):
        self.nest, self.memories = nest, memories
        self.extents = (*nest.extents, 1)
        self.values = []
        for number in range(len(nest.body.instructions)):
            self.values.append(self._compute(number))

    def _addresses(self, access):
        return _affine(access.offset, (*access.strides, 0), self.extents)

    def _filled(self, dtype, bits):
        data = np.frombuffer(bits.to_bytes(dtype.itemsize, "little"), dtype.numpy)
        return data.reshape((1,) * len(self.extents))

    def _compute(self, number):
        nest = self.nest
        instruction = op, dtype, numbers, payload = nest.body.instructions[number]
        operands = [self.values[each] for each in numbers]
        if op is Opcode.CONSTANT:
            return self._filled(dtype, payload)
        if op is Opcode.SCALAR:
            return self._filled(dtype, nest.scalars[payload].bits)
        if op is Opcode.INDEX:
            positions = self._addresses(nest.accesses[payload])
            assert dtype.lowest <= positions.min() and positions.max() <= dtype.highest
            return positions.astype(dtype.numpy)
        if op is Opcode.LOAD:
            return self._load(nest.accesses[payload], *operands)
        if op is Opcode.LOOKUP:
            assert operands[0].min() >= 0, "it looks up a negative index"
            return np.array(nest.body.tables[payload], dtype.numpy)[operands[0]]
        if op.is_reduction:
            return self._reduce(Reduction.of(nest.body.instructions, number), operands)
        if op.group is Group.SCAN:
            return self._scan(Reduction.of(nest.body.instructions, number), operands)
        if op.group is Group.SORT:
            return self._sort(op, self._rows(*operands))
        return _spell(instruction, None, operands)

    def _scan(self, scan, terms):
        """Each step takes in twice as many of the points before."""
        state, distance = [self._rows(each).copy() for each in terms], 1
        while distance < self.nest.row_length:
            earlier, later = [n[:, :-distance] for n in state], [n[:, distance:] for n in state]
            for field, combined in zip(later, scan.combine(_spell, earlier, later)):
                field[...] = combined
            distance *= 2
        return scan.finish(_spell, state).reshape(self.extents)

    def _sort(self, op, rows):
        if op is Opcode.MERGE:
            has_fallen = np.logical_or.accumulate(rows[:, 1:] < rows[:, :-1], 1)
            assert not (has_fallen & (rows[:, 1:] > rows[:, :-1])).any(), "a row rises again"
            assert self.nest.row_length.bit_count() == 1, "a row's length is no power of two"
        return np.sort(rows).reshape(self.extents)

    def _load(self, access, guard=None, displacement=0):
        memory, addresses = self.memories[access.buffer], self._addresses(access) + displacement
        if guard is None:
            return memory.read(addresses, access.dtype)
        addresses, guard = np.broadcast_arrays(addresses, guard)
        if access.span and guard.any():
            reached = addresses[guard] - access.offset
            assert access.span[0] <= reached.min() <= reached.max() <= access.span[1], "wrong span"
        # What a guard leaves unspecified is made to show, if anything uses it.
        junk = np.nan if access.dtype.is_float else access.dtype.highest
        values = np.full(addresses.shape, junk, access.dtype.numpy)
        values[guard] = memory.read(addresses[guard], access.dtype)
        return values

    def _rows(self, value):
        return np.broadcast_to(value, self.extents).reshape(self.nest.rows, -1)

    def _reduce(self, reduction, terms):
        """Pairwise, with the identity to make up an odd count."""
        state = list(map(self._rows, terms))
        identity = [
            np.broadcast_to(self._filled(dtype, bits).reshape(1), (self.nest.rows, 1))
            for dtype, bits in zip(reduction.dtypes, reduction.identity)
        ]
        state = [np.hstack(pair) for pair in zip(identity, state)]
        while (length := state[0].shape[1]) > 1:
            if length % 2:
                state = [np.hstack(pair) for pair in zip(state, identity)]
            halves = ([field[:, first::2] for field in state] for first in (0, 1))
            state = reduction.combine(_spell, *halves)
        shape = self.extents[: self.nest.parallel] + (1,) * (self.nest.reduced + 1)
        return reduction.finish(_spell, state).reshape(shape)

    def store(self):
        for store in self.nest.body.stores:
            access = self.nest.accesses[store.access]
            value, *operands = (self.values[each] for each in store.inputs)
            addresses, guard = self._addresses(access) + sum(operands[1:]), [*operands, True][0]
            if store.is_partial_sum:
                starts = np.arange(0, self.nest.rows, access.rows_per_sum)
                value = np.add.reduceat(self._rows(value).astype(np.float64), starts)
                steps = np.arange(starts.size)[:, None] * self.nest.row_length
                addresses = self._rows(addresses)[starts] + steps
            if store.kind.is_ordered:
                self._store_in_order(store, *map(self._rows, (addresses, value, guard)))
                continue
            addresses, value, guard = np.broadcast_arrays(addresses, value, guard)
            self.memories[access.buffer].write(addresses[guard], access.dtype, value[guard])

    def _store_in_order(self, store, addresses, values, guards):
        """In rounds, each of which takes the first point that is left for every element."""
        buffer, dtype, *_ = self.nest.accesses[store.access]
        memory, rows = self.memories[buffer], np.nonzero(guards)[0]
        addresses, values = addresses[guards], values[guards]
        _, first, inverse = np.unique(addresses, return_index=True, return_inverse=True)
        assert (rows == rows[first][inverse]).all(), f"two rows write one element of {memory.name}"
        while addresses.size:
            elements, first = np.unique(addresses, return_index=True)
            new = values[first]
            if store.kind.opcode:
                new = MEANINGS[store.kind.opcode](memory.read(elements, dtype), new)
            memory.write(elements, dtype, new)
            addresses, values = np.delete(addresses, first), np.delete(values, first)


def interpret(plan, tensors):
    """Run a plan, for any device, on tensors in the host's memory. It has its own workspace."""
    memories = {
        slot: Memory.of_tensor(name, tensor, name in plan.outputs, name in plan.updated)
        for slot, (name, tensor) in enumerate(zip((*plan.inputs, *plan.outputs), tensors))
    }
    workspace = Memory("its buffer in the workspace", np.zeros(plan.workspace_size, np.uint8))
    checks = checks_of(nest for launch in plan.launches for nest in launch.nests)
    status = Memory("the status", np.zeros(max((c.number + 1 for c in checks), default=0), "B"))
    status.owners[:] = 0
    memories |= {len(tensors): workspace, STATUS: status}

    for index, launch in enumerate(plan.launches):
        for owner, buffer in enumerate(plan.buffers):
            if buffer.lifetime[0] == index:
                span = slice(buffer.offset, buffer.offset + buffer.size)
                assert (workspace.owners[span] == NOBODY).all(), f"{buffer.name} overlaps another"
                workspace.owners[span], workspace.defined[span] = owner, False
        # The nests of a launch must not depend on each other, so any order has to do.
        for nest in reversed(launch.nests):
            with np.errstate(all="ignore"):
                if nest.attention:
                    interpret_attention(nest, memories)
                else:
                    _Run(nest, memories).store()
        for buffer in (each for each in plan.buffers if each.lifetime[1] == index):
            workspace.owners[buffer.offset : buffer.offset + buffer.size] = NOBODY
    for check in sorted(checks):
        if status.data[check.number]:
            raise AclnnError(Status.PARAM_INVALID, check.detail)


class _Program:
    def __init__(self, prepared):
        self._plan = prepared.plan

    def bind(self, tensors):
        return lambda workspace, stream: interpret(self._plan, tensors)

    def call(self, tensors, stream):
        interpret(self._plan, tensors)


@contextlib.contextmanager
def interpreting():
    """New executors and cold calls interpret their plans. No cached plan is changed."""
    with (
        mock.patch.object(Prepared, "program", property(_Program)),
        mock.patch.object(Renumbered, "program", property(_Program)),
        mock.patch.object(Shortcuts, "learn_call"),
    ):
        yield
