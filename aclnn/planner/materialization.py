"""Which values get a nest of their own. Every other one is computed where it is used.

The choice errs towards storing: merging nests afterwards removes the stores that it can.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from aclnn.kernels.attention import TILED_ATTENTION
from aclnn.kernels.products import LIBRARY_DOT
from aclnn.l0ops.bounds import DEPEND
from aclnn.l0ops.graph import (
    INPUT,
    Alias,
    Concat,
    Elementwise,
    Leaf,
    Node,
    Reduce,
    Rowwise,
    Value,
    View,
)
from aclnn.l0ops.indexing import GATHER
from aclnn.l0ops.movement import BROADCAST, PRECOMPUTED, SLICE, VIEW_COPY
from aclnn.l0ops.products import DOT, PRODUCT
from aclnn.l0ops.reduction import ROW_GROUP_SUM
from aclnn.l0ops.windows import PAD, PADDED_MAP, STRIPS, UNWINDOW, WINDOWS
from aclnn.opcodes import Opcode
from aclnn.planner.graph import Graph
from aclnn.planner.provenance import Provenance
from aclnn.planner.stride_orders import has_overlapping_windows
from aclnn.planner.versions import store_before_writes, stored_versions

# Bounds on one inlined expression. They keep planning linear and the lowering's recursion shallow.
MAX_TREE_COST = 1500
MAX_DEPTH = 96
MAX_LOAD_SITES = 16
# Up to this cost, computing a value twice is cheaper than a trip through memory.
RECOMPUTE_COST = 6
MORE_THAN_ONCE = 1.01
# More nests than this that read one value count as one, with the sum of their shares.
MAX_OWNERS = 32


def choose_stored(graph: Graph, provenance: Provenance) -> dict[Value, str]:
    """The values to store, each with the reason."""
    stored = stored_versions(graph) | dict.fromkeys(graph.kept, "a later segment reads it")
    for result in () if graph.fuse else _results_passed_on(graph.steps, provenance.working):
        if result in graph.step_results:
            stored[graph.step_results[result]] = "it is the result of a step"
    for value in graph.stride_orders.transposed:
        stored[value] = "it is transposed before its windows are copied"
    for value in (each for each in graph.values if each.node.op is PRECOMPUTED):
        stored[value] = "every row needs it"
    roots = {*graph.outputs, *graph.checks}
    _store_factors(graph.values, stored)
    costs = _bound_expressions(graph.values, roots, stored)
    _store_shared(graph.values, roots, costs, stored)
    store_before_writes(graph, provenance.step_of, stored)
    return stored


def _store_factors(order: Sequence[Value], stored: dict[Value, str]) -> None:
    """A contraction computes a factor again for each block of the other.

    That is cheap beside a trip through memory, but not beside a kernel that runs anyway.
    """
    follows_a_kernel: set[Value] = set()
    for value in order:
        op = value.node.op
        # The kernel that gives a gather's indices is far smaller than what they choose.
        sources = value.operands[:1] if op is GATHER else value.operands
        is_kernel = op is DOT or op is TILED_ATTENTION or isinstance(op, Reduce)
        if is_kernel or not follows_a_kernel.isdisjoint(sources):
            follows_a_kernel.add(value)
        if op is PADDED_MAP:
            stored[value] = "windows read it with no test for its padding"
        if op is STRIPS:
            stored[value] = "the library reads each of its rows for several lines of the result"
        if has_overlapping_windows(value):
            (source,) = value.operands
            while source.node.op is PAD or isinstance(source.node.op, Alias):
                source = source.operands[0]
            computes = isinstance(source.node.op, Elementwise) and not _widens(source)
            if computes and source in follows_a_kernel:
                stored.setdefault(source, "windows read it many times")
        for factor in value.operands if op is DOT else ():
            overlaps = False
            while factor not in stored and (
                isinstance(factor.node.op, Alias | View) or _widens(factor)
            ):
                overlaps |= (
                    factor.node.op in (WINDOWS, UNWINDOW) and factor.size > factor.operands[0].size
                )
                factor = factor.operands[0]
            if isinstance(factor.node.op, Elementwise) and (overlaps or factor in follows_a_kernel):
                stored.setdefault(factor, "a matrix product reads it many times")


def _widens(value: Value) -> bool:
    op = value.node.op
    converts = isinstance(op, Elementwise) and op.opcode is Opcode.CONVERT
    return converts and value.dtype.itemsize > value.operands[0].dtype.itemsize


def _results_passed_on(steps: Sequence[Node], working: Collection[Node]) -> list[Value]:
    """What `fuse=False` stores: each step's results, unless they go straight to one output."""
    stored: list[Value] = []
    origins: dict[Value, Value] = {}
    copied: set[Value] = set()
    for step in steps:
        inputs = step.inputs[:1] if step.op is DEPEND else step.inputs
        read = [origins[value] for value in inputs if value in origins]
        if step in working or step.op is BROADCAST or (step.op is VIEW_COPY and copied & {*read}):
            stored += read
        if step in working:
            origins.update((value, value) for value in step.outputs)
        elif step.op is VIEW_COPY:
            copied.update(read)
        elif read and step.op is not BROADCAST:
            origins[step.outputs[0]] = read[0]
    return stored


def _store_shared(
    order: Sequence[Value],
    results: Collection[Value],
    costs: Mapping[Value, int],
    stored: dict[Value, str],
) -> None:
    """Store what is costly and would be computed more than once."""
    # For each value, the nests that would compute it, and the share of it that each needs.
    shares: defaultdict[Value, dict[Value, float]] = defaultdict(dict)
    for value in reversed(order):
        wanted = shares.pop(value, {})
        if (
            _computes(value)
            and costs[value] > RECOMPUTE_COST
            and sum(wanted.values()) > MORE_THAN_ONCE
        ):
            stored.setdefault(value, "it is needed more than once")
        if value.node.op is LIBRARY_DOT and not _only_copied(value, wanted):
            stored.setdefault(value, "a library computes it")
        if value in stored or value in results or value.node.op is LIBRARY_DOT:
            wanted = {value: 1.0}
        elif len(wanted) > MAX_OWNERS:
            wanted = {value: sum(wanted.values())}
        for operand in value.node.inputs:
            part = _part_read(value, operand)
            for owner, share in wanted.items():
                shares[operand][owner] = max(shares[operand].get(owner, 0), share * part)


def _part_read(value: Value, operand: Value) -> float:
    """How many times over a value reads its operand."""
    op = value.node.op
    if op is SLICE or op is WINDOWS:
        return value.size / (operand.size or 1)
    if op is GATHER and operand.rank == value.rank and operand.shape[-1:] > (1,):
        # Indices along the last axis are computed again for each row.
        return value.size / (operand.size or 1) if operand is not value.node.inputs[0] else 1
    if op is UNWINDOW:
        return 2  # its operand is usually a broadcast, which hides how often it is computed
    if op is PRODUCT and operand.node.op is BROADCAST:
        return 2  # each element meets a whole row or column of the other operand
    return 1


def _only_copied(value: Value, owners: Collection[Value]) -> bool:
    """Whether a value's one use is to fill another's buffer, which it can then do itself."""
    alias: Value | None = next(iter(owners)) if len(owners) == 1 else None
    while alias is not None and alias is not value:
        alias = alias.aliased
    return alias is value


def _computes(value: Value) -> bool:
    return not isinstance(value.node.op, Alias | Leaf | View)


def _bound_expressions(
    order: Sequence[Value], results: Collection[Value], stored: dict[Value, str]
) -> dict[Value, int]:
    """Store reductions and whatever grows too large. Returns the cost of each value as a tree."""
    costs: dict[Value, int] = {}
    depths: dict[Value, int] = {}
    sites: dict[Value, frozenset[int]] = {}  # one for each way of reaching memory
    for value in order:
        op, operands = value.node.op, value.node.inputs
        if len(operands) == 1:
            work, reads = costs[operands[0]], sites[operands[0]]
        elif isinstance(op, Concat):
            # Any one element comes from a single piece.
            work = max(costs[each] for each in operands)
            reads = max((sites[each] for each in operands), key=len)
        else:
            work = sum(costs[each] for each in operands)
            reads = frozenset().union(*(sites[each] for each in operands))
        if isinstance(op, Elementwise):
            work += op.opcode.cost
        elif op is BROADCAST and value.size >= 16 * operands[0].size:
            work = min(work, 1)  # a row's statistic is computed once a row
        elif isinstance(op, View | Concat):
            reads = frozenset(hash((site, id(value))) for site in reads)
        if op is WINDOWS and _part_read(value, operands[0]) > MORE_THAN_ONCE:
            work = min(work, 1)  # the map is cheap, or it will be stored
        depth = 1 + max(map(depths.__getitem__, operands), default=0)

        too_large = work > MAX_TREE_COST or depth > MAX_DEPTH or len(reads) > MAX_LOAD_SITES
        if isinstance(op, Reduce) or op is ROW_GROUP_SUM:
            stored.setdefault(value, "it is the result of a reduction")
        elif isinstance(op, Rowwise):
            stored.setdefault(value, "it is the result of a scan or a sort")
        elif op is DOT:
            stored.setdefault(value, "it is the result of a matrix product")
        elif op is TILED_ATTENTION:
            stored.setdefault(value, "it is the result of attention")
        elif too_large and value not in results:
            stored.setdefault(value, "one kernel would grow too large")
        if value in stored or op is INPUT or op is LIBRARY_DOT:
            work, depth, reads = 1, 0, frozenset({id(value)})
        costs[value], depths[value], sites[value] = work, depth, reads
    return costs
