"""Expanding each step until only a profile's primitives remain, or finding why it cannot be."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from aclnn.l0ops.bounds import DEPEND, bounds_by_step, with_checks
from aclnn.l0ops.graph import Composite, Node, Value, steps_of
from aclnn.l0ops.indexing import POSITION
from aclnn.l0ops.movement import view_copy
from aclnn.platform.profile import PRIMITIVES, Profile
from aclnn.tosa.decompositions import DECOMPOSITIONS
from aclnn.tosa.forms import reformed
from aclnn.tosa.rewriting import Unsupported, body_of, number_of, rewrite

# They give their input back, and TOSA calls each an Identity.
BOUNDARY_STEPS = frozenset({"Contiguous", "ViewCopy"})
PASS_THROUGH = BOUNDARY_STEPS | {"Reshape", "Transpose", "Slice", "SplitV", "BroadcastTo"}
# What is inside these is this library's way to compute them, which means nothing to TOSA.
_CLOSED = frozenset({*PRIMITIVES, "Quantize", "Dequantize", "Cumsum", "Cumprod", "ReduceProd"})


def partition(
    results: Sequence[Value], profile: Profile, reasons: Mapping[Node, str]
) -> tuple[list[Value], dict[Node, str]]:
    """The new results, and each step that was left as it was, with the reason.

    `reasons` says why a step on quantised tensors is still a float one.
    """
    dtypes = {dtype for listed in profile.primitives.values() for dtype in listed}
    left: dict[Node, str] = {}

    def expand(step: Node, _: Node) -> Sequence[Value]:
        name = step.op.name
        if step.op is DEPEND:
            return step.outputs
        for value in (*step.inputs, *step.outputs):
            if value.dtype not in dtypes and number_of(value) is None:
                raise Unsupported(_without_dtype(step, value))
        results = reformed(step)
        if results is None and _takes(profile, step):
            _check_limits(profile, step)
            return step.outputs
        if results is None and name in DECOMPOSITIONS:
            results = DECOMPOSITIONS[name](step)
        if results is None and isinstance(step.op, Composite) and name not in _CLOSED:
            results = body_of(step)
        if results is None:
            raise Unsupported(_without_primitive(step))
        return rewrite(results, expand, step.inputs)

    def take_or_leave(step: Node, original: Node) -> Sequence[Value]:
        try:
            return expand(step, original)
        except Unsupported as error:
            left[step] = reasons.get(original) or str(error)
            return step.outputs

    return _with_all_checks(rewrite(results, take_or_leave), left), left


def _with_all_checks(results: list[Value], left: Collection[Node]) -> list[Value]:
    """An empty slice becomes a constant, which must not drop the check of a lookup under it."""
    kept = set(steps_of(results))
    lost = list(bounds_by_step(step for step in left if step not in kept))
    if not lost:
        return results
    copies = list(map(view_copy, with_checks([each.node.inputs[0] for each in results], lost)))
    for copy, result in zip(copies, results):
        copy.label = result.label
    return copies


def _takes(profile: Profile, step: Node) -> bool:
    name, source, result = step.op.name, step.inputs[-1].dtype, step.outputs[0].dtype
    if name == "Cast" and result not in profile.primitives.get("CastResult", ()):
        return False
    if name == "Cast" and source.is_float and not result.is_float:
        return False
    return source in profile.primitives.get("Identity" if name in BOUNDARY_STEPS else name, ())


def _without_dtype(step: Node, value: Value) -> str:
    if value.dtype.is_float and step.op.name in PASS_THROUGH:
        return f"it only passes on unquantised {value.dtype}, which the profile lacks"
    return f"the profile has no {value.dtype} tensors"


def _without_primitive(step: Node) -> str:
    name, source, result = step.op.name, step.inputs[-1].dtype, step.outputs[0].dtype
    if name == "Cast" and source.is_float and not result.is_float:
        return "TOSA's Cast to an integer rounds, where this one truncates"
    if name == "Cast":
        return f"the profile has no Cast from {source} to {result}"
    if name in _CLOSED:
        return f"the profile has no {name} of {source}"
    return f"this library has no decomposition of {name} into the profile's primitives"


def _check_limits(profile: Profile, step: Node) -> None:
    name, limits, shape = step.op.name, profile.limits, step.inputs[0].shape
    for value in (*step.inputs, *step.outputs):
        if value.node.op is POSITION:
            raise Unsupported(
                "this library has no decomposition of a count that varies by position"
            )
        if value.rank > limits["rank"]:
            raise Unsupported(f"{name} would have rank {value.rank}, over {limits['rank']}")
        if value.size * value.dtype.itemsize > limits["bytes"]:
            raise Unsupported(f"{name} would hold {value}, over {limits['bytes']:,} bytes")
    if name == "ReduceSum":
        (dim,) = step.attrs["dims"]
        extents = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
        if max(extents) > limits["sum_extent"]:
            raise Unsupported(
                f"a sum's axis, and the products of the axes before and after it, must each be "
                f"at most {limits['sum_extent']:,}, and are {list(extents)}"
            )
    if name == "Transpose" and step.attrs["dims"] != tuple(range(len(shape))):
        swaps_last = step.attrs["dims"][:-2] == tuple(range(len(shape) - 2))
        counted = (math.prod(shape[:-1]), shape[-1]) if swaps_last else (math.prod(shape),)
        if max(counted) > limits["transpose_extent"]:
            what = "rows, and columns," if swaps_last else "elements"
            raise Unsupported(
                f"this Transpose must have at most {limits['transpose_extent']:,} {what} "
                f"and has shape {list(shape)}"
            )
