"""`make bench`: runs suites, each in a process of its own, and prints their tables in Markdown."""

import argparse
import subprocess
import sys

from benchmarks import results, suite


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", choices=results.SUITES, action="append", help="all by default")
    suite.add_options(parser)
    options = parser.parse_args()
    passed = ["--store"] if options.store else [f"--only={options.only.pattern}"]
    # A suite that fails must not cost the hour that the others take.
    failed = [
        name
        for name in options.suite or results.SUITES
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *passed]).returncode
    ]
    if failed:
        raise SystemExit(f"These suites failed: {', '.join(failed)}")


main()
