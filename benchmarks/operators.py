"""A transformer's activations, arithmetic, reductions, norms and copies, at three sizes."""

from collections.abc import Iterator

from benchmarks import contestants, jobs, suite
from benchmarks.results import Row

SIZES = {"512x1024": (512, 1024), "509x1021": (509, 1021), "4096x4096": (4096, 4096)}


def rows(wanted: suite.Wanted) -> Iterator[Row]:
    return contestants.rows("operators", jobs.transformer_jobs, SIZES, wanted)


if __name__ == "__main__":
    suite.main("operators", rows, __doc__)
