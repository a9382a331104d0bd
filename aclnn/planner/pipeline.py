"""The planner's passes, in order. Each returns something new, and changes nothing that it takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from aclnn.kernels.target import Target
from aclnn.planner.attention import assign_attention
from aclnn.planner.bufferization import bufferize
from aclnn.planner.description import Description
from aclnn.planner.effects import Effects, find_clobbered
from aclnn.planner.estimates import use_estimates
from aclnn.planner.fusion import fuse
from aclnn.planner.graph import Graph
from aclnn.planner.inlining import inline
from aclnn.planner.ordering import consume_products_early, order_by_effects
from aclnn.planner.packing import Launches, pack
from aclnn.planner.plan import Launch, PlanRecord
from aclnn.planner.products import assign_products
from aclnn.planner.program import LoopProgram, main_step
from aclnn.planner.request import Request
from aclnn.planner.split_reductions import split_reductions
from aclnn.planner.split_sorts import split_sorts
from aclnn.planner.workspace import addressed, allocate, find_needs

GRAPH_PASSES: Sequence[Callable[[Graph, Target], Graph]] = (
    use_estimates,
    assign_attention,
    assign_products,
    split_reductions,
    split_sorts,
)
LOOP_PASSES: Sequence[Callable[[LoopProgram, Effects], LoopProgram]] = (
    order_by_effects,
    consume_products_early,
    fuse,
    order_by_effects,  # again, as groups that waited for each other may now be one
)


def make_plan(request: Request, target: Target) -> PlanRecord:
    graph, program, effects, launches = lower_request(request, target)
    needs = find_needs(program, launches, target)
    workspace_size, allocations = allocate(needs.sizes, needs.lifetimes, target.alignment)

    description = Description(graph, program, effects)
    slot_names = (*(value.label for value in (*request.inputs, *request.results)), "workspace")
    parts = zip(launches, addressed(launches, needs, allocations), description.reasons(launches))
    return PlanRecord(
        operator=request.operator,
        platform=request.platform,
        device=request.device,
        card=target.card,
        fuse=request.fuse,
        workspace_size=workspace_size,
        notes=graph.notes,
        steps=description.steps,
        launches=tuple(
            Launch(
                steps=description.steps_of(groups),
                bytes_moved=sum(nest.bytes_moved for nest in nests),
                reason=reason,
                kernel=target.schedule(nests, request.misaligned),
                nests=tuple(nests),
                slot_names=slot_names,
                main=main_step(groups),
            )
            for groups, nests, reason in parts
        ),
        buffers=description.buffers(allocations),
    )


def lower_request(request: Request, target: Target) -> tuple[Graph, LoopProgram, Effects, Launches]:
    graph = inline(request)
    for graph_pass in GRAPH_PASSES:
        graph = graph_pass(graph, target)
    return graph, *_to_launches(graph, request, target)


def _to_launches(
    graph: Graph, request: Request, target: Target
) -> tuple[LoopProgram, Effects, Launches]:
    """Only the finished launches show which inputs no order can save from being overwritten.

    Those are read from dense copies instead, which changes the nests that read them.
    """
    copied: set[int] = set()
    while True:
        program = bufferize(graph, request.layouts, copied)
        overlaps = *request.overlaps, *program.overwrites
        effects = Effects(overlaps, program.groups)
        for loop_pass in LOOP_PASSES:
            program = loop_pass(program, effects)
        launches = pack(program, effects, target)
        clobbered = find_clobbered(overlaps, launches)
        if not clobbered:
            return program, effects, launches
        assert clobbered.isdisjoint(copied), "an input is overwritten before it is copied"
        assert clobbered <= {each.input for each in request.overlaps}, "a write is out of order"
        copied |= clobbered
