"""Loaded modules and their kernels: the checks on a launch, and the run itself."""

import ctypes
import itertools
import math
import re
from array import array

from . import ptx
from .assembler import Assembler
from .cubin import Cubin
from .errors import DriverError, Status, native_error
from .program import ENUMS, NativeFault, NativeLaunch, native

GRID_LIMITS = (2**31 - 1, 65535, 65535)
BLOCK_LIMITS = (1024, 1024, 64)
SHARED_LIMIT = 48 * 1024
PARAMETER_LIMIT = 32764


def _check_architecture(target: str, architecture: int) -> None:
    """A cubin runs on later minor versions of its major one, unless it is an `a` variant."""
    digits, variant = re.fullmatch(r"sm_(\d+)(\w?)", target).groups()
    built = int(digits)
    newest = built if variant == "a" else built // 10 * 10 + 9
    if not built <= architecture <= newest:
        message = f"a cubin for {target} does not run on sm_{architecture}"
        raise DriverError(Status.NO_BINARY_FOR_GPU, "architecture", message)


class Module:
    def __init__(self, image: int, device: int, architecture: int):
        self.device, self.architecture = device, architecture
        self.cubin = Cubin(image)
        source = ptx.parse(self.cubin.ptx)
        _check_architecture(source.target, architecture)
        data, offsets = bytearray(), {}
        for variable in source.variables:
            if variable.space != "shared":
                offsets[variable.name] = len(data)
                data += variable.initial.ljust(variable.size, b"\0")
        self.data = ctypes.create_string_buffer(bytes(data))
        self.kernels = {
            name: Kernel(self, function, Assembler(source, function, offsets))
            for name, function in source.functions.items()
            if function.is_kernel
        }


class Kernel:
    def __init__(self, module: Module, function: ptx.Function, program: Assembler):
        self.module, self.name = module, function.name
        self.handle = 0  # given on the first look-up
        self.maximum_threads = function.maximum_threads
        self.static_shared = program.sizes["BLOCK"]
        self.dynamic_shared_limit = SHARED_LIMIT - self.static_shared
        self.local_size = sum(r.size for r in program.regions if r.space == ENUMS["SPACE_LOCAL"])
        self._required_block = function.required_block
        self._instructions = program.instructions
        self._registers = array("Q", program.registers).tobytes()
        self._regions, self._parameters = program.regions, program.parameters
        self._offsets = array("I", (offset for offset, _ in program.origins))
        self._sizes, self._cooperative = program.sizes, program.cooperative

    def _broken_limit(self, grid, block, dynamic_shared: int) -> str | None:
        for name, shape, limits in (("grid", grid, GRID_LIMITS), ("block", block, BLOCK_LIMITS)):
            if not all(1 <= size <= limit for size, limit in zip(shape, limits, strict=True)):
                return f"the {name} {shape} is empty or exceeds {limits}"
        if math.prod(block) > self.maximum_threads:
            return f"the block {block} exceeds the launch bounds of {self.maximum_threads} threads"
        if self._required_block not in (None, block):
            return f"the block {block} is not the required {self._required_block}"
        if dynamic_shared > self.dynamic_shared_limit:
            return f"{dynamic_shared} dynamic shared bytes exceed {self.dynamic_shared_limit}"
        if self._sizes["ARGUMENTS"] > PARAMETER_LIMIT:
            return f"{self._sizes['ARGUMENTS']} bytes of parameters exceed {PARAMETER_LIMIT}"
        return None

    def _copy_arguments(self, pointers: int | None) -> bytes:
        arguments = bytearray(self._sizes["ARGUMENTS"])
        for index, region in enumerate(self._parameters):
            pointer = pointers and ctypes.c_void_p.from_address(pointers + 8 * index).value
            if not pointer:
                message = f"{self.name}: argument {index} is missing"
                raise DriverError(Status.INVALID_VALUE, "launch", message)
            end = region.offset + region.size
            arguments[region.offset : end] = ctypes.string_at(pointer, region.size)
        return bytes(arguments)

    def prepare(self, grid, block, dynamic_shared: int, pointers: int | None) -> NativeLaunch:
        """Checks the limits and copies the arguments, as a driver does at the time of the call."""
        if problem := self._broken_limit(grid, block, dynamic_shared):
            raise DriverError(Status.INVALID_VALUE, "launch", f"{self.name}: {problem}")
        regions = (
            region._replace(offset=self.static_shared, size=dynamic_shared)
            if region.space == ENUMS["SPACE_SHARED"] and not region.size
            else region
            for region in self._regions
        )
        return NativeLaunch(
            instructions=self._instructions,
            initial_registers=self._registers,
            regions=array("I", itertools.chain.from_iterable(regions)).tobytes(),
            module_data=ctypes.addressof(self.module.data),
            arguments=self._copy_arguments(pointers),
            register_count=len(self._registers) // 8,
            region_count=len(self._regions),
            frame_size=self._sizes["THREAD"],
            shared_size=self.static_shared + dynamic_shared,
            cooperative=self._cooperative,
            device=self.module.device,
            grid=grid,
            block=block,
        )

    def run(self, launch: NativeLaunch) -> None:
        fault = NativeFault()
        native().standin_run(launch, fault)
        if fault.kind:
            cubin, offset = self.module.cubin, self._offsets[fault.instruction]
            line = cubin.source_line(cubin.ptx.count("\n", 0, offset) + 1)
            statement = " ".join(cubin.ptx[offset:].partition(";")[0].split())
            raise native_error(
                fault.kind,
                f"{self.name} at {line}, block {tuple(fault.block)}, thread {tuple(fault.thread)}: "
                f"{fault.message.decode()} ({statement})",
            )
