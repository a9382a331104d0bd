"""What every chip says of a model's recorded calls."""

from aclnn.platform.ascend.torch_npu import chip_for
from aclnn.pytorch.checker import chosen_profiles, routing
from aclnn.pytorch.checker.calls import Judgement
from aclnn.pytorch.checker.report import Report

_PROFILES = chosen_profiles("all")
_CHIPS = list(map(chip_for, _PROFILES))
_known = {}  # many models make the same calls


def report_of(recording):
    report = Report("", _PROFILES, True)
    for fused, calls in recording.get("calls", {}).items():
        chips = [chip for chip in _CHIPS if bool(chip.attention) is fused]
        for op, direction, call, source in calls:
            call = routing.ON_HOST if call == routing.ON_HOST else call  # it was pickled
            if (key := (fused, repr(call))) not in _known:
                _known[key] = [routing.judgements(chip, call) for chip in chips]
            for chip, found in zip(chips, _known[key]):
                for each in found:
                    report._add(chip.profile.name, op, direction, each, source, "", call)
    for each in recording.get("others", ()):
        judgement = Judgement(*(getattr(each, field) for field in Judgement._fields))
        for chip in _CHIPS:
            report._add(chip.profile.name, each.aten_op, each.direction, judgement, each.source, "")
    return report


def judged(recording):
    causes = [
        {
            "verdict": cause.verdict,
            "reason": cause.reason,
            "ops": sorted({each.aten_op for each in cause.findings}),
            "platforms": cause.platforms,
            "call": cause.example.call,
            "source": cause.example.source,
        }
        for cause in report_of(recording).causes
    ]
    kept = recording.keys() & {"status", "why", "dtype", "parts"}
    return {**{name: recording[name] for name in sorted(kept)}, "causes": causes}
