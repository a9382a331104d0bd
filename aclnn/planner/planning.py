"""The planner's passes, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from attrs import evolve, frozen

from aclnn.dtypes import UINT8
from aclnn.errors import invalid
from aclnn.kernels.ir.loops import Access, Check, Nest, NestKind
from aclnn.kernels.lowering import Cut, Home, Lowered, Storage, lower, lower_check
from aclnn.kernels.target import Library, Target
from aclnn.l0ops.bounds import DEPEND
from aclnn.l0ops.graph import CONSTANT, INPUT, SCALAR, Composite, Leaf, Node, Value, postorder
from aclnn.l0ops.indexing import POSITION
from aclnn.l0ops.movement import contiguous
from aclnn.layout import MAX_BYTES, Layout, dense_strides
from aclnn.planner.checks import add_checks, find_checks, steps_to_plan
from aclnn.planner.fusion import Fuser, Group, pack
from aclnn.planner.orders import Grain, find_grains, strides_along
from aclnn.planner.partials import divide_reductions
from aclnn.planner.plan import Buffer, Launch, Operand, PlanRecord, Step
from aclnn.planner.products import assign_products
from aclnn.planner.storage import choose_stored, does_work, step_results
from aclnn.planner.workspace import place

_STAGING_FAMILY = -1


class Overlap(NamedTuple):
    """An input and an output, by slot, that may share bytes."""

    input: int
    output: int
    same_start: bool  # equal addresses and item sizes


@frozen
class Request:
    """One call to plan. Tensors are numbered by slot: the inputs, then the outputs."""

    operator: str
    platform: str
    device: str
    fuse: bool
    notes: tuple[str, ...]
    inputs: Sequence[Value]
    results: Sequence[Value]  # a ViewCopy for each output
    layouts: Sequence[Layout]
    overlaps: Collection[Overlap]
    misaligned: Collection[int]


def make_plan(request: Request, target: Target) -> PlanRecord:
    steps = steps_to_plan(request.results)
    checks = find_checks(steps)
    results = [*(result for result in request.results if result.size), *checks]
    notes = assign_products(postorder(results, _operands), target)
    request = evolve(request, notes=tuple(dict.fromkeys((*request.notes, *notes))))
    strides = {value: layout.strides for value, layout in zip(request.inputs, request.layouts)}

    def survey() -> tuple[list[Value], dict[Value, Grain], list[Value]]:
        order = postorder(results, _operands)
        return order, *(find_grains(order, strides) if request.fuse else ({}, []))

    order, grains, turned = survey()
    if divide_reductions(order, grains, target):
        order, grains, turned = survey()
    staged: set[int] = set()
    while True:
        attempt = _Attempt(request, steps, order, staged, grains, checks)
        groups = attempt.lower(turned)
        if attempt.is_stale:
            continue
        fuser = Fuser(group for group in groups if not group.nest.checks)
        checking = [group for group in groups if group.nest.checks]
        wanted = set(range(len(request.layouts))).union(*(group.reads for group in checking))
        launches = pack(fuser.groups(wanted), target)
        add_checks(launches, checking, target)
        clobbered = _clobbered_inputs(launches, request.overlaps) - staged
        if not clobbered:
            return attempt.finish(launches, fuser.refusals, target)
        staged |= clobbered


def _operands(value: Value) -> Sequence[Value]:
    return value.operands


def _clobbered_inputs(
    launches: Sequence[Sequence[Group]], overlaps: Collection[Overlap]
) -> set[int]:
    """The inputs of which some element might be overwritten before its last read."""
    by_input: defaultdict[int, list[Overlap]] = defaultdict(list)
    for overlap in overlaps:
        by_input[overlap.input].append(overlap)
    clobbered: set[int] = set()
    written: set[int] = set()
    for launch in launches if overlaps else ():
        written.update(*(group.writes for group in launch))
        for group in launch:
            read = (each for source in group.reads - clobbered for each in by_input[source])
            for source, output, same_start in read:
                if output in written:
                    stores = {each[2:] for each in group.nest.stores if each.buffer == output}
                    loads = {each[2:] for each in group.nest.loads if each.buffer == source}
                    if group.nest.is_irregular or not (same_start and loads <= stores):
                        clobbered.add(source)
    return clobbered


class _Attempt:
    """Planning with a given set of inputs copied to the workspace first."""

    def __init__(
        self,
        request: Request,
        steps: Sequence[Node],
        order: Sequence[Value],
        staged: set[int],
        grains: dict[Value, Grain],
        checks: Mapping[Value, Check],
    ) -> None:
        self.checks = checks
        self.grains = grains
        # Whether a temporary has changed its layout, so that the attempt must be made again.
        self.is_stale = False
        self.request = request
        self.steps = steps
        self.order = order
        self.workspace_slot = len(request.layouts)
        self.homes = {
            value: Home(slot, request.layouts[slot].strides)
            for slot, value in enumerate((*request.inputs, *request.results))
        }
        self.temporaries: dict[int, tuple[Value, str]] = {}
        self.step_of = self._assign_steps()
        self.staging = self._stage([request.inputs[slot] for slot in sorted(staged)])

    def _assign_steps(self) -> dict[Value, int]:
        """The step that each value belongs to. One inside a composite takes its first user's.

        Products share a widened operand, and without fusion launches follow the order of steps.
        """
        step_of = {value: index for index, step in enumerate(self.steps) for value in step.outputs}
        step_of.update((holds, check.step) for holds, check in self.checks.items())
        for value in reversed(self.order):
            for operand in value.operands:
                if not isinstance(operand.node.op, Leaf) or operand.node.op is POSITION:
                    step_of[operand] = min(step_of.get(operand, step_of[value]), step_of[value])
        return step_of

    def _give_home(self, value: Value, reason: str) -> Home:
        strides = dense = dense_strides(value.shape)
        if value in self.grains and value.node.op is not INPUT:
            strides = strides_along(self.grains[value], value.shape)
        home = Home(self.workspace_slot + 1 + len(self.temporaries), strides, strides != dense)
        self.temporaries[home.buffer] = value, reason
        self.homes[value] = home
        return home

    def _stage(self, inputs: Sequence[Value]) -> list[Group]:
        first_readers: dict[Value, int] = {}
        for index, step in enumerate(self.steps if inputs else ()):
            for value in step.inputs:
                first_readers.setdefault(value, index)
        groups = []
        for value in inputs:
            original = {value: self.homes[value]}
            home = self._give_home(value, "it overlaps an output, so it is copied first")
            ((nest, _),) = lower(contiguous(value), home, Storage(original, self._cut, {}))
            groups.append(Group(nest, {first_readers[value]}, _STAGING_FAMILY))
        return groups

    def lower(self, turned: Sequence[Value]) -> list[Group]:
        """A group for each nest, in an order in which they could run."""
        fuse, results = self.request.fuse, set(self.request.results)
        working = {step for step in self.steps if does_work(step, self.homes)}
        forced = {} if fuse else step_results(self.steps, working)
        forced.update(dict.fromkeys(turned, "it is transposed before its windows are copied"))
        for value, reason in choose_stored(self.order, {*results, *self.checks}, forced).items():
            self._give_home(value, reason)

        # From the results backwards, so that only what some nest reads is lowered.
        wanted = {self.homes[result].buffer for result in results}
        groups: list[Group] = []
        storage = Storage(self.homes, self._cut, {})
        for value in reversed(self.order):
            home = self.homes.get(value)
            is_wanted = home is not None and home.buffer in wanted and value in self.step_of
            if not (is_wanted or value in self.checks):
                continue
            for nest, visited in reversed(self._nests(value, storage)):
                steps = self._steps_done(value, visited, working)
                groups.append(Group(nest, steps, 0 if fuse else max(steps)))
                wanted |= groups[-1].reads
        groups.reverse()
        return self.staging + sorted(groups, key=lambda group: group.family)

    def _nests(self, value: Value, storage: Storage) -> list[Lowered]:
        if value in self.checks:
            return lower_check(value, self.checks[value], storage)
        return lower(value, self.homes[value], storage)

    def _cut(self, cut: Cut) -> None:
        home = self.homes.get(cut.value)
        if home is None:
            self._give_home(cut.value, cut.reason)
            return
        # One of its readers cannot use the order of its axes, for which others may be lowered.
        assert home.movable
        del self.grains[cut.value]
        self.homes[cut.value] = Home(home.buffer, dense_strides(cut.value.shape))
        self.is_stale = True

    def _steps_done(
        self, root: Value, visited: Iterable[Value], working: Collection[Node]
    ) -> set[int]:
        """The steps whose work a nest does, from the values that its lowering went through."""
        done = set()
        for value in (each for each in visited if each in self.step_of):
            step = self.steps[self.step_of[value]]
            # An alias only leads to the value that is computed, or to where that is stored.
            computes = value.source is None or value.source.node.op in (CONSTANT, SCALAR)
            if self.request.fuse:
                is_view = not isinstance(step.op, Composite) and value.source is step.inputs[0]
                does = computes or (is_view and step.op is not DEPEND)
            else:
                does = step in working and (computes or value.node is step or value is root)
            if does:
                done.add(self.step_of[value])
        return done or {self.step_of[root]}

    def finish(
        self, launches: Sequence[Sequence[Group]], refusals: Mapping[int, str], target: Target
    ) -> PlanRecord:
        """Lay out the workspace, schedule each launch, and describe it all."""
        request = self.request
        lifetimes: dict[int, tuple[int, int]] = {}
        for index, launch in enumerate(launches):
            for buffer in (each for group in launch for each in group.reads | group.writes):
                if buffer in self.temporaries:
                    lifetimes[buffer] = lifetimes.get(buffer, (index,))[0], index
        values = {buffer: self.temporaries[buffer][0] for buffer in lifetimes}
        sizes = {buffer: value.size * value.dtype.itemsize for buffer, value in values.items()}
        scratch = self._scratch(launches, target)
        for index, (buffer, size) in scratch.items():
            sizes[buffer], lifetimes[buffer] = size, (index, index)
        offsets = place(sizes, lifetimes, target.alignment)
        used = max((offsets[buffer] + sizes[buffer] for buffer in offsets), default=0)
        if used > MAX_BYTES:
            raise invalid("workspace", "must hold at most 2^60 bytes", f"a plan that needs {used}")

        steps, names = _describe_steps(self.steps)
        buffer_names = {
            buffer: names.get(value) or f"a temporary of {steps[self.step_of[value]].op}"
            for buffer, value in values.items()
        }
        buffer_names.update((buffer, "the library's scratch") for buffer, _ in scratch.values())
        described = []
        for index, launch in enumerate(launches):
            nests = [group.nest for group in launch]
            if index in scratch:
                start = Access(scratch[index][0], UINT8, 0, (0,) * len(nests[0].extents))
                nests = [evolve(nests[0], accesses=(*nests[0].accesses, start))]
            nests = [self._in_workspace(nest, offsets) for nest in nests]
            covered = sorted({step for group in launch for step in group.steps})
            described.append(
                Launch(
                    steps=tuple(steps[step] for step in covered),
                    bytes_moved=sum(nest.bytes_moved for nest in nests),
                    reason=self._boundary(launches[index - 1], launch[0], buffer_names, refusals)
                    if index
                    else "",
                    kernel=target.schedule(nests, request.misaligned),
                )
            )
        return PlanRecord(
            operator=request.operator,
            platform=request.platform,
            device=request.device,
            fuse=request.fuse,
            workspace_size=used + target.alignment - 1 if used else 0,
            notes=request.notes,
            steps=steps,
            launches=tuple(described),
            buffers=tuple(
                Buffer(buffer_names[buffer], offset, sizes[buffer], lifetimes[buffer])
                for buffer, offset in offsets.items()
            ),
        )

    def _scratch(
        self, launches: Sequence[Sequence[Group]], target: Target
    ) -> dict[int, tuple[int, int]]:
        """A buffer's number and its size, for each launch whose library wants memory."""
        first = self.workspace_slot + 1 + len(self.temporaries)
        scratch = {}
        for index, (group, *_) in enumerate(launches):
            library = (
                target.library(group.nest.loads[0].dtype)
                if group.nest.kind is NestKind.LIBRARY
                else None
            )
            if isinstance(library, Library) and library.scratch_bytes:
                scratch[index] = first + index, library.scratch_bytes
        return scratch

    def _in_workspace(self, nest: Nest, offsets: Mapping[int, int]) -> Nest:
        accesses = tuple(
            access._replace(
                buffer=self.workspace_slot,
                offset=access.offset + offsets[access.buffer] // access.dtype.itemsize,
            )
            if access.buffer in offsets
            else access
            for access in nest.accesses
        )
        return evolve(nest, accesses=accesses)

    def _boundary(
        self,
        previous: Sequence[Group],
        group: Group,
        names: Mapping[int, str],
        refusals: Mapping[int, str],
    ) -> str:
        """Why `group` starts a new launch."""
        if previous[0].family == _STAGING_FAMILY:
            return "an input that overlaps an output is copied first"
        if previous[0].family != group.family:
            return "fuse=False gives each step its own launch"
        awaited = group.reads & {buffer for each in previous for buffer in each.writes}
        if group.nest.kind is NestKind.LIBRARY or (
            previous[0].nest.kind is NestKind.LIBRARY and not awaited
        ):
            return "a library does the matrix product"
        if not awaited:
            return "the launch before is full"
        buffer = min(awaited)
        obstacle = refusals.get(buffer, "it is written in too many parts")
        return f"it reads {names[buffer]} ({self.temporaries[buffer][1]}), and {obstacle}"


def _describe_steps(nodes: Sequence[Node]) -> tuple[tuple[Step, ...], dict[Value, str]]:
    names: dict[Value, str] = {}

    def operand(value: Value) -> Operand:
        if "value" in value.node.attrs and isinstance(value.node.op, Leaf):
            number = value.node.attrs["value"]
            return Operand(repr(number), value.shape, value.dtype, number)
        return Operand(names.setdefault(value, value.label), value.shape, value.dtype)

    steps = []
    for index, node in enumerate(nodes):
        for position, value in enumerate(node.outputs):
            suffix = f".{position}" if len(node.outputs) > 1 else ""
            names[value] = value.label if node.op.name == "ViewCopy" else f"%{index}{suffix}"
        inputs, outputs = tuple(map(operand, node.inputs)), tuple(map(operand, node.outputs))
        steps.append(Step(index, node.op.name, inputs, outputs, MappingProxyType(node.attrs)))
    return tuple(steps), names
