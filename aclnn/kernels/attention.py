"""Attention as a tiled kernel takes it.

To the planner, it is an `ATTENTION` nest whose body only names what is read and written. Each
access has axes of the nest to itself, which are its tensor's. The result's come last.
"""

from __future__ import annotations

from collections.abc import Mapping

from aclnn.kernels.ir.attention import Attention
from aclnn.kernels.ir.loops import Access, Body, Instruction, Nest, NestKind, Scalar, Store
from aclnn.l0ops.graph import Op
from aclnn.layout import Shape
from aclnn.opcodes import Opcode

# Its attribute `attention` describes it, and its inputs are those that `Attention.shapes` has.
TILED_ATTENTION = Op("TiledAttention")


def _shapes(attention: Attention) -> dict[str, Shape]:
    shapes = {**attention.shapes.given(), "result": attention.result_shape}
    del shapes["scale"]
    return shapes


def attention_nest(attention: Attention, tensors: Mapping[str, Access], scale: Scalar) -> Nest:
    """`tensors` has the operands and the "result", each with strides for its own axes."""
    shapes = _shapes(attention)
    extents = sum(shapes.values(), ())
    accesses, before = [], 0
    for role, shape in shapes.items():
        after = len(extents) - before - len(shape)
        strides = (0,) * before + tensors[role].strides + (0,) * after
        accesses.append(tensors[role]._replace(strides=strides))
        before += len(shape)
    *read, _ = accesses
    instructions = [Instruction(Opcode.LOAD, each.dtype, (), n) for n, each in enumerate(read)]
    instructions.append(Instruction(Opcode.SCALAR, scale.dtype))
    body = Body(tuple(instructions), (Store(len(read), len(read)),))
    return Nest(
        extents, 0, tuple(accesses), (scale,), body, NestKind.ATTENTION, attention=attention
    )


def tensors_of(nest: Nest) -> dict[str, Access]:
    """What `attention_nest` was given."""
    assert nest.attention is not None
    tensors, before = {}, 0
    for (role, shape), access in zip(_shapes(nest.attention).items(), nest.accesses):
        tensors[role] = access._replace(strides=access.strides[before : before + len(shape)])
        before += len(shape)
    return tensors
