"""What phase 1 caches: a plan, its program, and where each argument's tensors are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aclnn.dtypes import Number
from aclnn.errors import invalid
from aclnn.l0ops.variables import Uses, changed_scalars
from aclnn.layout import Layout
from aclnn.lru import cached_attribute
from aclnn.planner.plan import Outline
from aclnn.runtime.backend import Program
from aclnn.runtime.devices import backend_for
from aclnn.runtime.intake import torch_tensors
from aclnn.runtime.intake.arrays import address_of, array_maker
from aclnn.runtime.plan import Plan
from aclnn.runtime.tensor import Origin, Tensor
from aclnn.trees import items_of, like

# Where a parameter's tensors are among all of a call's: a slot, or a nest of slots and others.
Slots = Any


class Slot(int):
    """Tells a slot from an ordinary integer in a composed function's arguments."""


class WrappedSlot(NamedTuple):
    """A slot whose tensor the user passes and gets inside another object, such as a `Quantized`."""

    slot: Slot
    wrap: Callable[[Any], Any]
    unwrap: Callable[[Any, str], Any]  # refuses, by name, an object unlike the planned one


class Wrapped(Tensor):
    """A tensor that came inside `wrapper`."""

    __slots__ = ("wrapper",)

    def __init__(self, inner: Tensor, wrapper: object) -> None:
        super().__init__(
            inner.layout, inner.address, inner.origin, inner.owner, inner.state, inner.writable
        )
        self.wrapper = wrapper


class Prepared:
    """For one set of layouts and scalars. It holds no tensor."""

    def __init__(
        self,
        outline: Outline,
        describe: Callable[[], Plan],
        names: Sequence[str],
        layouts: Sequence[Layout],
        input_count: int,
        slots: Mapping[str, Slots],
        results: Slots,
        updated: Sequence[int],
    ) -> None:
        # Of this plan, or of one that differs from it only in run-time numbers.
        self.outline = outline
        self._describe = describe
        self.device = outline.device
        self.names = names
        self.layouts = layouts
        self.input_count = input_count
        self.updated = updated  # the inputs that are written in place
        self._slots = slots
        self.results = results  # what the one-call form returns
        self.called = False  # by the one-call form
        self._allocators: dict[bool, list[Callable[[], Tensor]]] = {}

    @property
    def plan(self) -> Plan:
        return self._plan

    @cached_attribute
    def _plan(self) -> Plan:
        return self._describe()

    @property
    def slots(self) -> Mapping[str, Slots]:
        return self._slots

    def written(self, given: int) -> list[int]:
        """The slots that a run writes, among the first so many."""
        return [*self.updated, *range(self.input_count, given)]

    @cached_attribute
    def program(self) -> Program:
        """Compiled on first use, which a plan without memory never makes."""
        return backend_for(self.device).load(self.outline)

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
        if as_torch and (given > self.input_count or self.updated):
            outputs = [tensors[slot] for slot in self.written(given)]
            written = [each.owner for each in outputs if each.origin is Origin.TORCH]
            torch_tensors.versioned(written, program.call, tensors, stream)
        else:
            program.call(tensors, stream)
        self.called = True

    def returned(self, tensors: Sequence[Tensor]) -> Any:
        """What the one-call form gives back after `call`."""
        objects = [each.wrapper if type(each) is Wrapped else each.owner for each in tensors]
        return gather(self.results, objects)


class Template(NamedTuple):
    """A plan, and what it made of each of its call's numbers."""

    prepared: Prepared
    uses: Sequence[Uses]

    def scalars(self, numbers: Sequence[Number]) -> dict[int, int] | None:
        return changed_scalars(self.uses, numbers)


class Renumbered(Prepared):
    """Another call's kernels with this call's numbers. It plans only if someone reads its plan."""

    def __init__(
        self, template: Template, scalars: Mapping[int, int], in_full: Callable[[], Prepared]
    ) -> None:
        vars(self).update(vars(template.prepared), called=False)
        vars(self).pop("program", None)
        self.template = template
        self._scalars = scalars
        self._prepare = in_full

    @cached_attribute
    def _in_full(self) -> Prepared:
        return self._prepare()

    @property
    def plan(self) -> Plan:
        return self._in_full.plan

    @property
    def slots(self) -> Mapping[str, Slots]:
        return self._in_full.slots

    @cached_attribute
    def program(self) -> Program:
        return self.template.prepared.program.with_scalars(self._scalars)


def _array_allocator(layout: Layout) -> Callable[[], Tensor]:
    make = array_maker(layout)

    def allocate() -> Tensor:
        array = make()
        return Tensor(layout, address_of(array), Origin.NUMPY, array, None, True)

    return allocate


def gather(slots: Slots, tensors: Sequence[Any]) -> Any:
    """A nest of slots with the tensors in their place."""
    if isinstance(slots, Slot):
        return tensors[slots]
    if isinstance(slots, WrappedSlot):
        return slots.wrap(tensors[slots.slot])
    if slots is None:
        return None
    return like(slots, [gather(each, tensors) for each in items_of(slots)])
