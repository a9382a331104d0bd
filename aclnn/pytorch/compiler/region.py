"""A region at run time: one plan for each set of shapes, strides and numbers."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from aclnn.api.packed import Packed
from aclnn.errors import AclnnError
from aclnn.layout import Shape, dense_strides
from aclnn.lru import Memo
from aclnn.platform.loading import built_in
from aclnn.pytorch.compiler.eager import with_memory
from aclnn.pytorch.compiler.formula import (
    ITEM,
    Declined,
    run_in_pytorch,
)
from aclnn.pytorch.compiler.recording import Body, Program
from aclnn.pytorch.compiler.refusals import refusal, warn_of
from aclnn.pytorch.compiler.report import GraphReport, RegionReport
from aclnn.pytorch.compiler.rules import RULES, Role
from aclnn.pytorch.compiler.settings import Settings
from aclnn.runtime.warm import alignment_of, layout_guard, warm_call

_log = logging.getLogger("aclnn")

# Takes the numbers and the tensors. Returns the results, or None if it was made for others.
Launch = Callable[[Any, Any], Any]
# The same, once the numbers are known to be those that it was made for.
Call = Callable[[Any], Any]


class _Output(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: Any

    def allocate(self, device: Any) -> Any:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


def _nothing_yet(numbers: Any, tensors: Any) -> None:
    return None


def _decline(tensors: Any) -> None:
    """On the CPU, no plan takes a misaligned tensor, and `Region._find` copies it."""


class Region:
    """The places in one graph that have the same program."""

    def __init__(
        self, program: Program, settings: Settings, report: RegionReport, graph: GraphReport
    ) -> None:
        self.report = report
        self._graph = graph
        self._program = program
        self._settings = settings
        self._body = Body(program)
        rules = (RULES[step.op] for step in program.steps if step.op != ITEM)
        self._has_lookups = any(each.role is Role.LOOKUP for each in rules)
        self._launches: Memo[Launch] = Memo(512)

    def call_site(self, device: Any) -> Callable[..., Any]:
        """A function of the tuple of numbers and the tensors. It tries its last launch first."""
        last: Launch = _nothing_yet

        def region(numbers: tuple[Any, ...], *tensors: Any) -> Any:
            nonlocal last
            results = last(numbers, tensors)
            if results is None:
                last, results = self._find(device, numbers, tensors)
            return results

        return region

    def _find(self, device: Any, numbers: Any, given: Any) -> tuple[Launch, Any]:
        tensors = with_memory(given)
        if any(tensors[each] is not given[each] for each in self._program.written):
            return _nothing_yet, _in_pytorch(self._program, numbers, given)
        key = device, repr(numbers), *map(_layout_of, tensors)
        launch = self._launches.get(key, _nothing_yet)
        results = launch(numbers, tensors)
        if results is None:
            try:
                launch = self._launches.put(key, self._prepare(device, numbers, tensors))
                results = launch(numbers, tensors)
            except AclnnError as error:
                place = f"the region at {self.report.source or '?'}"
                error.locate(place, self._settings.profile.name)
                raise
        if results is None:  # a tensor that it writes shares memory with another
            results = _in_pytorch(self._program, numbers, tensors)
        return launch, results

    def _prepare(self, device: Any, numbers: Any, tensors: Any) -> Launch:
        """Make every check once, so that a launch only has to recognise arguments like these."""
        try:
            call = self._planned(device, numbers, tensors)
        except Declined as declined:
            call = _for_layouts(self._left_to_pytorch(declined, numbers, tensors), tensors)
            return _for_numbers(call, numbers)
        if self._has_lookups:
            call = _with_eager_errors(call, self._program, numbers)
        return _for_numbers(call, numbers)

    def _planned(self, device: Any, numbers: Any, tensors: Any) -> Call:
        program, profile, fuse = self._program, self._settings.profile, self._settings.fuse
        # The plan is for tensors that lie apart and are aligned, whether or not these are.
        apart = [
            _Output(each.shape, each.stride(), each.dtype).allocate(each.device)
            if place in program.written or not _is_aligned(each)
            else each
            for place, each in enumerate(tensors)
        ]
        operator, closure, results = self._body.record(profile, numbers, apart)
        outputs = [
            output_for(each.shape, order, getattr(torch, each.dtype))
            for each, (_, order) in zip(results, program.outputs)
        ]

        def allocate() -> list[Any]:
            return [each.allocate(device) for each in outputs]

        def call(given: Any) -> Any:
            return operator._call((given, closure), allocate(), None, profile, fuse)

        read = operator._read((apart, closure), (allocate(),), profile, fuse)
        prepared = self.report._prepared = operator._prepared(*read)
        return warm_call(prepared, tensors, _decline if device.type == "cpu" else call)

    def _left_to_pytorch(self, declined: Declined, numbers: Any, tensors: Any) -> Call:
        """The rules held for the sizes and numbers that were traced, and do not for these."""
        program, profile = self._program, self._settings.profile
        reason = f"in some calls, {declined}"
        self._graph.add_fallback(declined.aten_op, reason, self.report.source)
        message = refusal(declined.aten_op, self.report.source, reason)
        _log.info("%s", message)
        try:
            self._body.record(built_in("native"), numbers, tensors)
            is_refused = True
        except Declined:
            is_refused = False

        def call(tensors: Any) -> list[Any]:
            if is_refused:
                warn_of(message, profile.name)
            return _in_pytorch(program, numbers, tensors)

        return call


def _layout_of(tensor: Any) -> Hashable:
    if isinstance(tensor, Packed):
        return tensor.shape, tensor.dtype
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.requires_grad


def output_for(shape: Shape, order: Shape, dtype: Any) -> _Output:
    """With the order of strides that the rest of the graph was traced with."""
    steps = dict(zip(order, dense_strides(tuple(shape[axis] for axis in order))))
    return _Output(shape, tuple(steps[axis] for axis in range(len(shape))), dtype)


def _in_pytorch(program: Program, numbers: Any, tensors: Any) -> list[Any]:
    with torch.no_grad(), torch.autocast(program.device, enabled=False):
        plain = (each.unpack() if isinstance(each, Packed) else each for each in tensors)
        values = run_in_pytorch(program.steps, (*numbers, *plain))
        results = [(values[index], order) for index, order in program.outputs]
        return [
            output_for(each.shape, order, each.dtype).allocate(each.device).copy_(each)
            for each, order in results
        ]


def _with_eager_errors(call: Call, program: Program, numbers: Any) -> Call:
    """A bad index raises what it does in eager mode, which the model may be ready to catch."""

    def checked(tensors: Any) -> Any:
        try:
            return call(tensors)
        except AclnnError as error:
            copies = [x.clone() if n in program.written else x for n, x in enumerate(tensors)]
            _in_pytorch(program, numbers, copies)
            if not all(tensors[each].is_floating_point() for each in program.written):
                raise IndexError(error.detail) from error  # the plan has overwritten the index
            raise

    return checked


def _is_aligned(tensor: Any) -> bool:
    return isinstance(tensor, Packed) or not (
        tensor.data_ptr() % alignment_of(tensor.dtype, str(tensor.device))
    )


def _for_layouts(call: Call, tensors: Any) -> Call:
    packed = sum(isinstance(each, Packed) for each in tensors)
    alike = layout_guard(tensors[packed:])
    return lambda given: call(given) if alike(*given[packed:]) else None


def _for_numbers(call: Call, numbers: Any) -> Launch:
    if not any(type(each) is float for each in numbers):
        return lambda given, tensors: call(tensors) if given == numbers else None
    text = repr(numbers)  # equality alone takes -0.0 for 0.0
    return lambda given, tensors: call(tensors) if repr(given) == text else None
