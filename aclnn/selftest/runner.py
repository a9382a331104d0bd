"""Running one case through both phases, and checking all that it touched."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import field, frozen

import aclnn
from aclnn.dtypes import FLOAT64, UINT8, DType
from aclnn.errors import AclnnError, Status
from aclnn.platform.selection import resolve_platform
from aclnn.runtime.plan import Plan
from aclnn.selftest.cases import Case, expected_outputs
from aclnn.selftest.comparison import Verdict, bits, compare, poison, unit_roundoff
from aclnn.selftest.memory import LAYOUTS, Guarded, Placement
from aclnn.selftest.rows import Array, dtype_of, leaves


class Outcome(enum.StrEnum):
    OK = "ok"
    FAILED = "failed"
    NOT_SUPPORTED = "not supported"


@frozen
class Result:
    """`nmse` and `threshold` are those of the output that came nearest to its threshold."""

    case: Case
    fuse: bool
    outcome: Outcome
    detail: str = ""
    nmse: float = 0.0
    threshold: float = 0.0

    @property
    def margin(self) -> float:
        return _margin(self.nmse, self.threshold)


def _margin(nmse: float, threshold: float) -> float:
    return nmse / threshold if threshold else nmse


@frozen
class Trial:
    """A case's tensors on a device. The mappings are keyed by the names that messages use."""

    case: Case
    device: str
    inputs: dict[str, Guarded] = field(factory=dict)
    outputs: dict[str, Guarded] = field(factory=dict)
    references: dict[str, Array] = field(factory=dict)
    arguments: dict[str, Any] = field(factory=dict)

    def __attrs_post_init__(self) -> None:
        row, values = self.case.row, self.case.arguments()
        for name, value in values.items():
            self.arguments[name] = value
            arrays = [each for each in leaves(value) if isinstance(each, np.ndarray)]
            if name in row.outputs or not arrays:
                continue
            if isinstance(value, list):
                # A list of indices may hold None.
                placed = iter(self._place(name, arrays, self.inputs, self.case.layout))
                entries = [None if each is None else next(placed) for each in value]
                self.arguments[name] = [each and each.tensor for each in entries]
                values[name] = [each and each.initial for each in entries]
            else:
                values[name] = self._place(name, value, self.inputs, self.case.layout)[0].initial
        # An output may not overlap itself.
        layout = "dense" if self.case.layout == "expanded" else self.case.layout
        for name, reference in expected_outputs(row, values).items():
            poisoned = [poison(each, row.outputs[name](values)) for each in leaves(reference)]
            contents = poisoned if isinstance(reference, list) else poisoned[0]
            self._place(name, values[name] if row.updates else contents, self.outputs, layout)
            self.references.update(_labelled(name, reference))

    def _place(self, name: str, value: Any, into: dict[str, Guarded], layout: str) -> list[Guarded]:
        placed = []
        for label, array in _labelled(name, value).items():
            placement = LAYOUTS[layout](array.shape, len(self.inputs) + len(self.outputs))
            into[label] = Guarded(array, dtype_of(array), placement, self.device)
            placed.append(into[label])
        tensors = [each.tensor for each in placed]
        self.arguments[name] = tensors if isinstance(value, list) else tensors[0]
        return placed

    def run(self, platform: str | None, fuse: bool) -> Result:
        """Once only, as it uses up the poison."""
        profile = resolve_platform(platform)
        operator = aclnn.operators[self.case.row.name]
        planned = False
        try:
            size, executor = operator.get_workspace_size(
                **self.arguments, platform=platform, fuse=fuse
            )
            planned = True
            if profile.primitives and self.case.sample.name in self.case.row.beyond_tosa:
                detail = "TOSA's chain gives NaN at -inf, and cancels in GELU's lower tail"
                return Result(self.case, fuse, Outcome.NOT_SUPPORTED, detail)
            option = self.case.row.needs.get(self.case.sample.name)
            if option and not profile.rule(operator.name, option):
                detail = f"this profile computes something else, as `{option}` is false"
                return Result(self.case, fuse, Outcome.NOT_SUPPORTED, detail)
            # All ones is NaN in every float type. The odd address uses up the slack in `size`.
            stale = np.full(size, 0xFF, np.uint8)
            workspace = Guarded(stale, UINT8, Placement((1,), 1), self.device)
            operator.run(workspace.tensor if size else None, executor)
            return self._judge(workspace, executor.plan, profile.rounds_once)
        except AclnnError as error:
            refused = not planned and error.status is Status.PARAM_INVALID
            narrowed = refused and profile is not resolve_platform("native")
            outcome = Outcome.NOT_SUPPORTED if narrowed else Outcome.FAILED
            return Result(self.case, fuse, outcome, str(error))
        except Exception as error:  # a bug in one case must not hide the verdicts of the rest
            return Result(self.case, fuse, Outcome.FAILED, f"{type(error).__name__}: {error}")

    def _judge(self, workspace: Guarded, plan: Plan, rounds_once: bool) -> Result:
        problems, verdicts = [], [Verdict()]
        tensors = itertools.chain(self.inputs.items(), self.outputs.items())
        for label, guarded in [*tensors, ("workspace", workspace)]:
            values, intact = guarded.read()
            if not intact:
                problems.append(f"`{label}`: a sentinel was overwritten")
            if label in self.inputs and not np.array_equal(bits(values), bits(guarded.initial)):
                problems.append(f"`{label}`: an input was changed")
            if label in self.outputs:
                roundoff = unit_roundoff(self._working_dtype(dtype_of(values), plan, rounds_once))
                verdict = compare(
                    values, self.references[label], self.case.row.tolerance * roundoff
                )
                verdicts.append(verdict)
                if verdict.problem:
                    problems.append(f"`{label}`: {verdict.problem}")
        _, nmse, threshold = max(verdicts, key=lambda each: _margin(each.nmse, each.threshold))
        outcome = Outcome.FAILED if problems else Outcome.OK
        return Result(self.case, plan.fuse, outcome, "; ".join(problems), nmse, threshold)

    def _working_dtype(self, output: DType, plan: Plan, rounds_once: bool) -> DType:
        """The coarsest float type that the profile may compute in, or narrows an operand to."""
        casts = [step.outputs[0].dtype for step in plan.steps if step.op == "Cast"]
        floats = [FLOAT64, *(each for each in (self.case.dtype, output, *casts) if each.is_float)]
        return max((each.compute if rounds_once else each for each in floats), key=unit_roundoff)


def _labelled(name: str, value: Any) -> Mapping[str, Array]:
    if isinstance(value, list):
        return {f"{name}[{index}]": each for index, each in enumerate(value)}
    return {name: value}


def run_case(case: Case, device: str, platform: str | None, fuse: bool) -> Result:
    try:
        trial = Trial(case, device)
    except AclnnError as error:  # a kernel that faults leaves a GPU unable to allocate
        return Result(case, fuse, Outcome.FAILED, str(error))
    return trial.run(platform, fuse)
