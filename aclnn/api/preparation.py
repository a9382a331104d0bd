"""From a call's tokens to its plan. Nothing here sees a tensor, so the result can be cached."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from aclnn.api.notes import Note
from aclnn.api.parameters import Marker, PackedLayout, QuantizedLayout, Reader, Varying, decode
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
from aclnn.platform.profile import Profile
from aclnn.runtime.devices import backend_for
from aclnn.runtime.overlap import check_distinct_elements
from aclnn.runtime.plan import public_plan
from aclnn.runtime.prepared import Prepared, Slot, WrappedSlot
from aclnn.tosa.quantization import Quantization
from aclnn.trees import BRANCHES, described, have_same_keys, items_of, keys_of, like


class Plannable(Hashable, Protocol):
    """What planning asks of an operator. `BaseOperator` describes each member."""

    _inputs: tuple[tuple[str, Reader], ...]
    _outputs: tuple[tuple[str, Reader], ...]
    _writes: bool

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]: ...

    def _label(self, arguments: Sequence[Any]) -> str: ...

    def _quantized_slot(self, slot: Slot, quantization: Quantization) -> WrappedSlot: ...


# The operator, the profile, `fuse`, the tokens of the inputs and of the outputs, and how many
# tensors the inputs hold. A plain tuple, because every call builds one.
Invocation: TypeAlias = tuple[
    Plannable, Profile, bool, tuple[Hashable, ...], Sequence[Hashable], int
]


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
    operator, profile, fuse, input_tokens, output_tokens, input_count = invocation
    parameters = [name for name, _ in (*operator._inputs, *operator._outputs)]
    tokens = dict(zip(parameters, (*input_tokens, *output_tokens)))
    names: list[str] = []
    layouts: list[Layout] = []
    inputs: list[Value] = []
    quantizations: dict[int, Quantization] = {}
    packed: dict[int, PackedLayout] = {}

    def add(name: str, token: Layout | QuantizedLayout | PackedLayout) -> Any:
        slot = Slot(len(names))
        names.append(name)
        if isinstance(token, Layout):
            layouts.append(token)
            return slot
        if isinstance(token, PackedLayout):
            if slot >= input_count:
                raise invalid(name, "must not be packed, as a packed weight never changes", "one")
            layouts.append(token.layout)
            packed[slot] = token
            return WrappedSlot(slot, lambda storage: storage, token.storage_of)
        if not profile.quantized:
            raise invalid(name, "must not be Quantized, as the profile has no such tensors", "one")
        layouts.append(token.layout)
        quantizations[slot] = token.quantization
        return operator._quantized_slot(slot, token.quantization)

    def stand_in(name: str, _: object) -> Value | Output:
        """To an operator's own checks, a Quantized tensor is one of float32."""
        slot = next(numbers)
        layout, codes = layouts[slot], quantizations.get(slot)
        if slot >= input_count:
            return Output(name, layout.shape, FLOAT32 if codes else layout.dtype, slot)
        if slot in packed:
            kind, shape, panels = packed[slot].packing
            inputs.append(placeholder(name, shape, layout.dtype, panels=panels))
            return sealed(inputs[-1], kind)
        inputs.append(placeholder(name, layout.shape, layout.dtype))
        if codes is None:
            return inputs[-1]
        return dequantize(contiguous(inputs[-1]), scale=codes.scale, zero_point=codes.zero_point)

    slots = {name: decode(token, name, add) for name, token in tokens.items()}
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
    arguments = {name: decode(token, name, stand_in, number) for name, token in tokens.items()}
    device = _common_device(names, layouts)
    notes: list[Note] = []
    graphs = operator._build(profile, dict(arguments), notes)

    weights = {slot: token.as_weight for slot, token in packed.items()}
    input_strides = (weights.get(*each).strides for each in enumerate(layouts))
    output_strides = OutputStrides(dict(zip(inputs, input_strides)))
    given = range(input_count, len(names))
    results: dict[int, Value] = {}
    versions = graphs[len(operator._outputs) :]
    input_slots = {value: Slot(slot) for slot, value in enumerate(inputs if versions else ())}
    updated = {each: input_slots[first_version(each)] for each in versions if each is not None}
    for slot in packed.keys() & updated.values():
        raise invalid(names[slot], "must not be packed, as a packed weight never changes", "one")
    updates = [each for each in updated if each not in input_slots]

    def deliver(graph: Any, output: Any, name: str) -> Any:
        if graph is None:
            if output is not None and output is not Marker.INFER:
                raise invalid(name, "must be None, as there is no such result", "a tensor")
            return None
        if not isinstance(graph, Value):
            if output is None:
                return like(graph, [deliver(each, None, name) for each in items_of(graph)])
            if output is Marker.INFER:
                output = like(graph, [output] * len(graph))
            if isinstance(output, Output) or not have_same_keys(graph, output):
                count = len(output) if type(output) in BRANCHES else "no sequence"
                raise invalid(name, f"must be {described(graph)}, for the results", count)
            keys = keys_of(graph)
            return like(graph, [deliver(graph[n], output[n], f"{name}[{n!r}]") for n in keys])
        if graph in updated:
            if output is None or output is Marker.INFER:
                return updated[graph]
            graph = contiguous(graph)
        if output is Marker.INFER:
            strides = output_strides.of(graph)
            slot = add(name, checked_layout(name, graph.shape, strides, graph.dtype, device))
        else:
            slot = Slot(_check_output(name, output, graph))
        results[slot] = view_copy(graph)
        results[slot].label = name
        return slot

    returned = [
        deliver(graph, arguments[name], name) for graph, (name, _) in zip(graphs, operator._outputs)
    ] or [updated.get(each) for each in versions]
    tree = returned[0] if len(returned) == 1 else tuple(returned)
    for step in steps_of([*results.values(), *updates]) if packed else ():
        if step.op is SEALED:
            raise misused_weight(step.inputs[0].label, step.outputs[0])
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
    for step in steps_of([*results.values(), *updates]) if uses else ():
        step.attrs = {key: shown(value) for key, value in step.attrs.items()}
    in_place = sorted(updated.values())
    for written in (*in_place, *given):
        check_distinct_elements(names[written], layouts[written])
    request = Request(
        operator=operator._label([arguments[name] for name, _ in operator._inputs]),
        platform=profile.name,
        device=device,
        fuse=fuse,
        notes=tuple(dict.fromkeys(map(str, notes))),
        inputs=inputs,
        results=[results[slot] for slot in range(input_count, len(names))],
        layouts=[weights.get(*each) for each in enumerate(layouts)],
        overlaps=overlaps,
        misaligned=misaligned,
        updates=updates,
    )
    record = make_plan(request, backend_for(device).target(device))
    plan = public_plan(
        record,
        inputs=tuple(names[:input_count]),
        outputs=tuple(names[input_count:]),
        updated=tuple(names[slot] for slot in in_place),
    )
    if fitted is not None:
        plan = fitted.described(plan, profile)
    return Prepared(plan, names, layouts, input_count, slots, tree, in_place)


def misused_weight(name: str, weight: Value) -> AclnnError:
    kind = weight.node.attrs["kind"]
    place = "a convolution's weight" if kind == "convolution" else "a product's right-hand matrix"
    rule = f"may be packed for {kind} only where it is {place}. `unpack()` gives the plain tensor"
    return invalid(name, rule, "another use of it")


def _check_output(name: str, output: object, result: Value) -> int:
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


def _common_device(names: Sequence[str], layouts: Sequence[Layout]) -> str:
    placed = [(name, each.device) for name, each in zip(names, layouts) if each.device != "meta"]
    for name, device in placed:
        if device != placed[0][1]:
            raise invalid(
                name, f"must be on {placed[0][1]}, the device of `{placed[0][0]}`", device
            )
    return placed[0][1] if placed else "cpu"
