"""The one-call form inside torch.compile, as the custom op `aclnn::call`.

The op takes the tensors, the integers and the results' layouts. All else is in a table of this
process, under the name that it is given.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import guard_scalar

from aclnn.api.base import BY_KEY, BaseOperator
from aclnn.api.bridge import opaque
from aclnn.api.bridge.assignments import obstacle_to_tracing
from aclnn.api.bridge.calls import Call, filled, hollowed, mapped
from aclnn.api.bridge.pinning import Pinned
from aclnn.api.bridge.shapes import predict, symbolic_sizes
from aclnn.errors import AclnnError, invalid
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.prepared import Slot
from aclnn.trees import BRANCHES, items_of


class _Target(NamedTuple):
    operator: BaseOperator
    profile: Profile
    pinned: Pinned | None = None  # of a composed function
    obstacle: str = ""  # to having that function in a graph


class Entry(NamedTuple):
    call: Call  # with `_INTEGER` in the place of each integer
    results: Any  # hollowed
    dtypes: tuple[Any, ...]
    orders: tuple[tuple[int, ...], ...]  # each result's axes, from the outermost in memory

    @property
    def may_change(self) -> bool:
        """Whether each call must ask the composed function again, as the guard does not suffice."""
        return isinstance(self.call.operator, Pinned) and self.call.operator.has_dynamic_sizes

    def arguments(self, tensors: Sequence[Any], integers: Sequence[Any]) -> Any:
        numbers = iter(integers)
        given = filled(self.call.arguments, tensors)
        return mapped(lambda leaf: next(numbers) if leaf is _INTEGER else leaf, given)

    def shapes(self, sizes: Sequence[Any]) -> list[list[Any]]:
        extents = iter(sizes)
        return [[next(extents) for _ in order] for order in self.orders]

    def check(self, results: Sequence[Any], sizes: Sequence[int]) -> None:
        """The graph around the call relies on what `predict` said."""
        if [extent for each in results for extent in each.shape] != list(sizes):
            rule = "must give the shapes that other sizes predicted: compile with dynamic=False"
            raise invalid(self.call.operator.name, rule, [list(each.shape) for each in results])


_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
_constant: _Decorator = torch.compiler.assume_constant_result
_in_graph: _Decorator = torch.compiler.allow_in_graph

_INTEGER = ...
# Compiled code names these, and may run for as long as the process does.
_TARGETS: list[_Target] = []
_NUMBERS: dict[_Target, int] = {}
ENTRIES: dict[str, Entry] = {}
_NAMES: dict[Any, str] = {}


def call_in_graph(
    operator: BaseOperator, arguments: Any, out: Any, stream: Any, platform: Any, fuse: Any
) -> Any:
    """Dynamo reads this in the place of `Operator._call`."""
    plain = _holds(arguments, torch.Tensor) and _is_plain(arguments)
    if plain and out is None and stream is None and _gives_tensors(operator._key):
        named = platform if platform is None or isinstance(platform, str) else None
        if isinstance(platform, os.PathLike):
            named = str(platform)
        if named is not None or platform is None:
            return _traced_call(_target_number(operator._key, named), arguments, fuse)
    return opaque.call(operator._call, arguments, out, stream, platform, fuse)


def _holds(tree: Any, kind: type) -> bool:
    if isinstance(tree, BRANCHES):
        return any(_holds(each, kind) for each in items_of(tree))
    return isinstance(tree, kind)


def _is_plain(tree: Any) -> bool:
    if isinstance(tree, BRANCHES):
        return all(_is_plain(each) for each in items_of(tree))
    return tree is None or isinstance(tree, torch.Tensor | int | float | str | torch.dtype)


@_constant
def _gives_tensors(key: str) -> bool:
    """A calibrated operator gives a Quantized, which no graph can hold."""
    return BY_KEY[key]._traceable


@_constant
def _target_number(key: str, platform: str | None) -> int:
    operator, profile = BY_KEY[key], resolve_platform(platform)
    if platform is None:
        guard_ambient(profile)
    target = _Target(operator, profile)
    if function := operator._composed_function():
        pinned = Pinned(operator, profile)
        _guard(pinned.is_current, f"what {operator.name} reads is as it was")
        target = _Target(operator, profile, pinned, obstacle_to_tracing(function))
    if target not in _NUMBERS:
        _NUMBERS[target] = len(_TARGETS)
        _TARGETS.append(target)
    return _NUMBERS[target]


def guard_ambient(profile: Profile) -> None:
    """Dynamo cannot see a context variable, so it would reuse this graph under another profile."""
    _guard(lambda: resolve_platform() is profile, f"aclnn's platform is {profile.name}")


def _guard(holds: Callable[[], bool], meaning: str) -> None:
    def aclnn_guard(builder: Any, guard: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(lambda _: holds(), [meaning], None)

    install_guard(GlobalStateSource().make_guard(aclnn_guard))


@_in_graph
def _traced_call(target: int, arguments: Any, fuse: Any) -> Any:
    operator, profile, pinned, obstacle = _TARGETS[target]
    tensors: list[Any] = []
    hollowed(arguments, tensors)
    if not any(map(is_fake, tensors)):  # a back end that traces no further, or a graph break
        return opaque.call(operator._call, arguments, None, None, profile, fuse)
    # Dynamo ends its graph at a NotImplementedError. The call then runs, or raises, as usual.
    if obstacle:
        raise NotImplementedError(f"{operator.name} {obstacle}")
    try:
        results = dispatch(pinned or operator, profile, arguments, fuse)
    except AclnnError as error:
        raise NotImplementedError(str(error)) from error
    if pinned is None:
        return results
    if not pinned.is_current():
        raise NotImplementedError(f"{operator.name} records something else each time that it runs")
    pinned.has_dynamic_sizes |= bool(symbolic_sizes(arguments))
    pinned.has_backward |= torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    return results


def dispatch(operator: BaseOperator, profile: Profile, arguments: Any, fuse: Any) -> Any:
    """The one-call form through the custom op, for real tensors or fake ones."""
    tensors: list[Any] = []
    integers: list[Any] = []

    def take(leaf: Any) -> Any:
        if type(leaf) is int or isinstance(leaf, torch.SymInt):
            integers.append(leaf)
            return _INTEGER
        return leaf

    arguments = mapped(
        lambda leaf: (
            guard_scalar(leaf) if isinstance(leaf, torch.SymFloat | torch.SymBool) else leaf
        ),
        tuple(arguments),
    )
    call = Call(operator, mapped(take, hollowed(arguments, tensors)), profile, fuse)
    prepared, shapes = predict(call, arguments)
    layouts = prepared.layouts[prepared.input_count :]
    entry = Entry(
        call,
        mapped(
            lambda slot: None if slot is None else Slot(slot - prepared.input_count),
            prepared.results,
        ),
        tuple(getattr(torch, each.dtype) for each in layouts),
        tuple(
            tuple(sorted(range(len(each.shape)), key=lambda axis: -each.strides[axis]))
            for each in layouts
        ),
    )
    # By its text, as 1 == 1.0 and 0.0 == -0.0.
    text = repr((call.arguments, fuse, *entry[1:]))
    # Inductor's cache outlives the process, and knows the results' dtypes only by this name.
    label = f"{operator.name} on {profile.name} #{len(_NAMES)} {zlib.crc32(text.encode()):08x}"
    name = _NAMES.setdefault((operator, profile, text), label)
    ENTRIES[name] = entry
    sizes = [extent for shape in shapes for extent in shape]
    return filled(entry.results, torch.ops.aclnn.call(name, tensors, integers, sizes))


def _entry(name: str) -> Entry:
    if name not in ENTRIES:
        raise invalid("name", "must be that of a call which this process traced", repr(name))
    return ENTRIES[name]


def _empty(name: str, tensors: list[Any], integers: list[Any], sizes: list[Any]) -> list[Any]:
    entry = _entry(name)
    return [
        torch.empty_permuted(shape, order, dtype=dtype, device=tensors[0].device)
        for shape, order, dtype in zip(entry.shapes(sizes), entry.orders, entry.dtypes)
    ]


def _run(name: str, tensors: list[Any], integers: list[int], sizes: list[int]) -> list[Any]:
    entry = _entry(name)
    operator, _, profile, fuse = entry.call
    arguments = entry.arguments(tensors, integers)
    if isinstance(operator, Pinned) and entry.may_change:
        operator.update(arguments)
    outputs: list[Any] = []
    with torch.no_grad():
        hollowed(operator._call(arguments, None, None, profile, fuse), outputs)
    entry.check(outputs, sizes)
    return outputs


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.name, tensors, ctx.integers, ctx.sizes = inputs
    ctx.needed = [each.requires_grad for each in tensors]
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, cotangents: list[Any]) -> Any:
    entry = _entry(ctx.name)
    call = entry.call
    arguments = filled(entry.results, cotangents), *entry.arguments(ctx.saved_tensors, ctx.integers)
    gradients = dispatch(call.gradient(ctx.needed), call.profile, arguments, call.fuse)
    # An empty list passes for one of tensors, and so needs a list of gradients.
    return (
        None,
        call.by_slot(gradients),
        *(None if each else [] for each in (ctx.integers, ctx.sizes)),
    )


_OP = torch.library.custom_op(
    "aclnn::call",
    _run,
    mutates_args=(),
    schema="(str name, Tensor[] tensors, SymInt[] integers, SymInt[] sizes) -> Tensor[]",
)
_OP.register_fake(_empty)
_OP.register_autograd(_backward, setup_context=_save)
