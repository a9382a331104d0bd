"""Prints registers, occupancy and instructions a byte, and fails if a target is missed.

docs/cuda-kernels.md gives the method.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NamedTuple

from aclnn.kernels.cuda.target import CudaKernel

from .cases import Case, cases
from .disassembly import WARP, compiled, disassembled, parsed
from .tracing import issued

MAX_INSTRUCTIONS_A_BYTE = 6.0
MIN_OCCUPANCY = 0.5
TRACED_WARPS = 8
WIDTHS = 1024, 4096, 8192


class Cost(NamedTuple):
    """Of all of a plan's launches: the worst of them, or their sum."""

    registers: int
    occupancy: float
    instructions_a_byte: float
    spills: bool

    @property
    def meets_targets(self) -> bool:
        is_lean = self.instructions_a_byte <= MAX_INSTRUCTIONS_A_BYTE
        return is_lean and self.occupancy >= MIN_OCCUPANCY and not self.spills

    def __str__(self) -> str:
        text = f"{self.registers}, {self.occupancy:.0%}, {self.instructions_a_byte:.1f}"
        return text + ", spills" * self.spills + " MISSED" * (not self.meets_targets)


def instructions_of(kernel: CudaKernel) -> int:
    """From the first threads of evenly spaced warps of the first block, which is never short."""
    listing = parsed(disassembled(compiled(kernel.source).cubin))
    threads = range(0, kernel.threads, max(WARP, kernel.threads // TRACED_WARPS))
    total = sum(issued(listing, kernel.arguments.data, thread=each).total() for each in threads)
    return total * kernel.threads * kernel.blocks // len(threads)


def cost_of(case: Case) -> Cost:
    kernels = [launch.kernel for launch in case.plan.launches]
    codes = [compiled(each.source) for each in kernels]
    return Cost(
        max(each.registers for each in codes),
        min(code.occupancy(kernel.threads) for code, kernel in zip(codes, kernels)),
        sum(map(instructions_of, kernels)) / case.least_bytes,
        any(each.stack_bytes for each in codes),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tools.machine_code", description=__doc__)
    parser.add_argument("names", nargs="*", help="only operators whose names contain one of these")
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS, metavar="COLUMNS")
    options = parser.parse_args(arguments)
    if min(options.widths) < 2 or any(width % 2 for width in options.widths):
        parser.error("a width must be even and positive")
    rows = [
        row
        for row in zip(*map(cases, options.widths))
        if any(name in row[0].name for name in options.names or [""])
    ]
    if not rows:
        parser.error("no operator has such a name")
    print("Each cell has registers, occupancy, and instructions a byte.\n")
    print("| bfloat16 |", " | ".join(f"{width:,} columns" for width in options.widths), "|")
    print("|---" * (1 + len(options.widths)) + "|")
    missed = 0
    for row in rows:
        costs = list(map(cost_of, row))
        missed += sum(not each.meets_targets for each in costs)
        print(f"| `{row[0].name}` |", " | ".join(map(str, costs)), "|", flush=True)
    targets = (
        f"at most {MAX_INSTRUCTIONS_A_BYTE:g} instructions a byte, {MIN_OCCUPANCY:.0%} occupancy"
    )
    print(f"\nTargets ({targets}): {missed} missed.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
