"""Reverse-mode differentiation of a level-0 graph, into more of the same graph."""

from __future__ import annotations

import functools
import heapq
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from aclnn.dtypes import promote
from aclnn.errors import invalid
from aclnn.l0ops.bounds import bounds_by_step, with_checks
from aclnn.l0ops.calls import CallNumber, working_for
from aclnn.l0ops.graph import (
    Composite,
    Elementwise,
    Node,
    Value,
    constant,
    elementwise,
    placeholder,
    postorder,
)
from aclnn.l0ops.movement import BROADCAST, SLICE, among_zeros, contiguous
from aclnn.l0ops.pointwise import convert, widen
from aclnn.layout import Shape


def backpropagate(
    seeds: Iterable[tuple[Value, Value]], inputs: Mapping[Value, bool], *, rounds_once: bool
) -> dict[Value, Value]:
    """The gradients of the `inputs` that are marked True, from pairs of result and cotangent.

    Nothing is followed past any of the inputs. One that no result depends on may be left out, and
    a gradient is in whichever float type it was computed in. An index that the forward steps would
    report is reported here too, even where no gradient needs it.
    """
    seeds = list(seeds)
    found = _propagate(seeds, inputs, rounds_once)
    forward = bounds_by_step(_steps_above(inputs, (result for result, _ in seeds)))
    if not forward:
        return found
    backward = bounds_by_step(_steps_above(inputs, found.values()))
    kept = {bound.key for bounds in backward.values() for bound in bounds}
    lost = [step for step, bounds in forward.items() if {each.key for each in bounds} - kept]
    wanted = [value for value in inputs if inputs[value]]
    gradients = [found.get(value) or constant(0, value.shape, value.dtype) for value in wanted]
    return dict(zip(wanted, with_checks(gradients, lost)))


def transposed(function: Callable[[Value], Value], grad: Value, shape: Shape) -> Value:
    """The transpose of a linear function of a tensor of that shape, applied to `grad`."""
    x = placeholder("", shape, grad.dtype)
    found = _propagate([(function(x), grad)], {x: True}, rounds_once=True)
    return convert(found[x], grad.dtype) if x in found else constant(0, shape, grad.dtype)


def _steps_above(inputs: Collection[Value], results: Iterable[Value]) -> Collection[Node]:
    values = postorder(results, lambda value: () if value in inputs else value.node.inputs)
    return dict.fromkeys(value.node for value in values if value not in inputs)


def differentiated(
    seeds: Sequence[tuple[Value, Value]], inputs: Mapping[Value, bool]
) -> set[Value]:
    """The marked inputs, and the floats on the way from one of them to a result."""
    active = {value for value, wanted in inputs.items() if wanted}

    def arguments(value: Value) -> Sequence[Value]:
        if value in inputs or not value.dtype.is_float:
            return ()
        return [each for each in value.node.arguments if each is not None]

    for value in postorder((result for result, _ in seeds), arguments):
        if value.size and not active.isdisjoint(arguments(value)):
            active.add(value)
    return active


def _propagate(
    seeds: Sequence[tuple[Value, Value]], inputs: Mapping[Value, bool], rounds_once: bool
) -> dict[Value, Value]:
    active = differentiated(seeds, inputs)
    nodes = {value.node for value in active if value not in inputs}
    cotangents = _Cotangents(rounds_once)
    for result, cotangent in seeds:
        if result in active and result.size:
            cotangents.add(result, cotangent)
    for node in sorted(nodes, key=lambda node: -node.serial):
        with working_for(node.call and CallNumber(node.call.place, is_gradient=True)):
            grads = [None if each in inputs else cotangents.take(each) for each in node.outputs]
            if not any(grads) or cotangents.keep_slice(node, grads[0]):
                continue
            gradients = _gradients(node, grads, active, rounds_once)
        for argument, gradient in zip(node.arguments, gradients):
            if argument in active and gradient is not None and gradient.size:
                cotangents.add(argument, gradient)
    return {value: total for value in inputs if (total := cotangents.take(value))}


class _Cotangents:
    """For each value, the terms that its users have sent back so far."""

    def __init__(self, rounds_once: bool) -> None:
        self._rounds_once = rounds_once
        self._terms: defaultdict[Value, list[Value]] = defaultdict(list)
        # By value and axis, where each slice starts, and its cotangent.
        self._slices: defaultdict[Value, dict[int, list[tuple[int, Value]]]] = defaultdict(dict)

    def add(self, value: Value, term: Value) -> None:
        assert term.shape == value.shape and term.dtype.is_float
        self._terms[value].append(term)

    def keep_slice(self, node: Node, grad: Value | None) -> bool:
        """Set aside the cotangent of a plain slice along one axis, to be joined with others.

        Padding each of n slices to the whole, and adding those, would take n times the work.
        """
        if node.op is not SLICE or node.arguments != node.inputs or grad is None:
            return False
        (whole,) = node.inputs
        cut = [axis for axis, extent in enumerate(whole.shape) if extent != grad.shape[axis]]
        if len(cut) != 1 or {*node.attrs["steps"]} != {1}:
            return False
        piece = node.attrs["starts"][cut[0]], convert(grad, whole.dtype)
        self._slices[whole].setdefault(cut[0], []).append(piece)
        return True

    def take(self, value: Value) -> Value | None:
        terms = self._terms.pop(value, [])
        for axis, pieces in self._slices.pop(value, {}).items():
            terms += (among_zeros(row, axis, value.shape[axis]) for row in _rows(pieces, axis))
        if len(terms) < 2:
            return terms[0] if terms else None
        dtype = value.dtype.compute if self._rounds_once else value.dtype
        return functools.reduce(operator.add, [convert(term, dtype) for term in terms])


def _rows(pieces: Sequence[tuple[int, Value]], axis: int) -> list[dict[int, Value]]:
    """The pieces dealt into as few rows as keep them from overlapping."""
    rows: list[dict[int, Value]] = []
    busy: list[tuple[int, int]] = []  # a heap of each row's end and number
    free: list[int] = []
    for start, piece in sorted(pieces, key=lambda pair: pair[0]):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free) if free else len(rows)
        if row == len(rows):
            rows.append({})
        rows[row][start] = piece
        heapq.heappush(busy, (start + piece.shape[axis], row))
    return rows


def _gradients(
    node: Node, grads: Sequence[Value | None], active: Collection[Value], rounds_once: bool
) -> Sequence[Value | None]:
    """Apply one node's rule."""
    op, rule, arguments, outputs = node.op, node.rule, node.arguments, node.outputs
    if rule and rule.covers and not rule.covers(grads, [n in active for n in arguments], arguments):
        rule = None

    def fitted(grad: Value, output: Value) -> Value:
        if rounds_once and op is BROADCAST:
            return grad  # the terms of a sum are not rounded
        exact = promote(grad.dtype, output.dtype) is output.dtype
        return grad if exact and (rule is None or rule.any_dtype) else convert(grad, output.dtype)

    grads = [grad and fitted(grad, output) for grad, output in zip(grads, outputs)]
    if rule is None:
        if not isinstance(op, Composite):
            raise invalid("operator", "must have a gradient rule for each step", op.name)
        return _through_body(op, node, grads, active, rounds_once)
    if rule.widens and rounds_once and outputs[0].dtype.is_half:
        grads = [grad and widen(grad) for grad in grads]
        arguments = wide = tuple(widen(each) for each in node.inputs)
        assert isinstance(op, Composite | Elementwise)
        outputs = [
            op.body(*wide, **node.attrs) if isinstance(op, Composite) else elementwise(op, *wide)
        ]
    first = (grads, outputs) if rule.several else (grads[0], outputs[0])
    return _as_sequence(rule.formula(*first, *arguments, **node.attrs))


def _as_sequence(result: Any) -> Sequence[Any]:
    return (result,) if result is None or isinstance(result, Value) else result


def _through_body(
    op: Composite,
    node: Node,
    grads: Sequence[Value | None],
    active: Collection[Value],
    rounds_once: bool,
) -> Sequence[Value | None]:
    """The backward pass of a composite's body, as one step."""
    inputs = {each: each in active for each in node.arguments if each is not None}
    given = dict.fromkeys((*filter(None, grads), *inputs))

    def gradients(replaced: Mapping[Value, Value]) -> dict[Value, Value]:
        # An alias keeps apart two arguments that are replaced by one value.
        own = {each: contiguous(replaced[each]) if each in replaced else each for each in given}
        # The body is traced anew, since no two steps may share what lies inside one.
        results = op.body(*(each and own[each] for each in node.arguments), **node.attrs)
        seeds = [(result, own[grad]) for result, grad in zip(_as_sequence(results), grads) if grad]
        found = _propagate(seeds, {own[each]: inputs[each] for each in inputs}, rounds_once=True)
        return {each: delivered(found[own[each]], each) for each in inputs if own[each] in found}

    def delivered(gradient: Value, of: Value) -> Value:
        return gradient if rounds_once and of.node.op is BROADCAST else convert(gradient, of.dtype)

    def body(*operands: Value, **_: Any) -> Sequence[Value]:
        replaced = {old: new for old, new in zip(step.inputs, operands) if old is not new}
        return list(gradients(replaced).values())

    inner = gradients({})
    read = set(postorder(inner.values(), lambda each: () if each in given else each.node.inputs))
    step = Node(Composite(f"{op.name}Grad", body), [x for x in given if x in read], node.attrs)
    outer = {value: Value(step, each.shape, each.dtype, each) for value, each in inner.items()}
    # An argument that was passed twice gets all of its gradient the first time.
    return [each and outer.pop(each, None) for each in node.arguments]
