"""The file in which a long run keeps its results: a line of JSON before and after each job."""

import collections
import json


class Journal:
    def __init__(self, path):
        self.path = path

    def append(self, job, **fields):
        with self.path.open("a") as file:
            # The first line break ends a line that a killed run left unfinished.
            file.write(f"\n{json.dumps({'job': str(job), **fields})}")

    def entries(self):
        found = []
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            try:
                found.append(json.loads(line))
            except json.JSONDecodeError:
                continue
        return found

    def results(self):
        """By the job's name."""
        return {entry["job"]: entry for entry in self.entries() if "cases" in entry}

    def unfinished(self):
        """The name of the last job, if it has no result."""
        return next((each["job"] for each in self.entries()[-1:] if "cases" not in each), None)

    def failures(self):
        return {name: each["failure"] for name, each in self.results().items() if each["failure"]}

    def summary(self):
        groups, traits = collections.defaultdict(list), collections.Counter()
        for name, result in self.results().items():
            kind, device, *_ = name.split("/")
            groups[f"{kind} on {device}"].append(result)
            traits.update(result["traits"])
        groups = {**dict(sorted(groups.items())), "all": list(self.results().values())}
        lines = [f"{'':20}{'cases':>9}{'plans':>9}{'failed':>8}{'seconds':>9}"]
        for label, results in groups.items():
            cases = sum(each["cases"] for each in results)
            plans = len({plan for each in results for plan in each["plans"]})
            failed = sum(bool(each["failure"]) for each in results)
            seconds = sum(each.get("seconds", 0) for each in results)
            lines.append(f"{label:20}{cases:9,}{plans:9,}{failed:8,}{seconds:9,.0f}")
        operators = [count for trait, count in traits.items() if trait.startswith("aclnn.")]
        if operators:
            lines.append(f"{len(operators)} operators, each in at least {min(operators):,} cases")
        lines += [
            f"{count:,} cases with {trait}"
            for trait, count in sorted(traits.items())
            if not trait.startswith("aclnn.")
        ]
        return "\n".join(lines)
