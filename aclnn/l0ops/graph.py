"""The level-0 graph: values, the calls that make them, and the few kinds of op.

Level-0 ops are strict: they neither broadcast nor promote. Operators have already checked the
user's arguments, so a broken rule here is a bug of ours and an `assert`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from attrs import frozen

from aclnn.dtypes import DType, Number
from aclnn.l0ops.calls import current_call
from aclnn.l0ops.variables import pass_at_run_time, shown
from aclnn.layout import Shape, describe
from aclnn.opcodes import Opcode


@frozen(eq=False)
class Op:
    name: str


class Leaf(Op):
    """Data that no step computes."""


class Alias(Op):
    """The elements of its first input, in the same row-major order."""


@frozen(eq=False)
class Composite(Op):
    """One step whose meaning is a body of smaller ops."""

    body: Callable[..., Any]


class Concat(Op):
    """Its inputs, one after another along `dim`."""


@frozen(eq=False)
class Elementwise(Op):
    opcode: Opcode
    is_estimate: bool = False  # see `estimates.py`


@frozen(eq=False)
class Reduce(Op):
    """Folds `dims` to extent 1. It has an input for each field of its opcode's state."""

    opcode: Opcode
    of_nothing: int = 0  # its value where `dims` hold no element


@frozen(eq=False)
class Rowwise(Op):
    """A scan or a sort along `dim`. A sort's result may have only the first of the places."""

    opcode: Opcode


class Coordinate(NamedTuple):
    """One coordinate of a view's source: `offset + sum(step * result_coordinate[axis])`."""

    offset: int
    steps: tuple[tuple[int, int], ...]  # (axis, step)


@frozen(eq=False)
class View(Op):
    """Each element is the one of its input that `coordinates` points at."""

    coordinates: Callable[[Node], Sequence[Coordinate]]


class Rule(NamedTuple):
    """A vector-Jacobian product.

    `formula(grad, out, *arguments, **attrs)` gives a gradient or None for each argument, in any
    float type. It computes them all: those that nobody asks for are never launched.
    """

    formula: Callable[..., Any]
    # `grad` and `out` are tuples, and `grad` holds None for an output that has no cotangent.
    several: bool = False
    # Where a profile rounds once, it gets 16-bit operands in float32, and an unrounded `out`.
    widens: bool = False
    # It takes `grad` in whichever float type that arrives, rather than in the type of `out`.
    any_dtype: bool = False
    # Where `covers(grads, wanted, arguments)` is false, a composite goes through its body instead.
    # `wanted` says which arguments need a gradient.
    covers: Callable[..., bool] | None = None


# A composite that has none is differentiated through its body.
RULES: dict[Op, Rule] = {}
Formula = TypeVar("Formula", bound=Callable[..., Any])


def vjp_of(op: Op | Callable[..., Any], **options: Any) -> Callable[[Formula], Formula]:
    """Register the rule of an op, or of the function that `composite` made."""

    def register(formula: Formula) -> Formula:
        RULES[op if isinstance(op, Op) else vars(op)["op"]] = Rule(formula, **options)
        return formula

    return register


def with_vjp(result: Value, arguments: Sequence[Value], formula: Callable[..., Any]) -> Value:
    """Differentiate all the steps from `arguments` to the new `result` by one formula.

    It is called as `formula(grad, *arguments)`. No step is added.
    """
    assert len(result.node.outputs) == 1 and result not in arguments
    result.node.arguments = tuple(arguments)
    result.node.rule = Rule(lambda grad, out, *inputs, **attrs: formula(grad, *inputs))
    return result


INPUT = Leaf("Input")
CONSTANT = Leaf("Constant")  # part of a formula, so compiled into the kernel
SCALAR = Leaf("Scalar")  # from the user or a shape, so passed to the kernel at run time

_serials = itertools.count()


class Node:
    """One call of an op. Serial numbers give the order in which calls were made."""

    __slots__ = ("arguments", "attrs", "call", "inputs", "op", "outputs", "rule", "serial")

    def __init__(self, op: Op, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.attrs = attrs
        self.outputs: list[Value] = []
        self.serial = next(_serials)
        self.call = current_call.get()
        # What it is differentiated with respect to, and how. An absent optional tensor is None.
        self.arguments: tuple[Value | None, ...] = self.inputs
        self.rule = RULES.get(op)


class Value:
    """A tensor in the graph. Arithmetic on it records level-0 ops; a number becomes a constant."""

    __slots__ = ("body", "dtype", "label", "node", "shape")

    def __init__(self, node: Node, shape: Shape, dtype: DType, body: Value | None = None) -> None:
        self.node = node
        self.shape = shape
        self.dtype = dtype
        # For the result of a composite, the same value as its body computes it.
        self.body = body
        # The parameter that it was passed as, for messages and plans.
        self.label = ""
        node.outputs.append(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def aliased(self) -> Value | None:
        """For the result of an alias, the value whose elements it shows."""
        return self.node.inputs[0] if isinstance(self.node.op, Alias) else None

    @property
    def operands(self) -> tuple[Value, ...]:
        """What computing it reads, with composites opened."""
        if self.body is not None:
            return (self.body,)
        return self.node.inputs[:1] if isinstance(self.node.op, Alias) else self.node.inputs

    def __repr__(self) -> str:
        return describe(self.dtype, self.shape)

    def __add__(self, other: Value | Number) -> Value:
        return elementwise(ADD, self, other)

    def __radd__(self, other: Number) -> Value:
        return elementwise(ADD, other, self)

    def __sub__(self, other: Value | Number) -> Value:
        return elementwise(SUB, self, other)

    def __rsub__(self, other: Number) -> Value:
        return elementwise(SUB, other, self)

    def __mul__(self, other: Value | Number) -> Value:
        return elementwise(MUL, self, other)

    def __rmul__(self, other: Number) -> Value:
        return elementwise(MUL, other, self)

    def __truediv__(self, other: Value | Number) -> Value:
        return elementwise(DIV, self, other)

    def __rtruediv__(self, other: Number) -> Value:
        return elementwise(DIV, other, self)

    def __neg__(self) -> Value:
        return elementwise(NEG, self)


ADD = Elementwise("Add", Opcode.ADD)
SUB = Elementwise("Sub", Opcode.SUB)
MUL = Elementwise("Mul", Opcode.MUL)
DIV = Elementwise("Div", Opcode.DIV)
NEG = Elementwise("Neg", Opcode.NEG)

vjp_of(ADD, any_dtype=True)(lambda grad, out, x, y: (grad, grad))
vjp_of(SUB, any_dtype=True)(lambda grad, out, x, y: (grad, -grad))
vjp_of(MUL, widens=True)(lambda grad, out, x, y: (grad * y, grad * x))
vjp_of(DIV, widens=True)(lambda grad, out, x, y: (grad / y, -grad * (out / y)))
vjp_of(NEG, any_dtype=True)(lambda grad, out, x: -grad)


def placeholder(name: str, shape: Shape, dtype: DType, **attrs: Any) -> Value:
    value = Value(Node(INPUT, (), attrs), shape, dtype)
    value.label = name
    return value


def constant(number: Number, shape: Shape, dtype: DType) -> Value:
    return Value(Node(CONSTANT, (), {"value": dtype.convert(number)}), shape, dtype)


def scalar(number: Number, shape: Shape, dtype: DType) -> Value:
    """Like `constant`, but another number reuses the kernel, and a user's number the plan."""
    node = Node(SCALAR, (), {"value": dtype.convert(shown(number))})
    pass_at_run_time(number, node.serial, dtype)
    return Value(node, shape, dtype)


def alike(*operands: Value | Number) -> list[Value]:
    """Operands of one shape and dtype, with numbers turned into constants."""
    model = next(operand for operand in operands if isinstance(operand, Value))
    values = [
        operand if isinstance(operand, Value) else constant(operand, model.shape, model.dtype)
        for operand in operands
    ]
    assert all(value.shape == model.shape and value.dtype is model.dtype for value in values)
    return values


def elementwise(op: Elementwise, *operands: Value | Number, dtype: DType | None = None) -> Value:
    values = alike(*operands)
    return Value(Node(op, values, {}), values[0].shape, dtype or values[0].dtype)


Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", bound=Value | Sequence[Value])


def composite(name: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Make a function of level-0 ops one step. Tensors go by position, attributes by keyword."""

    def decorate(body: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        op = Composite(name, body)

        @functools.wraps(body)
        def call(*inputs: Parameters.args, **attrs: Parameters.kwargs) -> Any:
            result = body(*inputs, **attrs)
            node = Node(op, [value for value in inputs if isinstance(value, Value)], attrs)
            node.arguments = tuple(each if isinstance(each, Value) else None for each in inputs)
            if isinstance(result, Value):
                return Value(node, result.shape, result.dtype, result)
            return tuple(Value(node, inner.shape, inner.dtype, inner) for inner in result)

        vars(call)["op"] = op
        return call

    return decorate


def postorder(roots: Iterable[Value], children: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """Every value under `roots`, each after its children. Graphs may be too deep to recurse."""
    order: list[Value] = []
    seen: set[Value] = set()
    # The values that are being visited, and for the roots and each of those, what is left to visit.
    path: list[Value] = []
    unvisited = [iter(roots)]
    while unvisited:
        for value in unvisited[-1]:
            if value not in seen:
                seen.add(value)
                path.append(value)
                unvisited.append(iter(children(value)))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def steps_of(results: Iterable[Value]) -> list[Node]:
    """The calls that `results` depend on, in the order made, with composites left closed."""
    nodes = {value.node for value in postorder(results, lambda value: value.node.inputs)}
    steps = (node for node in nodes if not isinstance(node.op, Leaf))
    return sorted(steps, key=lambda node: node.serial)
