"""From a call's tokens to its plan. Nothing here sees a tensor, so the result can be cached."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from aclnn.dtypes import DType
from aclnn.errors import brief, invalid, missing
from aclnn.l0ops.graph import Value, placeholder
from aclnn.l0ops.movement import view_copy
from aclnn.layout import Layout, Shape, checked_layout
from aclnn.ops.parameters import Marker, decode
from aclnn.planner.planning import Overlap, Request, make_plan
from aclnn.platform.profile import Profile
from aclnn.runtime.backend import backend_for
from aclnn.runtime.prepared import Prepared, Slot

# The operator, the profile, `fuse`, the tokens of the inputs and of the outputs, and how many
# tensors the inputs hold. A plain tuple, because every call builds one.
Invocation: TypeAlias = tuple[Any, Profile, bool, tuple[Hashable, ...], Sequence[Hashable], int]


class Output(NamedTuple):
    """Where a result goes. The one-call form leaves the shape and the dtype to the operator."""

    name: str
    shape: Shape | None = None
    dtype: DType | None = None
    slot: int | None = None


def prepare(
    invocation: Invocation, overlaps: Collection[Overlap] = (), misaligned: Collection[int] = ()
) -> Prepared:
    operator, profile, fuse, input_tokens, output_tokens, input_count = invocation
    parameters = [name for name, _ in (*operator._inputs, *operator._outputs)]
    tokens = dict(zip(parameters, (*input_tokens, *output_tokens)))
    names: list[str] = []
    layouts: list[Layout] = []
    inputs: list[Value] = []

    def add(name: str, layout: Layout) -> Slot:
        names.append(name)
        layouts.append(layout)
        return Slot(len(names) - 1)

    def stand_in(name: str, layout: Layout) -> Value | Output:
        slot = next(numbers)
        if slot >= input_count:
            return Output(name, layout.shape, layout.dtype, slot)
        inputs.append(placeholder(name, layout.shape, layout.dtype))
        return inputs[-1]

    slots = {name: decode(token, name, add) for name, token in tokens.items()}
    numbers = iter(range(len(names)))
    arguments = {name: decode(token, name, stand_in) for name, token in tokens.items()}
    device = _common_device(names, layouts)
    notes: list[str] = []
    graphs = operator._build(profile, dict(arguments), notes)

    results: dict[int, Value] = {}

    def deliver(graph: Any, output: Any, name: str) -> Any:
        if graph is None:
            if output is not None and output is not Marker.INFER:
                raise invalid(name, "must be None, as there is no such result", "a tensor")
            return None
        if not isinstance(graph, Value):
            outputs = [output] * len(graph) if output is Marker.INFER else output
            if type(outputs) not in (list, tuple) or len(outputs) != len(graph):
                count = len(outputs) if type(outputs) in (list, tuple) else "no sequence"
                raise invalid(name, f"must be a sequence of {len(graph)} tensors", count)
            pairs = enumerate(zip(graph, outputs))
            return type(graph)(deliver(*pair, f"{name}[{index}]") for index, pair in pairs)
        if output is Marker.INFER:
            slot = add(name, checked_layout(name, graph.shape, None, graph.dtype, device))
        else:
            slot = Slot(_check_output(name, output, graph))
        results[slot] = view_copy(graph)
        results[slot].label = name
        return slot

    returned = [
        deliver(graph, arguments[name], name) for graph, (name, _) in zip(graphs, operator._outputs)
    ]
    request = Request(
        operator=operator._label([arguments[name] for name, _ in operator._inputs]),
        platform=profile.name,
        device=device,
        fuse=fuse,
        notes=tuple(dict.fromkeys(notes)),
        inputs=inputs,
        results=[results[slot] for slot in range(input_count, len(names))],
        layouts=layouts,
        overlaps=overlaps,
        misaligned=misaligned,
    )
    plan = make_plan(request, backend_for(device).target(device))
    tree = returned[0] if len(returned) == 1 else tuple(returned)
    return Prepared(plan, names, layouts, input_count, slots, tree)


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
