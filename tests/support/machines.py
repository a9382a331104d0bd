"""Processors to generate code for, and which of them this one can run."""

import contextlib
from unittest import mock

from attrs import evolve

from aclnn.api.base import BY_KEY
from aclnn.kernels.cpu.machine import GENERIC, ZEN3, ZEN4, Machine, host
from aclnn.runtime.cpu import backend

X86 = "x86_64-unknown-linux-gnu"
AVX2_FEATURES = frozenset({"avx", "avx2", "fma", "f16c"})
AVX512_FEATURES = AVX2_FEATURES | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
MACHINES = {
    "sse2": Machine(X86, "x86-64", frozenset({"sse2"})),
    "avx2": Machine(X86, "x86-64-v3", AVX2_FEATURES),
    "avx512": Machine(X86, "x86-64-v4", AVX512_FEATURES),
    "avx512bf16": Machine(X86, "x86-64-v4", AVX512_FEATURES | {"avx512bf16"}),
    "neon": Machine("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
RUNNABLE = {"host": host()} | {
    name: evolve(machine, triple=host().triple)
    for name, machine in MACHINES.items()
    if machine.is_x86 and machine.features <= host().features and name != "avx512bf16"
}
# This processor's instructions under each family's tuning, with every tensor past the cache.
PAST_THE_CACHE = {
    name: evolve(host(), cache_bytes=1, tuning=tuning)
    for name, tuning in {"generic": GENERIC, "zen3": ZEN3, "zen4": ZEN4}.items()
}


def random_machine(chooser, device):
    """A name and a processor. Without a cache, small tensors get the schedules of large ones."""
    others = {**RUNNABLE, **{f"{name}, no cache": each for name, each in PAST_THE_CACHE.items()}}
    if device != "cpu" or chooser.random() < 0.6:
        return "host", host()
    return chooser.choice(list(others.items()))


def forget_plans():
    for each in list(BY_KEY.values()):
        each._plans.clear()
        each._shortcuts.clear()
        each._renumbering = None


@contextlib.contextmanager
def planning_for(machine):
    forget_plans()
    try:
        with mock.patch.object(backend, "host", lambda: machine):
            yield
    finally:
        forget_plans()
