"""From a call's tokens to its plan. Nothing here sees a tensor, so the result can be cached."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from aclnn.api.call_tensors import CallTensors, Invocation
from aclnn.api.notes import Note
from aclnn.api.parameters import Marker, PackedLayout, Varying, decode
from aclnn.dtypes import FLOAT32, DType, Number
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.l0ops.graph import Value, placeholder, steps_of
from aclnn.l0ops.movement import contiguous, view_copy
from aclnn.l0ops.panels import SEALED, sealed
from aclnn.l0ops.quantized import asks_for_codes, dequantize
from aclnn.l0ops.updates import first_version
from aclnn.l0ops.variables import Uses, Variable, shown
from aclnn.layout import Layout, Shape, checked_layout
from aclnn.planner.output_strides import OutputStrides
from aclnn.planner.pipeline import make_plan
from aclnn.planner.request import Overlap, Request
from aclnn.runtime.devices import backend_for
from aclnn.runtime.prepared import Prepared, Slot
from aclnn.trees import BRANCHES, described, have_same_keys, keys_of, like


class Output(NamedTuple):
    """Where a result goes. The one-call form leaves the shape and the dtype to the operator."""

    name: str
    shape: Shape | None = None
    dtype: DType | None = None
    slot: int | None = None


def prepare(
    invocation: Invocation,
    overlaps: Collection[Overlap],
    misaligned: Collection[int],
    uses: Sequence[Uses] = (),
) -> Prepared:
    """With `uses`, one for each run-time number, it notes there what the plan makes of them."""
    operator, profile, fuse, _, _, input_count = invocation
    tensors = CallTensors(invocation)
    names, layouts, packed = tensors.names, tensors.layouts, tensors.packed
    quantizations = tensors.quantizations
    inputs: list[Value] = []

    def stand_in(name: str, _: object) -> Value | Output:
        """To an operator's own checks, a Quantized tensor is one of float32."""
        slot = next(numbers)
        layout, codes = layouts[slot], quantizations.get(slot)
        if slot >= input_count:
            return Output(name, layout.shape, FLOAT32 if codes else layout.dtype, slot)
        value = input_for(name, packed.get(slot, layout), inputs)
        if codes is None:
            return value
        return dequantize(contiguous(value), scale=codes.scale, zero_point=codes.zero_point)

    numbers = iter(range(len(names)))
    variables = map(Variable, uses)

    def number(token: Varying) -> Number | Variable:
        return next(variables) if uses else token.value

    def tied() -> Prepared:
        """Fitting computes with the numbers, in tables and in NumPy."""
        for each in uses:
            each.tied = True
        return prepare(invocation, overlaps, misaligned)

    if operator._writes and profile.primitives:
        rule = "must be able to write in place, which a graph of TOSA's primitives cannot"
        raise invalid("platform", rule, profile.name)
    if operator._writes and quantizations:
        rule = "must not be Quantized in a call that writes in place"
        raise invalid(names[min(quantizations)], rule, "one")
    if uses and (quantizations or profile.primitives):
        return tied()
    tokens = tensors.tokens.items()
    arguments = {name: decode(token, name, stand_in, number) for name, token in tokens}
    device = tensors.device
    notes: list[Note] = []
    graphs = operator._build(profile, dict(arguments), notes)

    input_strides = (tensors.unpacked(slot).strides for slot in range(input_count))
    output_strides = OutputStrides(dict(zip(inputs, input_strides)))
    given = range(input_count, len(names))
    results: dict[int, Value] = {}
    versions = graphs[len(operator._outputs) :]
    input_slots = {value: Slot(slot) for slot, value in enumerate(inputs if versions else ())}
    updated = {each: input_slots[first_version(each)] for each in versions if each is not None}
    for slot in packed.keys() & updated.values():
        raise invalid(names[slot], "must not be packed, as a packed weight never changes", "one")
    updates = [each for each in updated if each not in input_slots]

    def deliver(graph: Value, output: Any, name: str) -> Any:
        if graph in updated:
            if output is None or output is Marker.INFER:
                return updated[graph]
            graph = contiguous(graph)
        if output is Marker.INFER:
            strides = output_strides.of(graph)
            slot = tensors.add(
                name, checked_layout(name, graph.shape, strides, graph.dtype, device)
            )
        else:
            slot = Slot(check_output(name, output, graph))
        results[slot] = view_copy(graph)
        results[slot].label = name
        return slot

    returned = [
        delivered(graph, arguments[name], name, deliver)
        for graph, (name, _) in zip(graphs, operator._outputs)
    ] or [updated.get(each) for each in versions]
    tree = returned[0] if len(returned) == 1 else tuple(returned)
    if packed:
        check_weights([*results.values(), *updates])
    fitted = None
    if quantizations or profile.primitives or asks_for_codes(results.values()):
        if uses:
            return tied()
        from aclnn.api.fitting import fit  # few calls need it, and it takes a while to import

        fitted = fit(results, {slot: quantizations.get(slot) for slot in given}, profile, notes)
        results, tree = fitted.results, fitted.wrapped(tree, operator._quantized_slot)
        for slot in fitted.quantizations.keys() - given:
            shape, strides, *_ = layouts[slot]
            layouts[slot] = checked_layout(names[slot], shape, strides, results[slot].dtype, device)
    if uses:
        show_numbers([*results.values(), *updates])
    in_place = sorted(updated.values())
    tensors.check_written(in_place)
    request = Request(
        operator=operator._label([arguments[name] for name, _ in operator._inputs]),
        platform=profile.name,
        device=device,
        fuse=fuse,
        notes=tuple(dict.fromkeys(map(str, notes))),
        inputs=inputs,
        results=[results[slot] for slot in range(input_count, len(names))],
        layouts=list(map(tensors.unpacked, range(len(names)))),
        overlaps=overlaps,
        misaligned=misaligned,
        updates=updates,
    )
    plan = tensors.public(make_plan(request, backend_for(device).target(device)), in_place)
    if fitted is not None:
        plan = fitted.described(plan, profile)
    return tensors.prepared(plan, lambda: plan, tree, in_place)


def input_for(name: str, token: Layout | PackedLayout, inputs: list[Value]) -> Value:
    """What an operator gets for the tensor. Its placeholder is added to `inputs`."""
    if isinstance(token, Layout):
        inputs.append(placeholder(name, token.shape, token.dtype))
        return inputs[-1]
    kind, shape, panels = token.packing
    inputs.append(placeholder(name, shape, token.layout.dtype, panels=panels))
    return sealed(inputs[-1], kind)


def check_weights(results: Sequence[Value]) -> None:
    for step in steps_of(results):
        if step.op is SEALED:
            raise misused_weight(step.inputs[0].label, step.outputs[0])


def show_numbers(results: Sequence[Value]) -> None:
    """Put plain numbers in the steps' attributes, which a plan prints."""
    for step in steps_of(results):
        step.attrs = {key: shown(value) for key, value in step.attrs.items()}


def misused_weight(name: str, weight: Value) -> AclnnError:
    kind = weight.node.attrs["kind"]
    place = "a convolution's weight" if kind == "convolution" else "a product's right-hand matrix"
    rule = f"may be packed for {kind} only where it is {place}. `unpack()` gives the plain tensor"
    return invalid(name, rule, "another use of it")


def delivered(results: Any, output: Any, name: str, deliver: Callable[[Any, Any, str], Any]) -> Any:
    """The nest of `results`, with `deliver(result, output, name)` in the place of each."""
    if results is None:
        if output is not None and output is not Marker.INFER:
            raise invalid(name, "must be None, as there is no such result", "a tensor")
        return None
    if not isinstance(results, BRANCHES):
        return deliver(results, output, name)
    keys = keys_of(results)
    if output is None:
        return like(results, [delivered(results[n], None, name, deliver) for n in keys])
    if output is Marker.INFER:
        output = like(results, [output] * len(results))
    if isinstance(output, Output) or not have_same_keys(results, output):
        count = len(output) if type(output) in BRANCHES else "no sequence"
        raise invalid(name, f"must be {described(results)}, for the results", count)
    items = [delivered(results[n], output[n], f"{name}[{n!r}]", deliver) for n in keys]
    return like(results, items)


def check_output(name: str, output: object, result: Value | Layout) -> int:
    if output is None:
        raise missing(name)
    if not isinstance(output, Output) or output.slot is None or output.shape is None:
        raise invalid(name, "must be a tensor", brief(output))
    if output.dtype is not result.dtype:
        raise invalid(name, f"must have the result's dtype, {result.dtype}", output.dtype)
    if output.shape != result.shape:
        rule = f"must have the result's shape, {list(result.shape)}"
        raise invalid(name, rule, f"shape {list(output.shape)}")
    return output.slot
