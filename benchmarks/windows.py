"""Pools, im2col and depthwise convolutions, channels first and channels last."""

from collections.abc import Iterator

from benchmarks import contestants, suite, window_jobs
from benchmarks.results import Row


def rows(wanted: suite.Wanted) -> Iterator[Row]:
    return contestants.rows("windows", window_jobs.window_jobs, window_jobs.MAPS, wanted)


if __name__ == "__main__":
    suite.main("windows", rows, __doc__)
