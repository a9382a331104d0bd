"""The state of the one simulation in a process: its chip, its settings, and each thread's judge."""

from __future__ import annotations

import functools
import threading

from attrs import evolve

from aclnn.errors import AclnnError, Status
from aclnn.platform.ascend.torch_npu import Chip, chip_for, chip_names
from aclnn.platform.profile import Profile
from aclnn.platform.selection import resolve_platform
from aclnn.pytorch.checker.calls import NO_SOURCE, SOURCE_CODE, Judgement
from aclnn.pytorch.checker.judging import Judge
from aclnn.pytorch.checker.placement import is_host_scalar
from aclnn.pytorch.checker.sources import Sources
from aclnn.pytorch.npu.reports import LiveReport

# The operators under each of `torch.npu.matmul.allow_hf32` and `torch.npu.conv.allow_hf32`.
HF32_FAMILIES = {
    "matmul": ("matmul", "addmm", "batch_matmul", "baddbmm"),
    "conv": ("convolution", "convolution_backward", "conv_depthwise2d"),
}
# Each `cube_math_type` that torch_npu passes without HF32, and the one that it passes with it.
_WITH_HF32 = {0: 3, 2: 1}
_WITHOUT_HF32 = {allowed: plain for plain, allowed in _WITH_HF32.items()}
_JIT_BY_DEFAULT = ("ascend910", "ascend310p")
_JIT_IS_ON = Judgement(
    "doubtful",
    None,
    "torch_npu's JIT is on, so it runs older graph operators. Their rules are not recorded, and "
    "this report gives those of the ACLNN operators",
    "Call `torch.npu.set_compile_mode(jit_compile=False)` before the first op.",
    SOURCE_CODE,
)


class Simulation:
    def __init__(self, profile: Profile, requested: str) -> None:
        self.profile = profile
        self.requested = requested
        self.report = LiveReport(profile, requested)
        self.jit: bool | None = None  # None is the chip's default
        self.allows_hf32: dict[str, bool] = {}  # only what the program has set
        self._threads = threading.local()
        self._said: set[tuple[str, str]] = set()

    def ambient(self) -> Profile:
        """The profile of `use_platform` or `ACLNN_PLATFORM` if that is a chip, else the given."""
        profile = resolve_platform()
        return profile if profile.family in chip_names() else self.profile

    def chip(self) -> Chip:
        return _chip(self.ambient(), tuple(self.allows_hf32.items()))

    def judge(self) -> Judge:
        """This thread's, set to the present chip. Autograd numbers its nodes in each thread."""
        chip = self.chip()
        judge: Judge | None = getattr(self._threads, "judge", None)
        if judge is None:
            judge = Judge([], self.report, Sources(), is_host_scalar, raises=True)
            self._threads.judge = judge
        if chip not in judge.chips:
            self.report.include(chip.profile)
            judge.chips = [chip]
        return judge

    def jit_is_on(self) -> bool:
        return self.ambient().family in _JIT_BY_DEFAULT if self.jit is None else self.jit

    def before_launch(self, judge: Judge) -> None:
        if self.jit_is_on() and self.is_first(judge, "jit"):
            judge.record(judge.chips[0], "(torch_npu's JIT)", [_JIT_IS_ON])

    def is_first(self, judge: Judge, event: str) -> bool:
        """Whether this kind of event has yet to happen on the judge's chip."""
        key = judge.chips[0].profile.name, event
        is_new = key not in self._said
        self._said.add(key)
        return is_new


@functools.lru_cache(64)
def _chip(profile: Profile, allows_hf32: tuple[tuple[str, bool], ...]) -> Chip:
    """The flags change the profile itself, so that verdicts and numbers follow them alike."""
    changed = {}
    for family, allowed in allows_hf32:
        for name in HF32_FAMILIES[family]:
            mode = profile.rule(name, "cube_default")
            mode = (_WITH_HF32 if allowed else _WITHOUT_HF32).get(mode, mode)
            changed[name] = {**profile.operators[name], "cube_default": mode}
    operators = {**profile.operators, **changed}
    return chip_for(evolve(profile, operators=operators) if changed else profile)


_running: list[Simulation] = []


def start(profile: Profile, requested: str) -> Simulation:
    _running.append(Simulation(profile, requested))
    return current()


def running() -> Simulation | None:
    return _running[0] if _running else None


def current() -> Simulation:
    return _running[0]


def not_simulated(name: str, what: str = "", fix: str = "") -> AclnnError:
    """The error for what the chip may do and this device cannot. Catching it does not hide it."""
    judge = current().judge()
    reason = f"{what or name} is not simulated"
    fix = fix or "Run this part on the chip, or write it with other ops."
    judge.record(judge.chips[0], name, [Judgement("unknown", None, reason, fix, NO_SOURCE)])
    error = AclnnError(Status.RUNTIME_ERROR, f"{reason}. {fix}")
    error.locate(name, judge.chips[0].profile.name)
    return error
