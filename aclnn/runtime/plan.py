"""The plan that users get: the planner's record, with the forms that other packages give it."""

from __future__ import annotations

from typing import Any

from attrs import asdict, frozen

from aclnn.planner.plan import PlanRecord


@frozen(repr=False)
class Plan(PlanRecord):
    """What phase 1 decided."""

    # The viewer and the exporter are imported on first use, to keep `import aclnn` quick.

    def __str__(self) -> str:
        return self.to_text()

    def to_text(self, *, full: bool = False) -> str:
        """Unless `full`, repeated layers fold into one, and steps without work are left out."""
        from aclnn.viewer.text import plan_text

        return plan_text(self, full)

    def to_html(self, beside: Plan | None = None, *, full: bool = False) -> str:
        """One page that needs no network. Another plan may stand `beside` this one."""
        from aclnn.viewer.plans import plan_page

        return plan_page(self, beside, full)

    def _repr_html_(self) -> str:
        from aclnn.viewer.plans import for_notebook

        return for_notebook(self)

    def to_tosa(self) -> bytes:
        """A TOSA 1.0 flatbuffer, for a plan on an Arm profile. It needs the `tosa` extra."""
        from aclnn.tosa.flatbuffer import serialized

        return serialized(self)


def public_plan(record: PlanRecord, **changes: Any) -> Plan:
    return Plan(**asdict(record, recurse=False) | changes)
