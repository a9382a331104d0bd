"""An operator's plan cache. A call that differs only in run-time numbers borrows another's plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from aclnn.api.call_tensors import Invocation
from aclnn.api.parameters import blanked
from aclnn.dtypes import Number
from aclnn.l0ops.variables import Uses
from aclnn.layout import DEVICE_ALIGNMENT
from aclnn.lru import LruCache
from aclnn.planner.request import Overlap
from aclnn.runtime.devices import backend_for
from aclnn.runtime.overlap import find_overlaps
from aclnn.runtime.prepared import Prepared, Renumbered, Template
from aclnn.runtime.tensor import Tensor

# For one call with any numbers: one for each answer to questions such as `alpha == 1`.
_MAX_TEMPLATES = 8
# Where tensors lie, as far as a plan must know: the overlaps, and the slots that are misaligned.
Placement = tuple[tuple[Overlap, ...], tuple[int, ...]]
_APART: Placement = (), ()


def _has_found_a_card(prepared: Prepared, tensors: Sequence[Tensor]) -> bool:
    """A key names its device, and so its card, unless the driver had failed to load."""
    card, device = prepared.outline.card, prepared.device
    if not (card and card.is_assumed and any(each.address for each in tensors)):
        return False
    return backend_for(device).target(device).card != card


class PlanCache:
    def __init__(self, capacity: int) -> None:
        self._exact: LruCache[Prepared] = LruCache(capacity)
        self._templates: LruCache[tuple[Template, ...]] = LruCache(capacity)

    def clear(self) -> None:
        self._exact.clear()
        self._templates.clear()

    def has(self, invocation: Invocation) -> bool:
        return self._exact.get(invocation) is not None

    def find(self, invocation: Invocation, tensors: Sequence[Tensor]) -> Prepared:
        """The plan for these tensors: the usual one, unless overlap or alignment needs another."""
        exact = self._exact
        prepared = exact.get(invocation) or exact.put(invocation, self._make(invocation, _APART))
        if prepared.device != "cpu" and _has_found_a_card(prepared, tensors):
            self.clear()
            prepared = exact.put(invocation, self._make(invocation, _APART))
        inputs = prepared.input_count
        if len(tensors) == inputs and prepared.device == "cpu" and not prepared.updated:
            return prepared
        overlaps = find_overlaps(tensors, prepared.names, inputs, prepared.updated)
        misaligned: tuple[int, ...] = ()
        if prepared.device != "cpu":
            misaligned = tuple([n for n, x in enumerate(tensors) if x.address % DEVICE_ALIGNMENT])
        if not (overlaps or misaligned):
            return prepared
        key = invocation, (overlaps, misaligned)
        return exact.get(key) or exact.put(key, self._make(*key))

    def _make(self, invocation: Invocation, placement: Placement) -> Prepared:
        numbers: list[Number] = []
        prepare = invocation[0]._prepare
        key = blanked(invocation[3], numbers), *invocation[:3], *invocation[4:], placement
        if not numbers:
            return prepare(invocation, *placement)
        templates = self._templates.get(key) or ()
        for template in templates:
            if (bits := template.scalars(numbers)) is not None:
                if not bits and repr(numbers) == repr([each.number for each in template.uses]):
                    return template.prepared
                in_full = functools.partial(prepare, invocation, *placement)
                return Renumbered(template, bits, in_full)
        uses = list(map(Uses, numbers))
        prepared = prepare(invocation, *placement, uses)
        self._templates.put(key, (Template(prepared, uses), *templates)[:_MAX_TEMPLATES])
        return prepared
