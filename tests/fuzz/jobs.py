"""A job is one random plan, run on several draws of its data. Its name alone decides all of it."""

import hashlib
import importlib
import traceback
from typing import NamedTuple

# Each is a module here, whose `cases(job)` yields a `Checked` for each draw, or raises.
KINDS = ("calls", "weights", "graphs", "writes", "decoders")


class Checked(NamedTuple):
    """A case that passed."""

    plan: str  # equal for the cases that share a plan
    traits: frozenset[str]  # what the summary counts


class Job(NamedTuple):
    kind: str
    device: str
    seed: int
    number: int
    draws: int

    def __str__(self):
        return "/".join(map(str, self))

    @classmethod
    def named(cls, name):
        kind, device, *numbers = name.split("/")
        if kind not in KINDS or len(numbers) != 3:
            raise ValueError(name)
        return cls(kind, device, *map(int, numbers))

    @property
    def key(self):
        """What seeds it. More draws only add cases."""
        return f"{self.kind} {self.device} {self.seed} {self.number}"

    def cases(self):
        return importlib.import_module(f"{__package__}.{self.kind}").cases(self)

    def record(self):
        """Runs it. A failure ends the job, and counts as one case."""
        plans, traits, cases, failure = set(), {}, 0, None
        try:
            for each in self.cases():
                cases += 1
                plans.add(hashlib.sha1(each.plan.encode()).hexdigest()[:12])
                traits |= {trait: traits.get(trait, 0) + 1 for trait in each.traits}
        except Exception:
            cases, failure = cases + 1, traceback.format_exc(limit=-3)
        return {"cases": cases, "plans": sorted(plans), "traits": traits, "failure": failure}
