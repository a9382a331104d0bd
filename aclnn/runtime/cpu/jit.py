"""From LLVM IR to callable addresses, through llvmlite."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import re
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import llvmlite
from llvmlite import binding

from aclnn.errors import AclnnError, Status
from aclnn.kernels.cpu.machine import Machine, host
from aclnn.kernels.cpu.math.transcendental import LIBM
from aclnn.runtime import cache
from aclnn.runtime.signals import signals_deferred

# Part of every cache key: change it along with `compile_object`.
_PIPELINE = "sroa simplifycfg rotate, O2 code generation, v1"
# What LLVM's code generator may call without being asked.
_IMPLICIT = ("memcpy", "memmove", "memset", "memcmp")
# Windows has a function touch each page of a large stack frame through this.
_STACK_PROBE = "__chkstk"
# The first with LLVM 22, in which the masked loads and stores took their present form.
OLDEST_LLVMLITE = (0, 48)

# LLVM's global context serves one thread at a time. `fork` waits for it, so that a child never
# inherits half a compilation.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

_library_numbers = itertools.count()
# A finaliser may run on any thread, without `lock`. So the next load does the unloading.
_libraries: dict[weakref.ref[Code], Any] = {}
_unused: list[weakref.ref[Code]] = []


def llvmlite_problem() -> str | None:
    """Why the installed llvmlite cannot compile kernels. Another package may have held it back."""
    if tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) >= OLDEST_LLVMLITE:
        return None
    floor = "{}.{}".format(*OLDEST_LLVMLITE)
    return (
        f"CPU kernels need llvmlite {floor} or newer, and {llvmlite.__version__} is installed. "
        f"Upgrade it, with numba if that holds it back: pip install 'llvmlite>={floor}'"
    )


def _object_triple(machine: Machine) -> str:
    """On Windows too the objects are ELF, which LLVM links best. The calling convention stays."""
    return f"{machine.triple}-elf" if machine.is_windows else machine.triple


@functools.cache
def target_machine(machine: Machine) -> Any:
    if problem := llvmlite_problem():
        raise AclnnError(Status.RUNTIME_ERROR, problem)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # JITLink maps an object in one piece, so relative addresses reach its constants. On Windows
    # llvmlite has only the older linker, which maps each section wherever it fits. Large tensors
    # can leave those more than 2 GB apart, so there every address has 64 bits.
    reloc, model = ("static", "large") if machine.is_windows else ("pic", "small")
    return binding.Target.from_triple(_object_triple(machine)).create_target_machine(
        cpu=machine.cpu, features=machine.feature_string, opt=2, reloc=reloc, codemodel=model
    )


def optimized(source: str, machine: Machine) -> Any:
    """The code is vectorised already, and InstCombine would turn its idioms into slower ones."""
    target = target_machine(machine)
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = _object_triple(machine), str(target.target_data)
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(
        module, binding.create_pass_builder(target, binding.create_pipeline_tuning_options(2))
    )
    return module


def compile_object(source: str, machine: Machine) -> bytes:
    with lock:
        return bytes(target_machine(machine).emit_object(optimized(source, machine)))


def symbol_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def system_symbols(machine: Machine) -> dict[str, str | None]:
    """All that generated code may need of a system, each with its library. None is the process."""
    if not machine.is_windows:
        return dict.fromkeys((*LIBM, *_IMPLICIT))
    return {**dict.fromkeys((*LIBM, *_IMPLICIT), "ucrtbase"), _STACK_PROBE: "ntdll"}


@functools.cache
def _c_functions() -> Mapping[str, int]:
    symbols = system_symbols(host()).items()
    return {name: symbol_address(ctypes.CDLL(library), name) for name, library in symbols}


@functools.cache
def _engine() -> Any:
    engine = binding.create_lljit_compiler(
        target_machine(host()), use_jit_link=not host().is_windows, suppress_errors=True
    )
    # Threads may be inside this code while the interpreter shuts down, so it is never disposed of.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


class Code:
    """Loaded functions. They stay loaded for as long as this object lives."""

    def __init__(
        self,
        source: str,
        entries: Sequence[str],
        machine: Machine,
        imports: Mapping[str, int] | None = None,
        *,
        is_kernel: bool = True,
    ) -> None:
        triple = _object_triple(machine)
        key = llvmlite.__version__, _PIPELINE, triple, machine.cpu, machine.feature_string
        # An exception inside llvmlite can leave its own lock held, or an object freed twice.
        with lock, signals_deferred():
            while _unused:
                del _libraries[_unused.pop()]
            image = cache.cached(
                (*key, source), lambda: compile_object(source, machine), is_kernel=is_kernel
            )
            library = _link(image, entries, imports or {})
            _libraries[weakref.ref(self, _unused.append)] = library
            self.addresses: dict[str, int] = {name: library[name] for name in entries}


def _link(image: bytes, entries: Sequence[str], imports: Mapping[str, int]) -> Any:
    # A symbol that is found nowhere fails the link, where the older JIT would jump to address zero.
    # LLVM also searches the process, but what that holds varies, so nothing may depend on it.
    builder = binding.JITLibraryBuilder().add_object_img(image)
    for name in entries:
        builder.export_symbol(name)
    for name, address in {**_c_functions(), **imports}.items():
        builder.import_symbol(name, address)
    try:
        return builder.link(_engine(), f"aclnn{next(_library_numbers)}")
    except RuntimeError as error:
        raise AclnnError(Status.RUNTIME_ERROR, f"a kernel cannot be loaded: {error}") from None
