"""A plan bound to tensors, and the checks that guard each run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aclnn.dtypes import UINT8
from aclnn.errors import AclnnError, brief, invalid, missing
from aclnn.layout import Layout, checked_layout
from aclnn.planner.plan import Plan
from aclnn.runtime.backend import Launcher, Program, backend_for
from aclnn.runtime.intake import read_buffer, read_tensor, torch_tensors
from aclnn.runtime.intake.arrays import address_of
from aclnn.runtime.overlap import may_overlap
from aclnn.runtime.tensor import Origin, Tensor

# Where a parameter's tensors are among all of a call's: a slot, or a nest of slots and others.
Slots = Any


class Slot(int):
    """Tells a slot from an ordinary integer in a composed function's arguments."""


class Prepared:
    """What phase 1 caches for one set of layouts and scalars. It holds no tensor."""

    def __init__(
        self,
        plan: Plan,
        names: Sequence[str],
        layouts: Sequence[Layout],
        input_count: int,
        slots: Mapping[str, Slots],
        results: Slots,
    ) -> None:
        self.plan = plan
        self.device = plan.device
        self.names = names
        self.layouts = layouts
        self.input_count = input_count
        self.slots = slots
        self.results = results  # what the one-call form returns
        self._allocators: dict[bool, list[Callable[[], Tensor]]] = {}

    @functools.cached_property
    def program(self) -> Program:
        """Compiled on first use, which a plan without memory never makes."""
        return backend_for(self.plan.device).load(self.plan)

    def call(self, tensors: list[Tensor], as_torch: bool, stream: object) -> None:
        """Append the outputs that the caller did not give, and launch."""
        program, given = self.program, len(tensors)
        allocators = self._allocators.get(as_torch)
        if allocators is None:
            if not as_torch and self.device != "cpu" and given < len(self.layouts):
                rule = "must be given for CUDA tensors that are not torch's"
                raise invalid("out", rule, f"nothing for `{self.names[given]}`")
            make = torch_tensors.allocator if as_torch else _array_allocator
            allocators = self._allocators[as_torch] = list(map(make, self.layouts[given:]))
        for allocate in allocators:
            tensors.append(allocate())
        program.call(tensors, stream)
        if as_torch and given > self.input_count:
            outputs = tensors[self.input_count : given]
            written = [each.owner for each in outputs if each.origin is Origin.TORCH]
            sys.modules["torch._C"]._increment_version(written)


def _array_allocator(layout: Layout) -> Callable[[], Tensor]:
    def allocate() -> Tensor:
        array = np.empty(layout.shape, layout.dtype.numpy)
        return Tensor(layout, address_of(array), Origin.NUMPY, array, None, True)

    return allocate


class Executor:
    """A plan bound to tensors. Its bindings never change, and it runs any number of times."""

    __slots__ = (
        "__weakref__",
        "_launch",
        "_operator",
        "_prepare",
        "_prepared",
        "_tensors",
        "_torch_outputs",
        "_watched",
    )

    def __init__(
        self,
        operator: object,
        prepare: Callable[[Sequence[Tensor]], Prepared],
        tensors: Sequence[Tensor],
    ) -> None:
        self._operator = operator
        self._prepare = prepare
        self._prepared = prepared = prepare(tensors)
        self._tensors = tensors
        self._launch: Launcher | None = None
        if all(tensor.origin is not Origin.SPEC for tensor in tensors):
            self._launch = prepared.program.bind(tensors)
        self._watched = [
            (tensor.owner, tensor.address, *tensor.state[:3], tensor.state[-1], slot)
            for slot, tensor in enumerate(tensors)
            if tensor.origin is Origin.TORCH
        ]
        outputs = tensors[prepared.input_count :]
        self._torch_outputs = tuple(each.owner for each in outputs if each.origin is Origin.TORCH)

    @property
    def plan(self) -> Plan:
        return self._prepared.plan

    @property
    def workspace_size(self) -> int:
        """In bytes, including the slack to align inside the workspace."""
        return self._prepared.plan.workspace_size

    def __repr__(self) -> str:
        return f"<Executor of {self.plan!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("an executor holds addresses of this process, so it cannot be copied")

    def rebind(self, /, **tensors: Any) -> Executor:
        """An executor for other tensors of the same shape, strides, dtype and device."""
        try:
            bound = list(self._tensors)
            for name, value in tensors.items():
                if not _holds_a_slot(self._prepared.slots.get(name)):
                    known = [
                        key for key, slots in self._prepared.slots.items() if _holds_a_slot(slots)
                    ]
                    raise invalid("rebind", f"takes the tensors {', '.join(known)}", brief(name))
                self._replace(bound, self._prepared.slots[name], value, name)
            return Executor(self._operator, self._prepare, bound)
        except AclnnError as error:
            error.locate(self.plan.operator, self.plan.platform)
            raise

    def _replace(self, bound: list[Tensor], slots: Slots, value: Any, name: str) -> None:
        if isinstance(slots, Slot):
            old, new = bound[slots].layout, read_tensor(value, name)
            if new.layout[:3] != old[:3] or (
                new.layout.device != old.device and "meta" not in (old.device, new.layout.device)
            ):
                raise invalid(name, f"must be like the tensor that it replaces, {old}", new.layout)
            bound[slots] = new
        elif _holds_a_slot(slots):
            if not isinstance(value, list | tuple) or len(value) != len(slots):
                raise invalid(name, f"must be a sequence of {len(slots)}", brief(value))
            for index, (inner, item) in enumerate(zip(slots, value)):
                self._replace(bound, inner, item, f"{name}[{index}]")
        elif value is not slots and (
            value is None or slots is None or type(value) is not type(slots) or value != slots
        ):
            raise invalid(name, f"must stay {brief(slots)}, as it was planned", brief(value))

    def _run(self, workspace: Any, stream: object) -> None:
        """Phase 2. Every line before the launch is on the path that tiny tensors pay for."""
        if self._launch is None:
            raise self._unbound()
        for tensor, address, shape, strides, dtype, capacity, slot in self._watched:
            if (
                tensor.data_ptr() != address
                or tensor.shape != shape
                or tensor.stride() != strides
                or tensor.dtype is not dtype
                or tensor.untyped_storage().nbytes() != capacity
            ):
                raise torch_tensors.changed_since_bound(
                    self._prepared.names[slot], self._tensors[slot]
                )
        outputs = self._torch_outputs
        for output in outputs:
            if output.requires_grad and _torch().is_grad_enabled():
                name = next(
                    n
                    for n, t in zip(self._prepared.names[::-1], self._tensors[::-1])
                    if t.owner is output
                )
                rule = "must not require grad while grad mode is on, as run records nothing"
                raise invalid(name, rule, "a tensor that does")
        if workspace is None and not self._prepared.plan.workspace_size:
            self._launch(None, stream)
        else:
            self._launch(self._checked_workspace(workspace), stream)
        if outputs:
            sys.modules["torch._C"]._increment_version(outputs)

    def _unbound(self) -> AclnnError:
        pairs = zip(self._prepared.names, self._tensors)
        names = ", ".join(name for name, tensor in pairs if tensor.origin is Origin.SPEC)
        return invalid(
            "executor",
            "must be rebound to real tensors before it runs",
            f"one with no memory for {names}",
        )

    def _checked_workspace(self, workspace: Any) -> Tensor | None:
        plan = self._prepared.plan
        size = plan.workspace_size
        if not size and getattr(workspace, "shape", None) == (0,):
            return None
        if workspace is None:
            raise missing("workspace", f"must hold {size} bytes")
        buffer = read_buffer(workspace, "workspace")
        layout = buffer.layout
        if buffer.origin is Origin.SPEC or layout.device != plan.device:
            raise invalid("workspace", f"must be real memory on {plan.device}", layout)
        if not size:
            return None
        if not buffer.writable:
            raise invalid("workspace", "must be writable", "a read-only buffer")
        if not layout.is_dense:
            raise invalid("workspace", "must be contiguous", layout)
        if layout.high < size:
            raise invalid("workspace", f"must hold at least {size} bytes", f"{layout.high} bytes")
        for name, tensor in zip(self._prepared.names, self._tensors):
            if may_overlap(buffer, tensor):
                raise invalid(
                    "workspace", "must not overlap any tensor", f"one that overlaps `{name}`"
                )
        return buffer


def _torch() -> Any:
    return sys.modules["torch"]


def _holds_a_slot(slots: Slots) -> bool:
    return isinstance(slots, Slot) or (
        isinstance(slots, list | tuple) and any(map(_holds_a_slot, slots))
    )


def empty_workspace(executor: Executor) -> Any:
    """A workspace for `executor`: a torch tensor if it has any, else an array on its device."""
    if not isinstance(executor, Executor):
        raise invalid("executor", "must come from get_workspace_size", brief(executor))
    size, device = executor.workspace_size, executor.plan.device
    if executor._watched:
        layout = checked_layout("workspace", (size,), None, UINT8, device)
        return torch_tensors.allocator(layout)().owner
    return backend_for(device).empty_workspace(size, device)
