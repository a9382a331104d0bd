"""The Python side of `native/program.h`, and the loaded library."""

import ctypes
import functools
import re
import struct
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from .build import LIBRARY_NAME, SOURCES, library_directory

REGION_SHIFT = 20
ALLOCATION_SHIFT = 40
OPERAND_SLOTS = 10
INSTRUCTION = struct.Struct(f"<6BH2i{OPERAND_SLOTS}iq")

# Read from the header, so that the two languages cannot disagree.
ENUMS = {
    name: value
    for body in re.findall(r"enum \{(.*?)\}", (SOURCES / "program.h").read_text(), re.DOTALL)
    for value, name in enumerate(re.findall(r"\w+", body))
}


class Region(NamedTuple):
    space: int
    storage: int
    offset: int
    size: int
    skew: int = 0


class NativeLaunch(ctypes.Structure):
    _fields_ = (
        ("instructions", c_char_p),
        ("initial_registers", c_char_p),
        ("regions", c_char_p),
        ("module_data", c_void_p),
        ("arguments", c_char_p),
        ("register_count", c_uint32),
        ("region_count", c_uint32),
        ("frame_size", c_uint32),
        ("shared_size", c_uint32),
        ("cooperative", c_uint32),
        ("device", c_uint32),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
    )


class NativeFault(ctypes.Structure):
    _fields_ = (
        ("kind", c_char_p),
        ("instruction", c_uint32),
        ("block", c_uint32 * 3),
        ("thread", c_uint32 * 3),
        ("message", c_char * 256),
    )


@functools.cache
def native() -> ctypes.CDLL:
    library = ctypes.CDLL(str(library_directory() / LIBRARY_NAME))
    for function, result, *arguments in (
        (library.standin_allocate, c_uint64, c_uint64, c_int, c_int),
        (library.standin_set_errors, None, c_double, c_double),
        (library.standin_free, None, c_uint64),
        (library.standin_locate, c_void_p, c_uint64, c_uint64, c_int, POINTER(NativeFault)),
        (library.standin_run, None, POINTER(NativeLaunch), POINTER(NativeFault)),
    ):
        function.restype, function.argtypes = result, arguments
    return library
