"""A kernel's sm_90 instructions, and the resources that decide its occupancy."""

import functools
import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from aclnn.runtime.cuda import nvrtc

ARCHITECTURE = 90
# One multiprocessor. Each quarter of it has its own registers, which warps take 256 at a time.
WARP, MAX_WARPS, MAX_BLOCKS, QUARTER_REGISTERS, REGISTER_GRAIN = 32, 64, 32, 16384, 256
SHARED_BYTES = 228 << 10
_LINE = re.compile(r"^(\S+):$|^\s+/\*\w+\*/\s+(?:@(\S+)\s+)?([\w.]+)\s*(.*?)\s*;", re.MULTILINE)


class Instruction(NamedTuple):
    guard: str
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]


class Listing(NamedTuple):
    instructions: list[Instruction]
    labels: dict[str, int]


class Compiled(NamedTuple):
    cubin: bytes
    registers: int
    shared_bytes: int  # with the kilobyte that the driver reserves for each block
    stack_bytes: int

    def occupancy(self, threads: int) -> float:
        """The share of a multiprocessor's warps that can be resident."""
        warps = -(-threads // WARP)
        per_warp = -(-self.registers * WARP // REGISTER_GRAIN) * REGISTER_GRAIN
        most = min(MAX_WARPS, 4 * (QUARTER_REGISTERS // per_warp))
        return min(most // warps, MAX_BLOCKS, SHARED_BYTES // self.shared_bytes) * warps / MAX_WARPS


@functools.cache
def compiled(source: str) -> Compiled:
    cubin, log = nvrtc.compile_verbosely(source, ARCHITECTURE)

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)), default=0)

    shared, stack = most(r"(\d+) bytes smem") + 1024, most(r"(\d+) bytes (?:stack frame|spill)")
    return Compiled(cubin, most(r"Used (\d+) registers"), shared, stack)


def disassembler() -> Path:
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm") or ()
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit("nvdisasm is missing: pip install --group machine-code") from None
    return next(Path(each.locate()) for each in files if each.stem == "nvdisasm")


def disassembled(cubin: bytes) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        return subprocess.check_output([disassembler(), "--print-code", path], text=True)


def parsed(text: str) -> Listing:
    listing = Listing([], {})
    for label, guard, mnemonic, operands in _LINE.findall(text):
        if label:
            listing.labels[label] = len(listing.instructions)
        else:
            name, *modifiers = mnemonic.split(".")
            each = tuple(map(str.strip, operands.replace(".reuse", "").split(",")))
            listing.instructions.append(Instruction(guard or "PT", name, tuple(modifiers), each))
    return listing
