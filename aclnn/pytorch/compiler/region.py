"""A region at run time: one plan for each set of shapes, strides and numbers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.errors import AclnnError, invalid
from aclnn.layout import Shape
from aclnn.lru import LruCache, Memo
from aclnn.ops.composition import Composed, compose
from aclnn.pytorch.compiler.formula import Step, evaluate
from aclnn.pytorch.compiler.report import RegionReport
from aclnn.pytorch.compiler.rules import Unsupported
from aclnn.pytorch.compiler.rules.views import permute, reshaped
from aclnn.pytorch.compiler.settings import Settings

Launch = Callable[..., Any]


class Program(NamedTuple):
    inputs: int  # the numbers come first, and then the tensors
    steps: tuple[Step, ...]
    # Which value each output is, and its axes from the outermost in.
    outputs: tuple[tuple[int, Shape], ...]


_OPERATORS: LruCache[Composed] = LruCache(1024)


def _operator_for(program: Program) -> Composed:
    def region(numbers: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
        try:
            values = evaluate(program.steps, (*numbers, *tensors)[: program.inputs])
        except Unsupported as error:
            rule = "must suit the region that other shapes were compiled into: pass dynamic=False"
            raise invalid(
                "tensors", rule, f"an op of which PyTorch must take care: {error}"
            ) from None
        # An operator's results are dense, so each is made with its axes in the order of memory.
        results = (permute(values[at].dtype, values[at], order) for at, order in program.outputs)
        # At rank 4 the operator might choose channels last for itself.
        return tuple(
            reshaped(each, (*each.shape, 1)) if each.ndim == 4 else each for each in results
        )

    return _OPERATORS.get(program) or _OPERATORS.put(program, compose(region))


def _inverse(order: Shape) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _with_memory(tensors: Sequence[Any]) -> tuple[Any, ...]:
    """Autograd may hand over zeros that have no memory, or a lazily negated view."""
    return tuple(each.clone() if each._is_zerotensor() else each.resolve_neg() for each in tensors)


class Region:
    """The places in one graph that have the same program."""

    def __init__(self, program: Program, settings: Settings, report: RegionReport) -> None:
        self.report = report
        self._settings = settings
        self._operator = _operator_for(program)
        self._axes = [_inverse(order) for _, order in program.outputs]
        self._launches: Memo[Launch] = Memo(512)

    def call_site(self, device: Any) -> Callable[..., Sequence[Any]]:
        """A function of the tuple of numbers and the tensors. It tries its last launch first."""
        if device.type != "cpu":
            return lambda numbers, *tensors: self._call_elsewhere(device, numbers, tensors)
        last: Launch = lambda *_: None  # noqa: E731

        def region(numbers: tuple[Any, ...], *tensors: Any) -> Sequence[Any]:
            nonlocal last
            results = last(numbers, tensors)
            if results is None:
                last, results = self._find(numbers, tensors)
            return results  # type: ignore[no-any-return]

        return region

    def _prepare(self, numbers: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, list[Any]]:
        operator, settings = self._operator, self._settings
        try:
            invocation, bound = operator._read(
                (numbers, tensors), operator._inferred, settings.profile, settings.fuse
            )
            prepared = operator._prepared(invocation, bound)
        except AclnnError as error:
            error.locate(f"the region at {self.report.source or '?'}", settings.profile.name)
            raise
        self.report.plan = prepared.plan
        return prepared, bound

    def _call_elsewhere(self, device: Any, numbers: Any, tensors: Any) -> list[Any]:
        # An unread tensor says where the results go, when the region has only fills to go by.
        tensors = _with_memory(tensors) or (torch.empty(0, device=device),)
        prepared, bound = self._prepare(numbers, tensors)
        prepared.call(bound, True, None)
        made = bound[prepared.input_count :]
        pairs = zip(made, self._outputs(prepared))
        return [
            each.owner.as_strided(shape, strides).detach() for each, (shape, strides, _) in pairs
        ]

    def _outputs(self, prepared: Any) -> list[tuple[Shape, Shape, Any]]:
        return [
            (
                tuple(layout.shape[axis] for axis in axes),
                tuple(layout.strides[axis] for axis in axes),
                getattr(torch, layout.dtype),
            )
            for layout, axes in zip(prepared.layouts[prepared.input_count :], self._axes)
        ]

    def _find(self, numbers: Any, tensors: Any) -> tuple[Launch, Sequence[Any]]:
        tensors = _with_memory(tensors)
        key = repr(numbers), *[(each.shape, each.stride(), each.requires_grad) for each in tensors]
        launch = self._launches.get(key)
        results = launch and launch(numbers, tensors)
        if launch is None or results is None:
            prepared, _ = self._prepare(numbers, tensors)
            launch = self._launches.put(key, self._bind(prepared, numbers, tensors))
            results = launch(numbers, tensors)
        return launch, results

    def _bind(self, prepared: Any, numbers: Any, tensors: Any) -> Launch:
        """A launch for arguments like these, which have passed every check. Others get None."""
        guards = torch._C._dynamo.guards
        # One native call compares the type, dtype, device, shape and strides of every tensor.
        alike = guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check
        outputs = self._outputs(prepared)
        launch_at, pack = (
            prepared.program.launch_at,
            struct.Struct(f"{len(prepared.layouts)}Q").pack,
        )
        empty, address = guards._empty_strided_cpu, torch.Tensor.data_ptr
        # Equality alone takes -0.0 for 0.0.
        text = repr(numbers) if any(type(each) is float for each in numbers) else ""
        vacant = sum(not address(each) for each in tensors)

        def launch(given_numbers: Any, given: Any) -> list[Any] | None:
            if given_numbers != numbers and not text:
                return None
            if (text and repr(given_numbers) != text) or not alike(*given):
                return None
            addresses = [*map(address, given)]
            if addresses.count(0) > vacant:  # a storage that has been freed
                return None
            results = [empty(*each) for each in outputs]
            launch_at(pack(*addresses, *map(address, results)))
            return results

        return launch
