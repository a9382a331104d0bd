"""What compiled code needs of the system that loads it, also of systems that this one is not."""

import struct

import pytest
from attrs import evolve

import aclnn
from aclnn import TensorSpec
from aclnn.runtime.cpu import jit
from aclnn.runtime.cpu.launcher import write_launcher
from aclnn.runtime.shortcuts.builtins import write_builtins
from tests.support.machines import MACHINES, planning_for

WINDOWS = {
    f"windows {name}": evolve(MACHINES[name], triple="x86_64-pc-windows-msvc")
    for name in ("sse2", "avx2", "avx512bf16")
}
SYSTEMS = {**WINDOWS, "linux sse2": MACHINES["sse2"], "linux neon": MACHINES["neon"]}
_SYMBOLS, _RELOCATIONS = 2, 4
_ABSOLUTE_64 = 1


def records(image, kind, layout):
    """Of each section of a kind, in a 64-bit ELF file, with the section that it links to."""
    assert image.startswith(b"\x7fELF\x02")
    (start,), (count,) = struct.unpack_from("Q", image, 40), struct.unpack_from("H", image, 60)
    headers = [struct.unpack_from("4xI16xQQI", image, start + 64 * each) for each in range(count)]
    contents = [image[offset : offset + size] for _, offset, size, _ in headers]
    for (own, _, _, link), content in zip(headers, contents):
        if own == kind:
            yield from ((record, contents[link]) for record in struct.iter_unpack(layout, content))


def undefined_symbols(image):
    return {
        names[name:].partition(b"\0")[0].decode()
        for (name, section), names in records(image, _SYMBOLS, "I2xH16x")
        if name and not section
    }


@aclnn.compose
def costly(x, y):
    """The functions and conversions that LLVM is likeliest to turn into calls."""
    mixed = aclnn.sin(x) + aclnn.cos(y) * aclnn.pow(x, y) + aclnn.gelu(x) + aclnn.log(y)
    return [aclnn.cast(mixed, each) for each in ("float16", "bfloat16", "int64")]


def images(machine):
    with planning_for(machine):
        costly._plans.clear()
        plans = []
        for dtype in ("float16", "bfloat16", "float32", "float64"):
            x = TensorSpec((70, 700), dtype)
            outs = [TensorSpec(x.shape, each) for each in ("float16", "bfloat16", "int64")]
            plans.append(costly.get_workspace_size(x, x, out=outs)[1].plan)
            plans.append(aclnn.softmax.get_workspace_size(x, 1, x)[1].plan)
        sources = [launch.source for plan in plans for launch in plan.launches]
    sources += write_launcher(machine), write_builtins(machine)
    return [jit.compile_object(source, machine) for source in sources]


@pytest.mark.parametrize("name", SYSTEMS)
def test_code_needs_only_what_the_loader_lists_and_reaches_it_from_anywhere(name):
    machine = SYSTEMS[name]
    compiled = images(machine)
    needed = set().union(*map(undefined_symbols, compiled))
    of_the_system = {each for each in needed if not each.startswith(("Py", "yield_processor"))}
    assert {"sin", "memcmp"} <= of_the_system <= set(jit.system_symbols(machine))
    assert ("__chkstk" in needed) == (name in WINDOWS)
    if name in WINDOWS:
        # Its linker may put sections any distance apart, which a 32-bit address would not span.
        kinds = (kind for each in compiled for (kind,), _ in records(each, _RELOCATIONS, "8xI12x"))
        assert set(kinds) == {_ABSOLUTE_64}
