"""The rules of a well-formed nest. The tests check them after each pass that makes one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from aclnn.dtypes import BOOL, FLOAT32, FLOAT64, DType
from aclnn.kernels.ir.index import bounds
from aclnn.kernels.ir.loops import POSITION, STATUS, Access, Instruction, Nest, NestKind, Store
from aclnn.opcodes import ESTIMATED, Opcode

_PRODUCT = [Opcode.LOAD, Opcode.LOAD, Opcode.PRODUCT, Opcode.REDUCE_SUM]


def verify_nest(nest: Nest, sizes: Mapping[int, int] = MappingProxyType({})) -> None:
    """Raise AssertionError for the first broken rule. `sizes` has the bytes of some buffers."""
    for problem in _problems(nest, sizes):
        raise AssertionError(problem)


def _problems(nest: Nest, sizes: Mapping[int, int]) -> Iterator[str]:
    """Each rule may rely on those before it."""
    yield from _of_domain(nest)
    for number, instruction in enumerate(nest.body.instructions):
        for problem in _of_instruction(nest, number):
            yield f"v{number} ({instruction.op}) {problem}"
    if not nest.body.stores:
        yield "the nest stores nothing"
    axes = _axes_of_values(nest)
    for number, store in enumerate(nest.body.stores):
        for problem in _of_store(nest, store, axes):
            yield f"store {number} {problem}"
    reported = {access.offset for access in nest.stores if access.buffer == STATUS}
    if reported != {check.number for check in nest.checks}:
        yield "its checks are not those whose status it sets"
    yield from _of_bounds(nest, sizes)
    rowwise = [each.op.group.name for each in nest.body.instructions if each.op.is_rowwise]
    if nest.kind in (NestKind.SCAN, NestKind.SORT):
        reduces = any(each.op.is_reduction for each in nest.body.instructions)
        if rowwise != [nest.kind.name] or nest.reduced != 1 or reduces:
            yield f"it must have one {nest.kind.value}, along one axis, and no reduction"
    elif rowwise:
        yield "a scan or a sort needs a nest of its own kind"
    if nest.kind is NestKind.LIBRARY:
        ops = [each.op for each in nest.body.instructions if each.op is not Opcode.CONVERT]
        if ops != _PRODUCT or nest.reduced != 1 or nest.parallel < 2 or len(nest.stores) != 1:
            yield "a library's nest must be one matrix product"


def _of_domain(nest: Nest) -> Iterator[str]:
    least = 2 if nest.kind is NestKind.LOOPS else 1
    if any(extent < least for extent in nest.extents):
        yield f"the extents {nest.extents} must be at least {least}"
    if not 0 <= nest.reduced <= len(nest.extents):
        yield f"{nest.reduced} of its {len(nest.extents)} axes are reduced"
    for number, access in enumerate(nest.accesses):
        if len(access.strides) != len(nest.extents):
            yield f"access {number} has {len(access.strides)} strides for {len(nest.extents)} axes"


def _of_instruction(nest: Nest, number: int) -> Iterator[str]:
    instructions = nest.body.instructions
    op, dtype, operands, payload = instructions[number]
    if not all(0 <= operand < number for operand in operands):
        yield "uses a value that does not come before it"
    dtypes = [instructions[operand].dtype for operand in operands]
    if not op.admits(dtype, dtypes) or (op is Opcode.CONVERT and not _converts(dtypes[0], dtype)):
        yield f"cannot make {dtype} of ({', '.join(dtypes)})"
    if op.is_reduction and not nest.reduced:
        yield "has no axis to reduce"
    if op.has_access:
        if not 0 <= payload < len(nest.accesses):
            yield "names no access"
        access = nest.accesses[payload]
        if op is Opcode.INDEX:
            if access.buffer != POSITION:
                yield "must be of a position"
        elif access.buffer < 0 or access.dtype is not dtype or access.rows_per_sum:
            yield f"cannot read {dtype} from {access}"
        elif len(operands) == 1 and access.span is None:
            yield "is guarded, but has no span"
    elif op is Opcode.SCALAR:
        if not 0 <= payload < len(nest.scalars) or nest.scalars[payload].dtype is not dtype:
            yield f"names no scalar of {dtype}"
    elif op is Opcode.CONSTANT:
        if not 0 <= payload < (2 if dtype is BOOL else 1 << 8 * dtype.itemsize):
            yield f"has bits that are no {dtype}"
    elif op is Opcode.LOOKUP:
        table = nest.body.tables[payload] if 0 <= payload < len(nest.body.tables) else ()
        if not table or min(table) < dtype.lowest or max(table) > dtype.highest:
            yield f"names no table of {dtype}"
    elif payload and op is not Opcode.TABULATED and not (op in ESTIMATED and dtype is FLOAT32):
        yield "has a payload"


def _converts(source: DType, target: DType) -> bool:
    if source.is_half:
        return target is FLOAT32
    return source in (FLOAT32, FLOAT64) if target.is_half else source is not target


def _axes_of(access: Access) -> int:
    """A bit for each axis that moves it."""
    return sum(1 << axis for axis, stride in enumerate(access.strides) if stride)


def _axes_of_values(nest: Nest) -> list[int]:
    """For each instruction, a bit for each axis along which it may change."""
    found: list[int] = []
    for op, _, operands, payload in nest.body.instructions:
        axes = _axes_of(nest.accesses[payload]) if op.has_access else 0
        axes |= op.is_rowwise << nest.parallel
        for operand in operands:
            axes |= found[operand]
        found.append(axes % (1 << nest.parallel) if op.is_reduction else axes)
    return found


def _of_store(nest: Nest, store: Store, axes: list[int]) -> Iterator[str]:
    instructions = nest.body.instructions
    if not 0 <= store.access < len(nest.accesses):
        yield "names no access"
    if not all(0 <= number < len(instructions) for number in store.inputs):
        yield "uses a value that does not exist"
    access, value = nest.accesses[store.access], instructions[store.value]
    if access.buffer == POSITION or access.dtype is not value.dtype:
        yield f"cannot write {value.dtype} to {access}"
    if not Opcode.LOAD.admits(value.dtype, [instructions[each].dtype for each in store.operands]):
        yield "must have a bool guard, and an int64 displacement"
    if store.kind.is_ordered:
        if len(store.operands) != 2 or len(nest.stores) > 1:
            yield "is ordered, and so must be displaced and alone"
        if _axes_of(access) != (1 << nest.parallel) - 1:
            yield "is ordered, and so must move from row to row, and not within one"
        if any(each.op.is_reduction for each in instructions):
            yield "is ordered, in a nest that reduces"
        if store.kind.opcode and value.dtype not in store.kind.opcode.dtypes:
            yield f"cannot {store.kind.value} {value.dtype}"
    elif store.operands and nest.reduced and nest.kind is not NestKind.SORT:
        yield "is guarded, in a nest that reduces"
    if store.is_partial_sum != (access.rows_per_sum > 0):
        yield "must be a partial sum exactly if its access says over how many rows"
    if store.is_partial_sum:
        if access.rows_per_sum != nest.rows_per_sum:
            yield "sums other runs of rows than the rest"
        if not nest.reduced or value.dtype not in (FLOAT32, FLOAT64):
            yield "must sum rows of float32 or float64"
        if _axes_of(access) != (1 << len(nest.extents)) - (1 << nest.parallel):
            yield "must move along each axis of a row, and no other"
    elif not store.operands and axes[store.value] & ~_axes_of(access):
        yield "writes different values to one element"
    sets_one_bool = value == Instruction(Opcode.CONSTANT, BOOL, (), 1) and not _axes_of(access)
    if access.buffer == STATUS and not (sets_one_bool and len(store.operands) == 1):
        yield "must set one status to true, under a guard"


def _of_bounds(nest: Nest, sizes: Mapping[int, int]) -> Iterator[str]:
    """Only the accesses that have no guard are known before the nest runs."""
    instructions, stores, _ = nest.body
    plain = [each.payload for each in instructions if each.op is Opcode.LOAD and not each.operands]
    plain += [store.access for store in stores if not store.operands]
    for access in (nest.accesses[number] for number in plain):
        if access.buffer in sizes:
            low, high = bounds((access.offset, *access.strides), nest.extents)
            if access.rows_per_sum:
                high += (nest.rows - 1) // access.rows_per_sum * nest.row_length
            size = sizes[access.buffer]
            if low < 0 or (high + 1) * access.dtype.itemsize > size:
                yield f"{access} reaches from element {low} to {high} of a buffer of {size} bytes"
