"""From a graph to a loop program: each stored value gets a buffer, and nests that fill it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from aclnn.kernels.lowering import Materialize, Storage, StridedBuffer, lower, lower_check
from aclnn.l0ops.graph import INPUT, Value
from aclnn.l0ops.movement import contiguous
from aclnn.l0ops.updates import ASSIGN, PRIVATE, Update, first_version
from aclnn.layout import Layout, dense_strides
from aclnn.planner.graph import Graph
from aclnn.planner.materialization import choose_stored
from aclnn.planner.program import COPIES, Group, Lead, LoopProgram, Temporary
from aclnn.planner.provenance import Provenance
from aclnn.planner.request import Overlap
from aclnn.planner.versions import InOutput, versions_in_outputs


def bufferize(graph: Graph, layouts: Sequence[Layout], copied: Collection[int]) -> LoopProgram:
    """The inputs in the slots `copied` are copied to the workspace first, and read from there."""
    inputs = [value for slot, value in enumerate(graph.inputs) if slot in copied]
    provenance = Provenance(graph, set(inputs))
    stored = choose_stored(graph, provenance)
    in_outputs = versions_in_outputs(graph, layouts, stored)
    # A temporary keeps the stride order of its sources, unless the lowering finds a reader that
    # cannot use it. Its other readers must then be lowered for row-major too.
    row_major: frozenset[Value] = frozenset(inputs)
    while True:
        buffers = _Buffers(graph, layouts, provenance, row_major, in_outputs)
        copies = _copies(graph, inputs, buffers)
        groups = _lower(graph, stored, buffers, provenance)
        if not buffers.unreadable:
            break
        row_major |= buffers.unreadable
    return LoopProgram(
        groups=[*copies, *(group for group in groups if not group.nest.checks)],
        checks=[group for group in groups if group.nest.checks],
        slots=len(layouts),
        temporaries=buffers.temporaries,
        overwrites=buffers.overwrites,
        kept=[buffers.by_value[value] for value in graph.kept],
    )


class _Buffers:
    """Where each stored value lies. The lowering adds those that it cannot compute in place."""

    def __init__(
        self,
        graph: Graph,
        layouts: Sequence[Layout],
        provenance: Provenance,
        row_major: Collection[Value],
        in_outputs: Mapping[Value, InOutput],
    ) -> None:
        self.in_outputs = in_outputs
        self._orders = graph.stride_orders
        self._provenance = provenance
        self._row_major = row_major
        self._first_temporary = len(layouts) + 1
        slots = {value: slot for slot, value in enumerate(graph.inputs)} | dict(graph.outputs)
        self.by_value = {
            value: StridedBuffer(slot, layouts[slot].strides) for value, slot in slots.items()
        }
        for last, (slot, strides, _) in in_outputs.items():
            self.by_value[first_version(last)] = StridedBuffer(slot, strides)
        self.temporaries: dict[int, Temporary] = {}
        self.overwrites: list[Overlap] = []
        self.unreadable: set[Value] = set()  # in their stride order, by some reader

    def add(self, value: Value, reason: str) -> StridedBuffer:
        number, op, home = self._first_temporary + len(self.temporaries), value.node.op, None
        if isinstance(op, Update):
            old = self.by_value[value.node.inputs[0]]
            buffer, earlier = old._replace(number=number), self.temporaries.get(old.number)
            home = old.number if earlier is None or earlier.home is None else earlier.home
            # A scatter's addresses do not say which elements it writes.
            self.overwrites.append(Overlap(old.number, number, same_start=op is ASSIGN))
        else:
            dense = dense_strides(value.shape)
            is_dense = value in self._row_major or op is PRIVATE
            strides = dense if is_dense else self._orders.strides(value)
            buffer = StridedBuffer(number, strides, strides != dense)
        step, origin = self._provenance.step_of[value], self._provenance.origin(value)
        size = value.size * value.dtype.itemsize
        self.temporaries[buffer.number] = Temporary(size, reason, step, origin, home)
        self.by_value[value] = buffer
        return buffer

    def materialize(self, request: Materialize) -> None:
        buffer = self.by_value.get(request.value)
        if buffer is None:
            self.add(request.value, request.reason)
        else:
            assert buffer.is_permuted
            self.unreadable.add(request.value)
            self.by_value[request.value] = StridedBuffer(
                buffer.number, dense_strides(request.value.shape)
            )


def _copies(graph: Graph, inputs: Sequence[Value], buffers: _Buffers) -> list[Group]:
    first_readers: dict[Value, int] = {}
    for index, step in enumerate(graph.steps if inputs else ()):
        for value in step.inputs:
            first_readers.setdefault(value, index)
    groups = []
    for value in inputs:
        original = {value: buffers.by_value[value]}
        buffer = buffers.add(value, "it overlaps an output, so it is copied first")
        ((nest, _),) = lower(contiguous(value), buffer, Storage(original, buffers.materialize, {}))
        reader = first_readers[value]
        groups.append(
            Group(nest, frozenset({reader}), COPIES, Lead(False, False, value.size, 0, reader))
        )
    return groups


def _lower(
    graph: Graph, stored: Mapping[Value, str], buffers: _Buffers, provenance: Provenance
) -> list[Group]:
    """A group for each nest, in an order in which they could run."""
    for value, reason in stored.items():
        if value not in buffers.by_value:
            buffers.add(value, reason)
    in_place = {each.aliases[0] for each in buffers.in_outputs.values()}
    # From the outputs backwards, so that only what some nest reads is lowered.
    wanted = set(graph.outputs.values()).union(*(each[:2] for each in buffers.overwrites))
    wanted.update(buffers.by_value[value].number for value in graph.kept)
    groups: list[Group] = []
    storage = Storage(buffers.by_value, buffers.materialize, {})
    for value in reversed(graph.values):
        buffer = buffers.by_value.get(value)
        if value in graph.checks:
            nests = lower_check(value, graph.checks[value], storage)
        elif value in in_place or value.node.op is INPUT or "unset" in value.node.attrs:
            continue
        elif buffer is not None and buffer.number in wanted:
            nests = lower(value, buffer, storage)
        else:
            continue
        for nest, visited in reversed(nests):
            if value in buffers.in_outputs:
                visited.update(buffers.in_outputs[value].aliases)
            steps = provenance.steps_done(value, visited)
            lead = provenance.lead(nest, value, visited, steps)
            groups.append(Group(nest, steps, 0 if graph.fuse else max(steps), lead))
            wanted |= groups[-1].reads
    groups.reverse()
    return sorted(groups, key=lambda group: group.family)
