"""A call as planning sees it: its tokens, and its tensors by slot."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Protocol, TypeAlias

from aclnn.api.notes import Note
from aclnn.api.parameters import PackedLayout, QuantizedLayout, Reader, decode
from aclnn.errors import invalid
from aclnn.l0ops.variables import Uses
from aclnn.layout import Layout
from aclnn.lru import cached_attribute
from aclnn.planner.plan import Outline, PlanRecord
from aclnn.planner.request import Overlap
from aclnn.platform.profile import Profile
from aclnn.runtime.overlap import check_distinct_elements
from aclnn.runtime.plan import Plan, public_plan
from aclnn.runtime.prepared import Prepared, Slot, Slots, WrappedSlot
from aclnn.tosa.quantization import Quantization


class Plannable(Hashable, Protocol):
    """What planning asks of an operator. `BaseOperator` describes each member."""

    _inputs: tuple[tuple[str, Reader], ...]
    _outputs: tuple[tuple[str, Reader], ...]
    _writes: bool

    def _build(
        self, profile: Profile, arguments: dict[str, Any], notes: list[Note]
    ) -> Sequence[Any]: ...

    def _prepare(
        self,
        invocation: Invocation,
        overlaps: Collection[Overlap],
        misaligned: Collection[int],
        uses: Sequence[Uses] = (),
    ) -> Prepared: ...

    def _label(self, arguments: Sequence[Any]) -> str: ...

    def _quantized_slot(self, slot: Slot, quantization: Quantization) -> WrappedSlot: ...


# The operator, the profile, `fuse`, the tokens of the inputs and of the outputs, and how many
# tensors the inputs hold. A plain tuple, because every call builds one.
Invocation: TypeAlias = tuple[
    Plannable, Profile, bool, tuple[Hashable, ...], Sequence[Hashable], int
]


class CallTensors:
    """The inputs, then the outputs that were given, and then those that are added."""

    def __init__(self, invocation: Invocation) -> None:
        self._operator, self._profile, _, inputs, outputs, self.input_count = invocation
        parameters = [name for name, _ in (*self._operator._inputs, *self._operator._outputs)]
        self.tokens = dict(zip(parameters, (*inputs, *outputs)))
        self.names: list[str] = []
        self.layouts: list[Layout] = []
        self.quantizations: dict[int, Quantization] = {}
        self.packed: dict[int, PackedLayout] = {}
        self._slots = {name: decode(token, name, self.add) for name, token in self.tokens.items()}
        self._given = len(self.names)

    def add(self, name: str, token: Layout | QuantizedLayout | PackedLayout) -> Any:
        slot = Slot(len(self.names))
        self.names.append(name)
        if isinstance(token, Layout):
            self.layouts.append(token)
            return slot
        self.layouts.append(token.layout)
        if isinstance(token, PackedLayout):
            if slot >= self.input_count:
                raise invalid(name, "must not be packed, as a packed weight never changes", "one")
            self.packed[slot] = token
            return WrappedSlot(slot, _as_it_is, token.storage_of)
        if not self._profile.quantized:
            raise invalid(name, "must not be Quantized, as the profile has no such tensors", "one")
        self.quantizations[slot] = token.quantization
        return self._operator._quantized_slot(slot, token.quantization)

    def unpacked(self, slot: int) -> Layout:
        return self.packed[slot].as_weight if slot in self.packed else self.layouts[slot]

    @cached_attribute
    def device(self) -> str:
        pairs = zip(self.names, self.layouts)
        placed = [(name, each.device) for name, each in pairs if each.device != "meta"]
        for name, device in placed:
            if device != placed[0][1]:
                rule = f"must be on {placed[0][1]}, the device of `{placed[0][0]}`"
                raise invalid(name, rule, device)
        return placed[0][1] if placed else "cpu"

    def check_written(self, updated: Sequence[int]) -> None:
        for slot in (*updated, *range(self.input_count, self._given)):
            check_distinct_elements(self.names[slot], self.layouts[slot])

    def public(self, record: PlanRecord, updated: Sequence[int]) -> Plan:
        return public_plan(
            record,
            inputs=tuple(self.names[: self.input_count]),
            outputs=tuple(self.names[self.input_count :]),
            updated=tuple(self.names[slot] for slot in updated),
        )

    def prepared(
        self, outline: Outline, describe: Callable[[], Plan], results: Slots, updated: Sequence[int]
    ) -> Prepared:
        return Prepared(
            outline,
            describe,
            self.names,
            self.layouts,
            self.input_count,
            self._slots,
            results,
            updated,
        )


def _as_it_is(storage: Any) -> Any:
    return storage
