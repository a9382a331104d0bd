"""A matrix product in the terms of `cublasGemmStridedBatchedEx`, whose matrices are column-major.

A row-major result is the column-major transpose, so the call is `right^T @ left^T`.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from attrs import evolve, frozen

from aclnn.dtypes import DType
from aclnn.kernels.cuda.arguments import Arguments
from aclnn.kernels.ir.loops import Access, Nest
from aclnn.kernels.ir.relocation import Relocation
from aclnn.kernels.products import MAX_EXTENT, as_gemm

# What NVIDIA advises for Hopper and later. It is more than enough for earlier GPUs.
SCRATCH_BYTES = 32 << 20


class Matrix(NamedTuple):
    dtype: DType
    transposed: bool
    leading: int
    batch_stride: int


class BatchAxis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # of A, B and C, in elements


@frozen
class CublasCall:
    """C = op(A) op(B), where C is m by n. `arguments` locates A, B, C and the scratch."""

    m: int
    n: int
    k: int
    matrices: tuple[Matrix, ...]
    batch: int
    # The batch axes that one stride cannot express. Each of their points is a call.
    loops: tuple[BatchAxis, ...]
    arguments: Arguments

    def parts(self) -> Iterator[tuple[int, ...]]:
        """For each call, the size of its batch, and then the bytes to skip of A, B and C."""
        steps = [range(axis.extent) for axis in self.loops]
        for first, *point in itertools.product(range(0, self.batch, MAX_EXTENT), *steps):
            skips = [first * matrix.batch_stride for matrix in self.matrices]
            for step, axis in zip(point, self.loops):
                skips = [skip + step * stride for skip, stride in zip(skips, axis.strides)]
            sizes = (skip * each.dtype.itemsize for skip, each in zip(skips, self.matrices))
            yield min(MAX_EXTENT, self.batch - first), *sizes

    @property
    def calls(self) -> int:
        return math.prod(axis.extent for axis in self.loops) * -(-self.batch // MAX_EXTENT)

    @property
    def source(self) -> str:
        head = f"cublasGemmStridedBatchedEx: m={self.m} n={self.n} k={self.k} batch={self.batch}"
        lines = [head + f", in {self.calls} calls" * (self.calls > 1)]
        for name, (dtype, transposed, leading, stride) in zip("ABC", self.matrices):
            lines.append(f"{name}: {dtype}{' transposed' * transposed} ld={leading} {stride=}")
        return "".join(f"// {line}\n" for line in lines)

    def relocated(self, relocation: Relocation) -> CublasCall:
        return evolve(self, arguments=self.arguments.relocated(relocation))


def cublas_call(nest: Nest) -> CublasCall:
    gemm = as_gemm(nest)
    assert gemm.scratch is not None
    accesses = gemm.right, gemm.left, gemm.result
    *loops, batch = sorted(_batch_axes(gemm.batch, accesses)) or [BatchAxis(1, (0, 0, 0))]
    matrices = []
    for access, stride in zip(accesses, batch.strides):
        down, across = access.strides[-2:]
        matrices.append(Matrix(access.dtype, across != 1, down if across == 1 else across, stride))
    located = (*accesses, gemm.scratch)
    offsets = struct.pack("<4q", *(each.offset * each.dtype.itemsize for each in located))
    arguments = Arguments(offsets, tuple(enumerate(each.buffer for each in located)))
    return CublasCall(
        gemm.columns, gemm.rows, gemm.depth, tuple(matrices), batch.extent, tuple(loops), arguments
    )


def _batch_axes(extents: tuple[int, ...], accesses: tuple[Access, ...]) -> list[BatchAxis]:
    """Joined wherever all three matrices allow it."""
    given = map(BatchAxis, extents, zip(*(access.strides for access in accesses)))
    axes: list[BatchAxis] = []
    for axis in sorted(given, key=lambda axis: axis.strides[-1]):
        if axes and axis.strides == tuple(axes[-1].extent * each for each in axes[-1].strides):
            axes[-1] = axes[-1]._replace(extent=axes[-1].extent * axis.extent)
        else:
            axes.append(axis)
    return axes
