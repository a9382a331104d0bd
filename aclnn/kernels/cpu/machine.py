"""The processor that code is written for."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path

from attrs import frozen

# Assumed where the system does not say.
DEFAULT_CACHE_BYTES = 32 << 20
# Of a last level that many cores share.
MAX_CACHE_SHARE = 32 << 20


@frozen(cache_hash=True)
class Machine:
    triple: str
    cpu: str
    features: frozenset[str]
    absent_features: frozenset[str] = frozenset()
    cache_bytes: int = DEFAULT_CACHE_BYTES  # of the last level

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple

    @property
    def has_avx512(self) -> bool:
        return self.features >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

    @property
    def is_zen(self) -> bool:
        return self.cpu.startswith("znver")

    @property
    def usable_cache_bytes(self) -> int:
        """How much of the last level a kernel can count on.

        Zen's serves a few cores. A Xeon reports hundreds of megabytes, but dozens of cores share
        them, and they take stores more slowly than memory takes a stream.
        """
        return self.cache_bytes if self.is_zen else min(self.cache_bytes, MAX_CACHE_SHARE)

    @property
    def streams_unaided(self) -> bool:
        """Whether plain streams of loads and stores run best with no prefetch and no precaution."""
        return self.cpu in ("znver4", "znver5")

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or "f16c" in self.features

    @property
    def lanes(self) -> int:
        """How many float32 one register holds."""
        return 16 if self.has_avx512 else 8 if "avx2" in self.features else 4

    @property
    def feature_string(self) -> str:
        signed = [f"+{name}" for name in self.features] + [f"-{n}" for n in self.absent_features]
        return ",".join(sorted(signed))


@functools.cache
def host() -> Machine:
    from llvmlite import binding

    try:
        features = dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask on every system; the CPU's name then implies them
        features = {}
    return Machine(
        binding.get_process_triple(),
        binding.get_host_cpu_name(),
        frozenset(name for name, present in features.items() if present),
        frozenset(name for name, present in features.items() if not present),
        _last_level_cache(),
    )


def _last_level_cache() -> int:
    sizes = []
    with contextlib.suppress(OSError, ValueError):
        for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
            sizes.append(int(path.read_text().strip().removesuffix("K")) << 10)
    return max(sizes, default=DEFAULT_CACHE_BYTES)
