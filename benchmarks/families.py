"""The operators that the other suites leave out, by family, in float32."""

from collections.abc import Iterator

from benchmarks import contestants, elementwise_jobs, indexing_jobs, reduction_jobs, suite
from benchmarks.results import Row

# Each makes a family's jobs from a shape.
FAMILIES = {**elementwise_jobs.FAMILIES, **indexing_jobs.FAMILIES, **reduction_jobs.FAMILIES}
SIZES = {"512x1024": (512, 1024), "4096x2048": (4096, 2048)}


def rows(wanted: suite.Wanted) -> Iterator[Row]:
    for family, make_jobs in FAMILIES.items():
        for size, shape in SIZES.items():
            for job in make_jobs(shape):
                labels = {"family": family, "job": job.name, "dtype": "float32", "size": size}
                if wanted(*labels.values()):
                    yield {"table": "families", **labels, "seconds": contestants.race(job)}


if __name__ == "__main__":
    suite.main("families", rows, __doc__)
