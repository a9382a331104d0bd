"""As `calls`, for the operators that take a packed weight, which they get."""

import aclnn
from aclnn.api.parameters import KINDS
from aclnn.selftest.table import TABLE
from tests.fuzz.calls import cases_of

ROWS = [
    row
    for name, row in TABLE.items()
    if any(KINDS[kind].packed for kind in aclnn.operators[name]._kinds.values())
]


def cases(job):
    return cases_of(ROWS[job.number % len(ROWS)], job, packs=True)
