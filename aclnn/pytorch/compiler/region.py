"""A region at run time: one plan for each set of shapes, strides and numbers."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from aclnn.errors import AclnnError, Status
from aclnn.layout import Shape, dense_strides
from aclnn.lru import LruCache, Memo
from aclnn.ops.composition import Composed, compose
from aclnn.pytorch.compiler.formula import Step, evaluate, facts, rehearse
from aclnn.pytorch.compiler.report import RegionReport
from aclnn.pytorch.compiler.rules import Unsupported
from aclnn.pytorch.compiler.settings import Settings

# Takes the numbers and the tensors. Returns the results, or None if it was made for others.
Launch = Callable[[Any, Any], Any]


class Program(NamedTuple):
    """Its inputs are numbers, and then tensors."""

    steps: tuple[Step, ...]
    # Which value each output is, and its axes from the outermost in memory.
    outputs: tuple[tuple[int, Shape], ...]


class _Output(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: Any


_OPERATORS: LruCache[Composed] = LruCache(1024)


def _operator_for(program: Program) -> Composed:
    def region(numbers: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        values = evaluate(program.steps, (*numbers, *tensors))
        return [values[index] for index, _ in program.outputs]

    return _OPERATORS.get(program) or _OPERATORS.put(program, compose(region))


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

    def __init__(self, program: Program, settings: Settings, report: RegionReport) -> None:
        self.report = report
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
            with self._blamed():
                launch = self._launches.put(key, self._prepare(device, numbers, tensors))
                results = launch(numbers, tensors)
        return launch, results

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            try:
                yield
            except Unsupported as error:
                detail = f"an op cannot take these sizes, as {error}. Compile with dynamic=False"
                raise AclnnError(Status.PARAM_INVALID, detail) from None
        except AclnnError as error:
            error.locate(f"the region at {self.report.source or '?'}", self._settings.profile.name)
            raise

    def _outputs(self, numbers: Any, tensors: Any) -> list[_Output]:
        """With the order of strides that the rest of the graph was traced with."""
        inputs = [facts(each) for each in (*numbers, *tensors)]
        values = rehearse(self._settings.profile, self._program.steps, inputs)
        outputs = []
        for index, order in self._program.outputs:
            shape = values[index].shape
            steps = dict(zip(order, dense_strides(tuple(shape[axis] for axis in order))))
            strides = tuple(steps[axis] for axis in range(len(shape)))
            outputs.append(_Output(shape, strides, getattr(torch, values[index].dtype)))
        return outputs

    def _prepare(self, device: Any, numbers: Any, tensors: Any) -> Launch:
        """Make every check once, so that a launch only has to recognise arguments like these."""
        operator, profile, fuse = self._operator, self._settings.profile, self._settings.fuse
        outputs = self._outputs(numbers, tensors)

        def allocate() -> list[Any]:
            return [
                torch.empty_strided(shape, strides, dtype=dtype, device=device)
                for shape, strides, dtype in outputs
            ]

        read = operator._read((numbers, tensors), (allocate(),), profile, fuse)
        prepared = operator._prepared(*read)
        self.report.plan = prepared.plan
        if not is_direct(device):

            def call(numbers: Any, tensors: Any) -> Any:
                return operator._call((numbers, tensors), allocate(), None, profile, fuse)

            return _guarded(call, numbers, tensors)
        return _guarded(_direct(prepared, outputs, tensors), numbers, tensors)


def is_direct(device: Any) -> bool:
    """Whether addresses are all that a launch needs. CUDA also looks at alignment and streams."""
    return bool(device.type == "cpu")


def _guarded(launch: Launch, numbers: Any, tensors: Any) -> Launch:
    # One native call compares the type, dtype, device, shape and strides of every tensor.
    alike = torch._C._dynamo.guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    # Equality alone takes -0.0 for 0.0.
    text = repr(numbers) if any(type(each) is float for each in numbers) else None

    def guarded(given_numbers: Any, given: Any) -> Any:
        same = given_numbers == numbers if text is None else repr(given_numbers) == text
        return launch(given_numbers, given) if same and alike(*given) else None

    return guarded


def _direct(prepared: Any, outputs: Sequence[_Output], tensors: Any) -> Launch:
    launch_at, pack = prepared.program.launch_at, struct.Struct(f"{len(prepared.layouts)}Q").pack
    empty, address = torch._C._dynamo.guards._empty_strided_cpu, torch.Tensor.data_ptr
    vacant = sum(not each.numel() for each in tensors)
    layouts = [tuple(each) for each in outputs]
    # The bits that are 0 in the packed addresses when each is a multiple of its item size.
    low_bits = int.from_bytes(pack(*(each.dtype.itemsize - 1 for each in prepared.layouts)))

    def launch(numbers: Any, given: Any) -> list[Any] | None:
        addresses = [*map(address, given)]
        if addresses.count(0) > vacant:  # a storage has been freed, which the checks will refuse
            return None
        results = [empty(*each) for each in layouts]
        bases = pack(*addresses, *map(address, results))
        if int.from_bytes(bases) & low_bits:
            return None
        launch_at(bases)
        return results

    return launch
