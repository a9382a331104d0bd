"""A plan's steps as a TOSA 1.0 flatbuffer, written by Arm's serialiser."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aclnn.dtypes import INT8, INT32, DType, Number
from aclnn.errors import invalid
from aclnn.layout import Shape, broadcast_shapes
from aclnn.planner.plan import Operand, PlanRecord, Step

_DTYPES = {"float16": "FP16", "float32": "FP32"}
# A step's operator, and the stem of its attribute's name, where they are not the step's own name.
_OPERATORS = {
    "ViewCopy": ("IDENTITY", "Identity"),
    "Neg": ("NEGATE", "Negate"),
    "ConcatD": ("CONCAT", "Concat"),
    "BatchMatMul": ("MATMUL", "MatMul"),
    "GreaterEqual": ("GREATER_EQUAL", "GreaterEqual"),
    **{f"Reduce{each}": (f"REDUCE_{each.upper()}", f"Reduce{each}") for each in ("Sum", "Max")},
    **{
        f"Logical{each}": (f"LOGICAL_{each.upper()}", f"Logical{each}")
        for each in ("And", "Or", "Xor", "Not")
    },
}
_BROADCASTING = frozenset(
    {"Add", "Sub", "Mul", "Pow", "Maximum", "Minimum", "Equal", "Greater", "GreaterEqual", "Select"}
    | {"LogicalAnd", "LogicalOr", "LogicalXor"}
)


class _Tensor(NamedTuple):
    """One in the file. It has extent 1 wherever a broadcast has not been carried out yet."""

    name: str
    shape: Shape
    dtype: DType


def serialized(plan: PlanRecord) -> bytes:
    if plan.host_steps is None:
        rule = "must be an Arm profile, such as tosa_fp or tosa_int, for a plan to become TOSA"
        raise invalid("platform", rule, plan.platform)
    for index, reason in plan.host_steps.items():
        received = f"{plan.steps[index].op}#{index}, because {reason}"
        raise invalid("plan", "must have no step on the host to become TOSA", received)
    operands = [each for step in plan.steps for each in (*step.inputs, *step.outputs)]
    named = {each.name for each in operands}
    if any(0 in each.shape for each in operands) or not named.issuperset(plan.outputs):
        raise invalid("plan", "must have no empty tensor, as TOSA has none", "one that does")
    try:
        from tosa_tools import tosa_serializer
    except ImportError:
        rule = "needs Arm's serialiser: pip install 'aclnn[tosa]'"
        raise invalid("to_tosa", rule, "an environment without tosa-tools") from None

    writer = _Writer(tosa_serializer)
    by_name = {each.name: each for each in operands}
    for name in (name for name in plan.inputs if name in by_name):
        writer.add_input(by_name[name])
    for step in plan.steps:
        writer.add_step(step)
    for name in plan.outputs:
        writer.block.addOutput(name)
    return bytes(writer.serializer.serialize())


class _Writer:
    def __init__(self, library: Any) -> None:
        self.library = library
        self.serializer = library.TosaSerializer("", library.ConstMode.EMBED, 1, 0, 0, False)
        self.block = self.serializer.currRegion.currBasicBlock
        self.tensors: dict[str, _Tensor] = {}
        self.count = 0

    def add_input(self, operand: Operand) -> None:
        self.tensors[operand.name] = self.declare(operand.name, operand.shape, operand.dtype)
        self.block.addInput(operand.name)

    def add_step(self, step: Step) -> None:
        (result,) = step.outputs
        inputs = [self.read(each) for each in step.inputs[: 1 if step.op == "Pad" else None]]
        if step.op in ("Contiguous", "BroadcastTo"):
            self.tensors[result.name] = inputs[0]
            return
        if step.op in _BROADCASTING:
            # An Ethos-U55 stretches only one operand, so the other gets the result's shape.
            if all(each.shape != result.shape for each in inputs):
                inputs[0] = self.tiled(inputs[0], result.shape)
            assert broadcast_shapes(*(each.shape for each in inputs)) == result.shape
        else:
            inputs = [self.tiled(*pair) for pair in zip(inputs, (x.shape for x in step.inputs))]
        constants, attributes = self.particulars(step)
        self.tensors[result.name] = self.declare(result.name, result.shape, result.dtype)
        self.emit(step.op, [*(each.name for each in inputs), *constants], result.name, attributes)

    def particulars(self, step: Step) -> tuple[list[str], Sequence[Any]]:
        """The constants that follow a step's own inputs, and its attribute's arguments."""
        attrs, source, result = step.attrs, step.inputs[0].dtype, step.outputs[0]
        propagate = self.library.NanPropagationMode.PROPAGATE
        match step.op:
            case "Mul":
                return [self.constant([0], INT8)], ()
            case "Neg" | "BatchMatMul":
                return [self.constant([n], source) for n in attrs.get("zero_points", (0, 0))], ()
            case "Table":
                return [self.constant(attrs["entries"], source)], ()
            case "Rescale":
                numbers = attrs["multiplier"], attrs["shift"], *attrs["zero_points"]
                pairs = zip(numbers, (INT32, INT8, source, result.dtype))
                mode = self.library.RoundingMode.SINGLE_ROUND
                return [self.constant([n], dtype) for n, dtype in pairs], (True, mode, *[False] * 3)
            case "Reshape":
                return [self.shape(result.shape)], ()
            case "Slice":
                return [self.shape(attrs["starts"]), self.shape(result.shape)], ()
            case "Pad":
                widths = self.shape([width for pair in attrs["widths"] for width in pair])
                return [widths, self.constant([step.inputs[1].value or 0], source)], ()
            case "Clamp":
                low, high = (list(np.array(attrs[end], source.numpy).tobytes()) for end in attrs)
                return [], (low, high, propagate)
            case "Maximum" | "Minimum":
                return [], (propagate,)
            case "ReduceMax":
                return [], (*attrs["dims"], propagate)
            case "ReduceSum":
                return [], attrs["dims"]
            case "Transpose":
                return [], (attrs["dims"],)
            case "ConcatD" | "Reverse":
                return [], (attrs["dim"],)
        return [], ()

    def read(self, operand: Operand) -> _Tensor:
        if operand.value is None:
            return self.tensors[operand.name]
        shape = (1,) * len(operand.shape)
        return _Tensor(self.constant([operand.value], operand.dtype, shape), shape, operand.dtype)

    def tiled(self, tensor: _Tensor, shape: Shape) -> _Tensor:
        if tensor.shape == shape:
            return tensor
        copies = self.shape([extent // own for extent, own in zip(shape, tensor.shape)])
        result = self.declare(self.fresh("tile"), shape, tensor.dtype)
        self.emit("Tile", [tensor.name, copies], result.name, ())
        return result

    def emit(self, op: str, inputs: Sequence[str], output: str, arguments: Sequence[Any]) -> None:
        operator, stem = _OPERATORS.get(op, (op.upper(), op))
        attribute = self.library.TosaSerializerAttribute()
        getattr(attribute, f"{stem}Attribute")(*arguments)
        self.serializer.addOperator(getattr(self.library.Op, operator), inputs, [output], attribute)

    def declare(self, name: str, shape: Shape, dtype: DType) -> _Tensor:
        self.block.addTensor(name, shape, self.dtype(dtype))
        return _Tensor(name, shape, dtype)

    def constant(self, numbers: Sequence[Number], dtype: DType, shape: Shape | None = None) -> str:
        name, array = self.fresh("constant"), np.array(numbers, dtype.numpy)
        self.serializer.addConst(
            array.shape if shape is None else shape, self.dtype(dtype), array, name
        )
        return name

    def shape(self, extents: Sequence[int]) -> str:
        name = self.fresh("shape")
        self.serializer.addConst(
            [len(extents)], self.library.DType.SHAPE, np.array(extents, np.int64), name
        )
        return name

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.library.DType, _DTYPES.get(dtype, dtype.upper()))

    def fresh(self, stem: str) -> str:
        """No parameter's name has a dot, and no step's result starts with a letter."""
        self.count += 1
        return f"{stem}.{self.count}"
