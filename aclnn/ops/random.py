"""Random numbers. No operator has a state: its seed and offset decide every element."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from aclnn.api.checks import Call, check_dtype, floating, same
from aclnn.api.counterparts import arguments_of
from aclnn.api.definition import REQUIRED, operator
from aclnn.api.parameters import Auxiliary, Counter, Operand, Tensor, Updated
from aclnn.api.preparation import Output
from aclnn.dtypes import FLOATS, INT64, NUMBERS, UINT8, Number
from aclnn.errors import invalid
from aclnn.l0ops import random
from aclnn.l0ops.graph import Value, constant, scalar
from aclnn.l0ops.movement import reshape
from aclnn.l0ops.variables import derived


def _stream(**counters: Counter) -> list[Value]:
    """The seed and the offset, as tensors of rank 0."""
    for name, each in counters.items():
        if isinstance(each, Value):
            check_dtype(name, each.dtype, (INT64,), "that of a counter")
            if each.size != 1:
                raise invalid(name, "must have one element", f"shape {list(each.shape)}")
    return [
        reshape(each, ()) if isinstance(each, Value) else scalar(each, (), INT64)
        for each in counters.values()
    ]


@operator("InplaceUniform", dtypes=NUMBERS)
def inplace_uniform(
    call: Call,
    out: Updated,
    from_: Number = 0,
    to: Number = 1,
    seed: Counter = REQUIRED,
    offset: Counter = 0,
) -> Tensor:
    """Fill `out` with uniform numbers in [from_, to). Integers are those numbers rounded down."""
    dtype = out.dtype
    if not dtype.lowest <= from_ <= dtype.highest:
        raise invalid("from_", f"must lie in the range of {dtype}", from_)
    if not from_ <= to <= dtype.highest + (not dtype.is_float):
        raise invalid("to", f"must lie between `from_`, {from_}, and the end of {dtype}", to)
    if dtype.is_float and to - from_ > dtype.compute.highest:
        raise invalid("to", f"must be less than the largest {dtype.compute} above `from_`", to)
    stream = _stream(seed=seed, offset=offset)
    return random.uniform(*stream, shape=out.shape, dtype=dtype, low=from_, high=to)


def _check_std(std: Operand) -> None:
    if not (isinstance(std, Value) or std >= 0):
        raise invalid("std", "must not be negative", std)


@operator("InplaceNormal", dtypes=FLOATS)
def inplace_normal(
    call: Call,
    out: Updated,
    mean: Number = 0,
    std: Number = 1,
    seed: Counter = REQUIRED,
    offset: Counter = 0,
) -> Tensor:
    """Fill `out` with normally distributed numbers."""
    _check_std(std)
    moments = (scalar(each, out.shape, out.dtype.compute) for each in (mean, std))
    return random.normal(*moments, *_stream(seed=seed, offset=offset))


@operator(
    "NormalTensorTensor", "NormalTensorFloat", "NormalFloatTensor", dtypes=FLOATS, relation=floating
)
def normal(
    call: Call,
    mean: Operand,
    std: Operand,
    seed: Counter,
    offset: Counter = 0,
    out: Output = REQUIRED,
) -> Tensor:
    """mean + std * z, with the z of `inplace_normal`. Its gradients are those of `rsample`."""
    _check_std(std)
    moments = call.broadcast(call.dtype.compute, mean=mean, std=std)
    return random.normal(*moments, *_stream(seed=seed, offset=offset))


def _kept_scale(p: Number) -> Number:
    return 1 / (1 - p) if p < 1 else 0


@operator("Dropout", dtypes=FLOATS)
def dropout(
    call: Call,
    input: Tensor,
    p: Number = 0.5,
    train: bool = True,
    seed: Counter = REQUIRED,
    offset: Counter = 0,
    out: Output = REQUIRED,
    mask: Output | None = None,
) -> tuple[Tensor, Tensor]:
    """Each element is 0 with probability `p`, or else divided by 1 - p. `mask` has a bit for each.

    Without `train` every element is kept as it is.
    """
    if not 0 <= p <= 1:
        raise invalid("p", "must lie in [0, 1]", p)
    check_dtype("out", out.dtype, (input.dtype,), "that of `input`")
    check_dtype("mask", mask and mask.dtype, (UINT8,), "that of packed bits")
    stream = _stream(seed=seed, offset=offset)
    if not train or p == 0:
        return input, constant(0xFF, (random.mask_bytes(input.size),), UINT8)
    bits = random.dropout_mask(*stream, elements=input.size, p=p)
    return random.masked(input, bits, scale=derived(_kept_scale, p)), bits


@operator("DropoutBackward", dtypes=FLOATS, relation=same)
def dropout_backward(
    call: Call, grad_out: Tensor, mask: Auxiliary, scale: Number, out: Output = REQUIRED
) -> Tensor:
    """The gradient of `dropout`, from its mask. `scale` is 1 / (1 - p)."""
    check_dtype("mask", mask.dtype, (UINT8,), "that of packed bits")
    if mask.size != (size := random.mask_bytes(grad_out.size)):
        rule = f"must have {size} elements, which is 16 for every 128 of `grad_out` or part of 128"
        raise invalid("mask", rule, f"shape {list(mask.shape)}")
    return random.masked(grad_out, mask, scale=scale)


@arguments_of(dropout_backward)
def _of_dropout(values: Mapping[str, Any], differentiated: object) -> dict[str, Any]:
    return {"mask": constant(0, (random.mask_bytes(values["input"].size),), UINT8), "scale": 1}
