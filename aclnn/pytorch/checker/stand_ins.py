"""The usual values of results that steer a model, though they come from floats or from chance."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from aclnn.pytorch.checker.sources import frames
from aclnn.pytorch.checker.values import READ_VALUES, is_small

FINITE = "A test for NaN or infinity was taken to find none, so its other branch was not traced."
CHOSEN = (
    "Indices that the model picks by floats, such as its experts or its next token, were made up. "
    "Other data may take other paths."
)
DRAWN = "A random draw that steers the model, as in LayerDrop, was given its median."
NO_PADDING = "No image was taken to be padding."
ASSUMED_MASK = "A mask whose values are not known was taken to select every element."
ASSUMED_SIZE = "A length that the model computes from floats was made up."

# The result's position, its values, and what was assumed. A bool stands for a whole mask.
StandIn = tuple[int, Any, str]
_Rule = Callable[[Sequence[Any], Any, Sequence[Any]], StandIn | None]
# Larger draws are noise, which steers nothing.
_MAX_DRAWN = 1 << 16


def stand_in(op: Any, args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
    rule = _RULES.get(op.overloadpacket.__name__) if op.namespace == "aten" else None
    return rule(args, kwargs, results) if rule and "out" not in kwargs else None


def called_by(package: str, function: str = "") -> bool:
    """Whether a function of that package is running whose name ends so."""
    return any(
        frame.f_code.co_qualname.endswith(function)
        and frame.f_globals.get("__name__", "").startswith(package)
        for frame, _ in frames(sys._getframe())
    )


def _finite(answer: bool) -> _Rule:
    return lambda args, kwargs, results: (0, answer, FINITE)


def _equality(equal: bool) -> _Rule:
    """`isfinite` arrives as `x == x` and `abs(x) != inf`."""

    def rule(args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
        if args[0] is args[1]:
            return 0, equal, FINITE
        if args[0].is_floating_point() and called_by("transformers.", "get_image_features"):
            return 0, not equal, NO_PADDING
        return (
            (0, not equal, FINITE) if isinstance(args[1], float) and math.isinf(args[1]) else None
        )

    return rule


def _holds_in(*functions: str) -> _Rule:
    """A comparison in these functions of transformers, which runs the most code if it holds."""

    def rule(args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
        inside = any(called_by("transformers.", each) for each in functions)
        return (0, True, CHOSEN) if inside else None

    return rule


def _unwritten(args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
    """Integers that are then written one by one can be followed."""
    is_integer = results[0].dtype in (torch.int32, torch.int64)
    return (0, torch.zeros((), device="cpu"), READ_VALUES) if is_integer else None


def _chosen(dim_at: int, default: int | None) -> _Rule:
    """Different indices along the axis. They start inside it, since the ends are special tokens."""

    def rule(args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
        source, indices = args[0], results[-1]
        dim = kwargs.get("dim", args[dim_at] if len(args) > dim_at else default)
        if (
            indices.dtype is not torch.int64
            or not source.numel()
            or not is_small(indices)
            or not isinstance(dim, int | None)
        ):
            return None
        extent = source.numel() if dim is None or not source.dim() else source.shape[dim]
        shape = [1] * indices.dim()
        if dim is not None and indices.dim() == source.dim() > 0:
            shape[dim] = indices.shape[dim]
        first = 0 if math.prod(shape) == extent else extent * 3 // 7
        chosen = (first + torch.arange(math.prod(shape), device="cpu")) % extent
        return len(results) - 1, chosen.view(shape), CHOSEN

    return rule


def _with_indices(args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
    return _chosen(1, None)(args, kwargs, results) if len(results) == 2 else None


def _drawn(bounds: Callable[[Sequence[Any]], Sequence[Any]]) -> _Rule:
    """Evenly spread over the range, so that a single draw is the median."""

    def rule(args: Sequence[Any], kwargs: Any, results: Sequence[Any]) -> StandIn | None:
        (result,), (low, high) = results, bounds(args)
        count = result.numel()
        if count > _MAX_DRAWN or result.is_complex() or not isinstance(high, int | float):
            return None
        steps = torch.arange(count, dtype=torch.float64, device="cpu")
        drawn = low + (high - low) * (steps + 0.5) / max(count, 1)
        return 0, (drawn if result.is_floating_point() else drawn.floor()).view(result.shape), DRAWN

    return rule


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("isnan", "isinf", "isposinf", "isneginf"), _finite(False)),
    "_is_all_true": _finite(True),
    "eq": _equality(True),
    "ne": _equality(False),
    # Beam search goes on while a beam might improve, and BLT starts a patch at a surprising byte.
    "gt": _holds_in("_check_early_stop_heuristic", "patch_lengths_from_entropies"),
    "lt": _holds_in("_disable_attention_mask"),  # EoMT anneals its masks
    **dict.fromkeys(("empty", "empty_like", "new_empty"), _unwritten),
    **dict.fromkeys(("argmax", "argmin"), _chosen(1, None)),
    **dict.fromkeys(("max", "min"), _with_indices),
    "sort": _chosen(1, -1),
    "topk": _chosen(2, -1),
    "multinomial": _chosen(sys.maxsize, -1),
    **dict.fromkeys(("rand", "rand_like"), _drawn(lambda args: (0, 1))),
    "randint": _drawn(lambda args: (0, *args[:-1])[-2:]),
    "randperm": _drawn(lambda args: (0, args[0])),
}
