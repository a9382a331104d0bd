"""One kernel's source: a function for each schedule, and an entry that deals out the blocks."""

from __future__ import annotations

from typing import NamedTuple

from aclnn.kernels.cuda import arguments
from aclnn.kernels.cuda.attention import AttentionSignature
from aclnn.kernels.cuda.code import Code
from aclnn.kernels.cuda.contraction import ProductWriter
from aclnn.kernels.cuda.functors import reductions_of, write_functor
from aclnn.kernels.cuda.library import definitions_for
from aclnn.kernels.cuda.packs import MapWriter
from aclnn.kernels.cuda.reductions import ReductionWriter
from aclnn.kernels.cuda.registers import is_light
from aclnn.kernels.cuda.rowwise import ScanWriter, SortWriter
from aclnn.kernels.cuda.scatters import ScatterWriter
from aclnn.kernels.cuda.schedule import MAX_THREADS, Schedule, Style
from aclnn.kernels.cuda.stream_writer import StreamWriter

_WRITERS: dict[
    Style, type[MapWriter | ReductionWriter | ScatterWriter | ScanWriter | SortWriter]
] = {
    Style.MAP: MapWriter,
    Style.TILES: MapWriter,
    Style.ROWS: ReductionWriter,
    Style.COLUMNS: ReductionWriter,
    Style.SCATTER: ScatterWriter,
    Style.WARP_SCATTER: ScatterWriter,
    Style.SCAN: ScanWriter,
    Style.SORT: SortWriter,
    Style.PRODUCT: ProductWriter,
    Style.STREAM: StreamWriter,
}


class Family(NamedTuple):
    """Room for `capacity` nests that share their code, such as the pieces of a concatenation."""

    schedule: Schedule
    capacity: int


# All that a kernel's source depends on.
Signature = tuple[Family, ...]


def entry_name(signature: Signature | AttentionSignature) -> str:
    """What a profiler shows."""
    if isinstance(signature, AttentionSignature):
        return signature.entry
    return "_".join(["aclnn", *dict.fromkeys(family.schedule.style.value for family in signature)])


def write_kernel(signature: Signature | AttentionSignature) -> str:
    if isinstance(signature, AttentionSignature):
        return signature.source
    code = Code()
    threads = signature[0].schedule.threads
    names = [f"{family.schedule.style.value}{index}" for index, family in enumerate(signature)]
    code.line(f"constexpr int THREADS = {threads};")
    schedules = (family.schedule for family in signature)
    styles = Style.ROWS, Style.COLUMNS, Style.SCAN
    in_teams = (each.body for each in schedules if each.style in styles)
    for reduction in dict.fromkeys(each for body in in_teams for each in reductions_of(body)):
        code.line()
        write_functor(code, reduction)
    for name, family in zip(names, signature):
        _write_nest(code, name, family.schedule)

    code.line()
    with code.block("struct Arguments", "};"):
        for name, family in zip(names, signature):
            count = f"[{family.capacity}]" if family.capacity > 1 else ""
            code.line(f"{name.title()} {name}{count};")
    code.line()
    # Left to itself, the compiler takes more registers than a light nest needs.
    is_alone = len(signature) == 1 and signature[0].capacity == 1
    resident = MAX_THREADS // threads if is_alone and is_light(signature[0].schedule) else 1
    code.line(f'extern "C" __global__ void __launch_bounds__(THREADS, {resident})')
    with code.block(f"{entry_name(signature)}(const __grid_constant__ Arguments arguments)"):
        code.line("int block = blockIdx.x;")
        if is_alone:
            _call(code, names[0], f"arguments.{names[0]}", signature[0].schedule)
        else:
            for name, family in zip(names, signature):
                _dispatch(code, name, family)
    return definitions_for(str(code)) + str(code)


def _write_nest(code: Code, name: str, schedule: Schedule) -> None:
    code.line()
    with code.block(f"struct {name.title()}", "};"):
        for field in arguments.declare(schedule):
            code.line(field)
    code.line()
    parameters = f"const {name.title()} &nest, {name.title()}::Index unit"
    with code.block(f"__device__ __forceinline__ void {name}({parameters})"):
        code.line(f"using Index = {name.title()}::Index;")
        code.line(f"constexpr int LANES = {schedule.lanes}, ITEMS = {schedule.items};")
        code.line(f"[[maybe_unused]] constexpr bool RAGGED = {str(schedule.ragged).lower()};")
        code.line("const int thread = threadIdx.x;")
        writer = _WRITERS[schedule.style](code, schedule)
        writer.write_uniform_values()
        writer.write()


def _dispatch(code: Code, name: str, family: Family) -> None:
    def claim(nest: str) -> None:
        with code.block(f"if (block < {nest}.blocks)"):
            _call(code, name, nest, family.schedule)
            code.line("return;")
        code.line(f"block -= {nest}.blocks;")

    if family.capacity == 1:
        claim(f"arguments.{name}")
    else:
        code.line("#pragma unroll 1")
        with code.block(f"for (int index = 0; index < {family.capacity}; ++index)"):
            claim(f"arguments.{name}[index]")


def _call(code: Code, name: str, nest: str, schedule: Schedule) -> None:
    if schedule.wide:
        loop = f"for (long long unit = block; unit < {nest}.units; unit += {nest}.blocks)"
        with code.block(loop):
            code.line(f"{name}({nest}, unit);")
    else:
        code.line(f"{name}({nest}, block);")
