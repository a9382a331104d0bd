"""The processor that code is written for."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path

from attrs import frozen

CACHE_LINE = 64
# Assumed where the system does not say. The first two are small, since a block that is too small
# for a cache loses little, and one that is too large loses much.
DEFAULT_CACHE_BYTES = {1: 32 << 10, 2: 256 << 10, 3: 32 << 20}
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@frozen
class Tuning:
    """How a family of processors behaves past the cache, which no feature flag tells.

    A number is here only if the wrong one slows a class of kernels by more than the noise.
    """

    # The most of the last level that a kernel counts on. A Xeon reports hundreds of megabytes, but
    # dozens of cores share them, and they take stores more slowly than memory takes a stream.
    cache_share_bytes: int = 32 << 20
    # A kernel that loads nothing keeps to ordinary stores up to this many times the last level.
    # Zen's cache absorbs them, whereas a Xeon fills 2.8 times as fast with streaming stores.
    fill_caches: int = 0
    # Two streaming stores must not run this closely ahead of a load, counted within a page. Zen 3
    # then takes three times as long, and the precaution costs Zen 4 half as much time again.
    aliasing_bytes: int = 0
    # On Zen, the loads of a plain sum run far ahead unaided, and prefetches cost a quarter more.
    prefetches_sums: bool = True


GENERIC = Tuning()
ZEN3 = Tuning(cache_share_bytes=1 << 30, fill_caches=4, aliasing_bytes=256, prefetches_sums=False)
ZEN4 = Tuning(cache_share_bytes=1 << 30, fill_caches=4, prefetches_sums=False)
# By LLVM's name for the processor. Any other is `GENERIC`.
TUNINGS = {"znver1": ZEN3, "znver2": ZEN3, "znver3": ZEN3, "znver4": ZEN4, "znver5": ZEN4}


@frozen(cache_hash=True)
class Machine:
    """All that differs between processors. Only LLVM reads the name `cpu`."""

    triple: str
    cpu: str
    features: frozenset[str]
    absent_features: frozenset[str] = frozenset()
    first_cache_bytes: int = DEFAULT_CACHE_BYTES[1]  # for data
    second_cache_bytes: int = DEFAULT_CACHE_BYTES[2]
    cache_bytes: int = DEFAULT_CACHE_BYTES[3]  # of the last level
    tuning: Tuning = GENERIC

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
    def usable_cache_bytes(self) -> int:
        """How much of the last level a kernel can count on."""
        return min(self.cache_bytes, self.tuning.cache_share_bytes)

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or "f16c" in self.features

    @property
    def lanes(self) -> int:
        """How many float32 one register holds."""
        return 16 if self.has_avx512 else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.has_avx512 or self.is_arm else 16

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
    cpu, caches = binding.get_host_cpu_name(), cache_sizes(_CACHES)
    return Machine(
        binding.get_process_triple(),
        cpu,
        frozenset(name for name, present in features.items() if present),
        frozenset(name for name, present in features.items() if not present),
        *caches,
        TUNINGS.get(cpu, GENERIC),
    )


def cache_sizes(folder: Path) -> tuple[int, int, int]:
    """The bytes of the first, second and last levels for data, from Linux's description."""
    sizes = {}
    for cache in folder.glob("index*"):
        with contextlib.suppress(OSError, ValueError):
            kind, level, size = (
                (cache / name).read_text().strip() for name in ("type", "level", "size")
            )
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))) > 0:
                sizes[int(level)] = kibibytes << 10
    first, second = (sizes.get(level, DEFAULT_CACHE_BYTES[level]) for level in (1, 2))
    return first, second, max(sizes.values(), default=DEFAULT_CACHE_BYTES[3])
