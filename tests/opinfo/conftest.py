"""Each test's tally, and their sum at the end of the run."""

from collections import Counter

import pytest

from tests.opinfo.trials import Tally


@pytest.fixture
def tally(record_property):
    counts = Tally()
    yield counts
    record_property("opinfo", dict(counts))


def pytest_terminal_summary(terminalreporter):
    total = Counter()
    for report in terminalreporter.getreports(""):
        if report.when == "teardown":
            total.update(dict(report.user_properties).get("opinfo", {}))
    if total:
        ops = [name for name in total if name.startswith("aten.")]
        counts = ", ".join(f"{total[name]} {name}" for name in sorted(total.keys() - ops))
        terminalreporter.write_line(f"OpInfo: {counts}; aclnn ran {len(ops)} kinds of aten op")
