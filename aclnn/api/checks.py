"""What an operator's definition is given, and the checks that operators share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from aclnn import dtypes
from aclnn.api.notes import Note, NoteKind
from aclnn.api.preparation import Output
from aclnn.api.writes import Writes
from aclnn.dtypes import BOOL, FLOAT32, DType, Number
from aclnn.errors import Refusal, invalid
from aclnn.l0ops.graph import Value, scalar
from aclnn.l0ops.movement import broadcast_to
from aclnn.l0ops.pointwise import convert
from aclnn.layout import Shape, broadcast_shapes, check_size
from aclnn.platform.profile import Profile


class Call:
    """One call of one operator on one profile."""

    # The result's dtype, which the operator's relation sets.
    dtype: DType

    def __init__(
        self,
        operator: str,
        profile: Profile,
        operands: Mapping[str, Value | Number],
        outputs: list[Output],
        notes: list[Note],
    ) -> None:
        self.operator = operator
        self.profile = profile
        self.operands = operands  # the arguments that take part in promotion
        self.outputs = outputs
        self.writes = Writes()
        self._notes = notes

    def note(self, kind: NoteKind, text: str, aside: str = "") -> None:
        self._notes.append(Note(kind, text, aside))

    def option(self, key: str, default: Any = None) -> Any:
        """One of the operator's options in the profile, or `default` if it has no such option."""
        return self.profile.operators[self.operator].get(key, default)

    def check_listed(self, name: str, dtype: DType | None) -> None:
        accepted = self.profile.accepted_dtypes(self.operator)
        if dtype is not None and dtype not in accepted:
            self.check_not_refused(name, dtype)
            rule = f"must have one of the dtypes {', '.join(accepted)}"
            raise invalid(name, rule, dtype, Refusal.DTYPE)

    def check_not_refused(self, name: str, dtype: DType | None) -> None:
        if dtype is not None and self.profile.refuses(self.operator, dtype):
            accepted = ", ".join(self.profile.accepted_dtypes(self.operator))
            rule = f"must have a dtype that this chip has (the operator takes {accepted})"
            advice = "Convert the data on the host, before it reaches the device"
            raise invalid(name, rule, dtype, Refusal.DTYPE, advice)

    def working_dtype(self) -> DType:
        """The result's dtype, or float32 where a profile that rounds once would round twice."""
        others = [
            each.dtype
            for each in (*self.operands.values(), *self.outputs)
            if isinstance(each, Value | Output)
        ]
        mixed = any(dtype not in (self.dtype, None) for dtype in others)
        return self.dtype.compute if mixed and self.profile.rounds_once else self.dtype

    def broadcast(
        self, dtype: DType | None = None, shape: Shape = (), /, **operands: Value | Number
    ) -> list[Value]:
        """The operands in one shape and the working dtype. The profile may keep a number wider."""
        dtype = dtype or self.working_dtype()
        tensors = {name: each for name, each in operands.items() if isinstance(each, Value)}
        shape = broadcast_shapes(shape, common_shape(**tensors)) or shape
        number_dtype = dtype.compute if dtype in self.option("wide_number", ()) else dtype
        return [
            broadcast_to(convert(each, dtype), shape)
            if isinstance(each, Value)
            else scalar(each, shape, number_dtype)
            for each in operands.values()
        ]

    def working(self, **operands: Value) -> list[Value]:
        """Operands that must have one shape, in the working dtype."""
        (first, model), *rest = operands.items()
        for name, value in rest:
            check_shape(name, value, model.shape, f"that of `{first}`")
        return [convert(value, self.working_dtype()) for value in operands.values()]


def common_shape(**tensors: Value) -> Shape:
    shape: Shape = ()
    for name, tensor in tensors.items():
        wider = broadcast_shapes(shape, tensor.shape)
        if wider is None:
            raise invalid(
                name, f"must broadcast with shape {list(shape)}", f"shape {list(tensor.shape)}"
            )
        check_size(name, shape := wider, tensor.dtype)
    return shape


def check_shape(name: str, tensor: Value, shape: Shape, meaning: str) -> None:
    if tensor.shape != shape:
        raise invalid(
            name, f"must have shape {list(shape)}, {meaning}", f"shape {list(tensor.shape)}"
        )


def check_dtype(name: str, dtype: DType | None, allowed: tuple[DType, ...], meaning: str) -> None:
    """None is an output's dtype that is left to the operator."""
    if dtype is not None and dtype not in allowed:
        rule = f"must have dtype {' or '.join(dict.fromkeys(allowed))}, {meaning}"
        raise invalid(name, rule, dtype, Refusal.DTYPE)


def check_fits(name: str, number: Value | Number, dtype: DType) -> None:
    """A number that an integer dtype would wrap. Tensors pass."""
    if not (isinstance(number, Value) or dtype.is_float or dtype.lowest <= number <= dtype.highest):
        raise invalid(name, f"must lie in the range of {dtype}", number)


def axis(name: str, dim: int, rank: int) -> int:
    bound = max(rank, 1)
    if not -bound <= dim < bound:
        raise invalid(name, f"must lie in [{-bound}, {bound}) for a tensor of rank {rank}", dim)
    return dim % bound


def axes(name: str, dims: Shape, rank: int) -> Shape:
    """Distinct axes, in the order given. A tensor of rank 0 takes 0 or -1, but has no axis."""
    wrapped = tuple(axis(name, dim, rank) for dim in dims)
    if len(set(wrapped)) != len(wrapped):
        raise invalid(name, "must not name an axis twice", list(dims))
    return wrapped if rank else ()


# A relation checks the outputs' dtypes against the operands', and returns the result's.
Relation = Callable[[Call], DType]


def promoted(call: Call) -> DType:
    tensors = [each.dtype for each in call.operands.values() if isinstance(each, Value)]
    dtype = dtypes.promote(BOOL, *tensors)
    for each in call.operands.values():
        if not isinstance(each, Value):
            dtype = dtypes.promote_with_number(dtype, each)
    return dtype


def matching(call: Call) -> DType:
    """The inputs have one dtype, which can be cast to the outputs'."""
    (first, model), *rest = (
        (name, each) for name, each in call.operands.items() if isinstance(each, Value)
    )
    for name, tensor in rest:
        check_dtype(name, tensor.dtype, (model.dtype,), f"that of `{first}`")
    return castable(call, model.dtype)


def same(call: Call) -> DType:
    """Inputs and outputs have one dtype."""
    dtype = matching(call)
    for output in call.outputs:
        check_dtype(output.name, output.dtype, (dtype,), "that of the inputs")
    return dtype


def exact(call: Call) -> DType:
    """The outputs have the promoted dtype."""
    dtype = promoted(call)
    for output in call.outputs:
        check_dtype(output.name, output.dtype, (dtype,), "the promotion of the inputs")
    return dtype


def castable(call: Call, dtype: DType | None = None) -> DType:
    """The promoted dtype can be cast to the outputs'."""
    dtype = dtype or promoted(call)
    for output in call.outputs:
        if output.dtype is not None and not dtypes.can_cast(dtype, output.dtype):
            rule = f"must have a dtype that the result's, {dtype}, can be cast to"
            raise invalid(output.name, rule, output.dtype, Refusal.DTYPE)
    return dtype


def floating(call: Call) -> DType:
    """As `castable`, but a bool or integer result becomes float32."""
    dtype = promoted(call)
    return castable(call, dtype if dtype.is_float else FLOAT32)


def boolean(call: Call) -> DType:
    """The result is bool, whatever the operands are."""
    check_dtype("out", call.outputs[0].dtype, (BOOL,), "that of a comparison")
    return BOOL


def listed(call: Call, relation: Relation = castable) -> DType:
    """As `castable`, and the outputs are in the operator's dtype list too."""
    for output in call.outputs:
        call.check_listed(output.name, output.dtype)
    return relation(call)
