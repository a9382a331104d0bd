"""A region at run time: one plan for each set of shapes, strides and numbers."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.api.tracing import Pure
from aclnn.errors import AclnnError
from aclnn.layout import Shape, dense_strides
from aclnn.lru import LruCache, Memo
from aclnn.platform.loading import built_in
from aclnn.pytorch.compiler.formula import (
    Declined,
    Step,
    evaluate,
    facts,
    rehearse,
    run_in_pytorch,
)
from aclnn.pytorch.compiler.refusals import refusal, warn_of
from aclnn.pytorch.compiler.report import GraphReport, RegionReport
from aclnn.pytorch.compiler.rules import RULES, Role
from aclnn.pytorch.compiler.settings import Settings
from aclnn.runtime.warm import layout_guard, warm_call

_log = logging.getLogger("aclnn")

# Takes the numbers and the tensors. Returns the results, or None if it was made for others.
Launch = Callable[[Any, Any], Any]
# The same, once the numbers are known to be those that it was made for.
Call = Callable[[Any], Any]


class Program(NamedTuple):
    """Its inputs are numbers, and then tensors."""

    device: str  # its type, since eager mode rounds differently on each
    steps: tuple[Step, ...]
    # Which value each output is, and its axes from the outermost in memory.
    outputs: tuple[tuple[int, Shape], ...]


class _Output(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: Any

    def allocate(self, device: Any) -> Any:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


_OPERATORS: LruCache[Pure] = LruCache(1024)


def _operator_for(program: Program) -> Pure:
    def region(numbers: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        values = evaluate(program.steps, (*numbers, *tensors), program.device)
        return [values[index] for index, _ in program.outputs]

    return _OPERATORS.get(program) or _OPERATORS.put(
        program, Pure("region", region, ("numbers", "tensors"))
    )


def _with_memory(tensors: Sequence[Any]) -> tuple[Any, ...]:
    """Copies of the tensors that PyTorch's ops take and operators refuse.

    Autograd hands over zeros without memory and lazily negated views. Weights that are mapped from
    a safetensors file may start at any byte.
    """
    return tuple(
        each.clone()
        if each._is_zerotensor() or each.is_neg() or each.data_ptr() % each.element_size()
        else each
        for each in tensors
    )


def _nothing_yet(numbers: Any, tensors: Any) -> None:
    return None


class Region:
    """The places in one graph that have the same program."""

    def __init__(
        self, program: Program, settings: Settings, report: RegionReport, graph: GraphReport
    ) -> None:
        self.report = report
        self._graph = graph
        self._program = program
        self._settings = settings
        self._operator = _operator_for(program)
        self._launches: Memo[Launch] = Memo(512)

    def call_site(self, device: Any) -> Callable[..., Any]:
        """A function of the tuple of numbers and the tensors. It tries its last launch first."""
        last: Launch = _nothing_yet

        def region(numbers: tuple[Any, ...], *tensors: Any) -> Any:
            nonlocal last
            results = last(numbers, tensors)
            if results is None:
                last, results = self._find(device, numbers, _with_memory(tensors))
            return results

        return region

    def _find(self, device: Any, numbers: Any, tensors: Any) -> tuple[Launch, Any]:
        layouts = [(each.shape, each.stride(), each.requires_grad) for each in tensors]
        key = device, repr(numbers), *layouts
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
        return launch, results

    def _prepare(self, device: Any, numbers: Any, tensors: Any) -> Launch:
        """Make every check once, so that a launch only has to recognise arguments like these."""
        program = self._program
        inputs = [facts(each) for each in (*numbers, *tensors)]
        try:
            values = rehearse(self._settings.profile, program.steps, inputs, program.device)
        except Declined as declined:
            call = _for_layouts(self._left_to_pytorch(declined, numbers, inputs), tensors)
            return _for_numbers(call, numbers)
        outputs = [
            _output(values[index].shape, order, getattr(torch, values[index].dtype))
            for index, order in program.outputs
        ]
        call = self._planned(device, numbers, tensors, outputs)
        if any(step.op in RULES and RULES[step.op].role is Role.LOOKUP for step in program.steps):
            call = _with_eager_errors(call, program, numbers)
        return _for_numbers(call, numbers)

    def _planned(self, device: Any, numbers: Any, tensors: Any, outputs: list[_Output]) -> Call:
        operator, profile, fuse = self._operator, self._settings.profile, self._settings.fuse

        def allocate() -> list[Any]:
            return [each.allocate(device) for each in outputs]

        def call(given: Any) -> Any:
            return operator._call((numbers, given), allocate(), None, profile, fuse)

        read = operator._read((numbers, tensors), (allocate(),), profile, fuse)
        prepared = operator._prepared(*read)
        self.report.plan = prepared.plan
        return warm_call(prepared, tensors) if is_direct(device) else _for_layouts(call, tensors)

    def _left_to_pytorch(self, declined: Declined, numbers: Any, inputs: Sequence[Any]) -> Call:
        """The rules held for the sizes and numbers that were traced, and do not for these."""
        program, profile = self._program, self._settings.profile
        reason = f"in some calls, {declined}"
        self._graph.add_fallback(declined.aten_op, reason, self.report.source)
        message = refusal(declined.aten_op, self.report.source, reason)
        _log.info("%s", message)
        try:
            rehearse(built_in("native"), program.steps, inputs, program.device)
            is_refused = True
        except Declined:
            is_refused = False

        def call(tensors: Any) -> list[Any]:
            if is_refused:
                warn_of(message, profile.name)
            return _in_pytorch(program, numbers, tensors)

        return call


def _output(shape: Shape, order: Shape, dtype: Any) -> _Output:
    """With the order of strides that the rest of the graph was traced with."""
    steps = dict(zip(order, dense_strides(tuple(shape[axis] for axis in order))))
    return _Output(shape, tuple(steps[axis] for axis in range(len(shape))), dtype)


def _in_pytorch(program: Program, numbers: Any, tensors: Any) -> list[Any]:
    with torch.no_grad(), torch.autocast(program.device, enabled=False):
        values = run_in_pytorch(program.steps, (*numbers, *tensors))
        results = [(values[index], order) for index, order in program.outputs]
        return [
            _output(each.shape, order, each.dtype).allocate(each.device).copy_(each)
            for each, order in results
        ]


def _with_eager_errors(call: Call, program: Program, numbers: Any) -> Call:
    """A bad index raises what it does in eager mode, which the model may be ready to catch."""

    def checked(tensors: Any) -> Any:
        try:
            return call(tensors)
        except AclnnError:
            _in_pytorch(program, numbers, tensors)
            raise

    return checked


def is_direct(device: Any) -> bool:
    """Whether addresses are all that a launch needs. CUDA also looks at alignment and streams."""
    return bool(device.type == "cpu")


def _for_layouts(call: Call, tensors: Any) -> Call:
    alike = layout_guard(tensors)
    return lambda given: call(given) if alike(*given) else None


def _for_numbers(call: Call, numbers: Any) -> Launch:
    if not any(type(each) is float for each in numbers):
        return lambda given, tensors: call(tensors) if given == numbers else None
    text = repr(numbers)  # equality alone takes -0.0 for 0.0
    return lambda given, tensors: call(tensors) if repr(given) == text else None
