"""Which of a row's cases a short run compiles.

Compiling kernels is nearly all that a row costs. Elementwise operators share every schedule, so a
few of them stand for the rest in layouts, tails and threads. What is the others' own is a formula,
which the interpreter checks on every sample and dtype, and a spelling, which a seeded few cases
check on each back end. The same goes for a row that `shares_schedules`, as a variance does with a
sum. `ACLNN_TEST_EFFORT=2` takes every case.
"""

import random

from tests.support.junk import EFFORT

IN_FULL = ("add", "lt", "exp", "neg", "bitwise_and")


def is_thinned(row):
    return (row.elementwise or row.shares_schedules) and EFFORT == 1 and row.name not in IN_FULL


def thinned(row, cases, count, key):
    """`count` of them, which differ with `key`. Special values come first, where there are any."""
    if not is_thinned(row):
        return cases
    filled = [each for each in cases if not each.sample.name.startswith(("empty", "long"))]
    random.Random(f"{row.name} {key}").shuffle(filled)
    special = [each for each in filled if "special" in each.sample.name][:1]
    return [*special, *(each for each in filled if each not in special)][:count]
