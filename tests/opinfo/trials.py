"""One case through the back end and through eager mode."""

import functools
from collections import Counter
from typing import NamedTuple

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils import _pytree as pytree

from aclnn.pytorch.compiler.adapter import compile_graph
from aclnn.pytorch.compiler.settings import read_options
from tests.opinfo.comparison import (
    CHOOSING,
    ELEMENTWISE,
    EXACT,
    UNDECIDED_AT_NAN,
    UNDECIDED_AT_OVERFLOW,
    difference,
    without_ties,
)
from tests.opinfo.databases import DTYPES
from tests.opinfo.variants import FLOAT_FILLINGS, SCALED, copy_of, laid_out, refilled, scale_of


class Variant(NamedTuple):
    layout: str = ""
    gradients: bool = False
    # Results go on into a region, which reads through views and writes with the traced strides.
    followed: bool = False
    everything: bool = False
    dynamo: bool = False  # through torch.compile itself, with dynamic shapes
    refills: bool = True
    freeze: bool = False  # with every float as a parameter. It needs `dynamo`


class Outcome(NamedTuple):
    results: tuple = ()  # and then the inputs, which the call may have changed
    gradients: tuple = ()
    error: Exception | None = None


class Tally(Counter):
    """Counts of calls by how they ended, and of the aten ops that aclnn ran in them."""

    def __init__(self):
        super().__init__()
        self.failures = []

    def took(self, ops):
        self.update(f"aten.{each}" for each in ops)

    def check(self):
        if self.failures:
            shown = self.failures[:: -(-len(self.failures) // 8)]
            pytest.fail("\n".join([f"{len(self.failures)} calls differ", *shown]), pytrace=False)


def taken(reports):
    """The ops of the regions that have really been planned and launched."""
    regions = (region for report in reports for region in report.regions if region.plan)
    return {op.split(".")[1] for region in regions for op in region.ops}


def _is_plain(leaf):
    is_tensor = isinstance(leaf, torch.Tensor)
    return is_tensor and leaf.layout is torch.strided and leaf.dtype in DTYPES and leaf.is_cpu


def flattened(case, followed):
    """A function from tensors to tensors, and its arguments."""
    leaves, tree = pytree.tree_flatten((case.args, case.kwargs))
    places = [at for at, leaf in enumerate(leaves) if _is_plain(leaf)]

    def function(*tensors):
        given = list(leaves)
        for at, tensor in zip(places, tensors):
            given[at] = tensor
        args, kwargs = pytree.tree_unflatten(given, tree)
        results = pytree.tree_leaves(case.function(*args, **kwargs))
        results = [each for each in results if isinstance(each, torch.Tensor)]
        return tuple(each.clone() if followed else each for each in results)

    return function, [leaves[at].detach() for at in places]


def _inputs(tensors, differentiable):
    return [copy_of(each).requires_grad_(needed) for each, needed in zip(tensors, differentiable)]


def outcome(function, tensors, differentiable):
    inputs = _inputs(tensors, differentiable)
    torch.default_generator.manual_seed(0)
    try:
        results = tuple(function(*inputs))
        moving = [each for each in results if each.requires_grad]
        leaves = [each for each in inputs if each.requires_grad]
        gradients = ()
        if moving:
            cotangents = list(map(_cotangent, moving))
            gradients = torch.autograd.grad(moving, leaves, cotangents, materialize_grads=True)
    except Exception as error:
        return Outcome(error=error)
    return Outcome(tuple(each.detach() for each in (*results, *inputs)), gradients)


def _cotangent(result):
    """Values that every float dtype holds exactly."""
    values = (torch.arange(result.numel()) * 7 % 23 - 9) / 8
    return values.view(result.shape).to(result.dtype)


def plain_backend(module, inputs):
    return aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(graph))(module, inputs)


def one_node(function, count):
    """A graph that calls the function with so many tensors."""
    graph = torch.fx.Graph()
    arguments = tuple(graph.placeholder(f"x{at}") for at in range(count))
    graph.output(graph.call_function(function, arguments))
    return torch.fx.GraphModule({}, graph)


def compiled(function, backend, dynamo):
    """Compiles in its first call. Without Dynamo, which is slow, the function is one graph node."""
    if dynamo:
        torch.compiler.reset()
        return torch.compile(function, backend=backend, dynamic=True)
    made = []

    def call(*inputs):
        if not made:
            try:
                made.append(backend(one_node(function, len(inputs)), list(inputs)))
            except Exception as error:
                raise Untraceable(repr(error)[:300]) from error
        return made[0](*inputs)

    return call


def _on_parameters(function):
    def call(*inputs):
        given = (torch.nn.Parameter(x, False) if x.is_floating_point() else x for x in inputs)
        return function(*given)

    return call


class Untraceable(Exception):
    pass


def _is_from_tracing(error):
    return isinstance(error, Untraceable | torch._dynamo.exc.TorchDynamoException)


def problem(found, expected, precise, ops, unit=0):
    if found.error or expected.error:
        # What tracing raises, torch.compile wraps in an exception of its own.
        alike = type(found.error) is type(expected.error) or _is_from_tracing(found.error)
        if expected.error and alike:
            return None
        return f"{repr(found.error)[:300]} for {repr(expected.error)[:200]}"
    for kind in ("results", "gradients"):
        ours, theirs = getattr(found, kind), getattr(expected, kind)
        if len(ours) != len(theirs):
            return f"{len(ours)} {kind} for {len(theirs)}"
        for at, pair in enumerate(zip(ours, theirs)):

            def reference(kind=kind, at=at):
                tensors = getattr(precise(), kind)
                return tensors[at] if at < len(tensors) else None

            # AOTAutograd converts each cotangent to the layout that it traced with.
            if text := difference(*pair, reference, ops, strides=kind == "results", unit=unit):
                return f"{kind}[{at}]: {text}"
    return None


def is_due_to_tracing(found, expected, traced, precise, ops, tally):
    """What tracing loses, no back end can give. Ours must then match PyTorch's run of the graph."""
    if _is_from_tracing(traced.error) and _is_from_tracing(found.error):
        tally["untraceable"] += 1
    elif problem(traced, expected, precise, ops) and not problem(found, traced, precise, ops):
        tally["changed by tracing"] += 1
    else:
        return False
    return True


def _widened(tensors):
    return [each.double() if each.is_floating_point() else each for each in tensors]


def _differentiable(function, tensors):
    """Every float, or else all but the statistics and weights that an op will not differentiate."""
    floats = [each.is_floating_point() for each in tensors]
    for at in (None, *range(len(tensors))):
        wanted = [each and at in (None, index) for index, each in enumerate(floats)]
        if any(wanted) and not outcome(function, tensors, wanted).error:
            return wanted
    return [False] * len(tensors)


def run_trial(case, variant, choices, tally):
    """Compile once, and call with each filling. Returns the ops that aclnn took."""
    function, tensors = flattened(case, variant.followed)
    tensors = [laid_out(each, variant.layout, at == 0) for at, each in enumerate(tensors)]
    wanted = _differentiable(function, tensors) if variant.gradients else [False] * len(tensors)
    settings, reports = (
        read_options({"everything": variant.everything, "freeze": variant.freeze}),
        [],
    )
    backend = functools.partial(compile_graph, settings=settings, reports=reports)
    ours = compiled(function, backend, variant.dynamo)
    ours = _on_parameters(ours) if variant.freeze else ours
    traced = functools.cache(lambda: compiled(function, plain_backend, variant.dynamo))
    tally["graphs through torch.compile" if variant.dynamo else "graphs"] += 1

    def compare(given, filling):
        expected, found = outcome(function, given, wanted), outcome(ours, given, wanted)
        precise = functools.cache(lambda: outcome(function, _widened(given), wanted))
        ops = taken(reports)
        if ops & {"topk", "sort"} and not case.kwargs.get("stable"):
            expected, found = without_ties(expected), without_ties(found)
        judged = ops | {"fma"} if case.kwargs.get("alpha", 1) != 1 else ops
        if (
            ops - {"clone"}
            and any(report.fallbacks for report in reports)
            and ops - EXACT - CHOOSING
        ):
            judged = judged | {"others"}
        text = problem(found, expected, precise, judged, unit=_unit(given, filling, judged))
        if text is None:
            tally["errors alike" if expected.error else "calls alike"] += 1
            tally.took(() if expected.error else ops)
            return not expected.error
        if is_due_to_tracing(
            found, expected, outcome(traced(), given, wanted), precise, judged, tally
        ):
            return False
        described = pytree.tree_map_only(torch.Tensor, _brief, (case.args, case.kwargs))
        tally.failures.append(f"{filling} {text}\n    {described} {variant} {sorted(ops)}")
        return False

    if compare(tensors, "ordinary") and variant.refills and taken(reports) - {"clone"}:
        for filling in FLOAT_FILLINGS if any(map(torch.is_floating_point, tensors)) else ():
            if filling == "special" and taken(reports) & UNDECIDED_AT_NAN:
                filling = "infinite"
            elif filling == "special" and taken(reports) & UNDECIDED_AT_OVERFLOW:
                filling = "not tiny"
            given = [refilled(x, filling, choices) if x.is_floating_point() else x for x in tensors]
            compare(given, filling)
        # A sum of these depends on its order, and an integer may be an index to PyTorch's ops.
        if taken(reports) <= ELEMENTWISE - UNDECIDED_AT_NAN and not any(
            each.fallbacks for each in reports
        ):
            # Where eager mode's float64 overflows on the way, nothing wider tells what is right.
            filling = "extreme" if taken(reports) <= EXACT | CHOOSING else "extreme in float32"
            compare([refilled(each, filling, choices) for each in tensors], filling)
    return taken(reports)


def _unit(tensors, filling, ops):
    """The size of the terms that may cancel. Only a plain sum's follows that of its inputs."""
    if filling not in SCALED:
        return 1
    scale = scale_of(next(each.dtype for each in tensors if each.is_floating_point()), filling)
    if "binary_cross_entropy_with_logits" in ops:
        return scale * max(scale, 1)  # it sums products of inputs and targets, of either sign
    if "native_batch_norm_backward" in ops and scale > 1:
        return 1  # a large weight over a large deviation, and in a batch of two all of it cancels
    return 0 if ops - EXACT - CHOOSING - {"sum", "mean"} else scale


def _brief(tensor):
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
