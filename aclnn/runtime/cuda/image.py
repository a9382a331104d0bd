"""A plan's launches on one device, with their arguments laid out in words that can lie anywhere."""

from __future__ import annotations

import array
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aclnn.kernels.cuda.arguments import FIRST_CODE, WORD
from aclnn.kernels.cuda.cublas import CublasCall
from aclnn.kernels.cuda.target import CudaKernel
from aclnn.kernels.ir.loops import STATUS
from aclnn.planner.plan import Outline
from aclnn.runtime.cuda import driver
from aclnn.runtime.cuda.cublas import Product
from aclnn.runtime.cuda.modules import function_for
from aclnn.runtime.cuda.status import first_code, status_of

# Like a slot, whose address is that of the words themselves.
OWN = -1
_ADDRESS_END = 1 << 64


class Kernel(NamedTuple):
    function: Any
    blocks: int
    threads: int


class Image:
    """It never changes, so threads can share it.

    Word n points to the struct of launch n, and so is the list that `cuLaunchKernel` wants. The
    structs follow. A product's is the four addresses that cuBLAS needs.

    A launch is given `words`, which are these with any scalars, and `bases`, which are the packed
    addresses of the tensors and then that of the workspace.
    """

    def __init__(self, plan: Outline) -> None:
        self.device = device = driver.device_named(plan.device)
        self.launches: list[Kernel | Product] = []
        self.starts: list[int] = []  # the word at which each one's struct does
        self.scalars: dict[int, list[int]] = {}  # the words that hold each
        kernels = plan.kernels
        # Each is a word and the slot to whose address it is relative.
        self.pointers = [(index, OWN) for index in range(len(kernels))]

        generated = (kernel for kernel in kernels if isinstance(kernel, CudaKernel))
        fixed: dict[int, int] = {}
        if checks := [check for kernel in generated for check in kernel.checks]:
            fixed = {FIRST_CODE: first_code(plan, checks), STATUS: status_of(device).address()}
        words = array.array("Q", [0] * len(kernels))
        for index, kernel in enumerate(kernels):
            if isinstance(kernel, CublasCall):
                self.launches.append(Product(kernel, device))
            else:
                assert isinstance(kernel, CudaKernel)
                function = function_for(kernel.signature, device)
                self.launches.append(Kernel(function, kernel.blocks, kernel.threads))
            self.starts.append(start := len(words))
            words[index] = start * WORD
            words.frombytes(kernel.arguments.data)
            for word, slot in kernel.arguments.pointers:
                if slot < 0:
                    words[start + word] = (words[start + word] + fixed[slot]) % _ADDRESS_END
                else:
                    self.pointers.append((start + word, slot))
            for word, identity in kernel.arguments.scalars:
                self.scalars.setdefault(identity, []).append(start + word)
        self.words = words.tobytes()
        self._pointer_words, self._pointer_slots = np.array(self.pointers, np.intp).reshape(-1, 2).T

    def with_scalars(self, bits: Mapping[int, int]) -> bytes:
        words = array.array("Q", self.words)
        for identity, pattern in bits.items():
            for word in self.scalars.get(identity, ()):
                words[word] = pattern
        return words.tobytes()

    def relocated(self, words: bytes, bases: bytes) -> NDArray[np.uint64]:
        """The arguments as the launches take them. They point into the array, which must stay."""
        arguments = np.frombuffer(words, np.uint64).copy()
        addresses = np.append(np.frombuffer(bases, np.uint64), np.uint64(arguments.ctypes.data))
        arguments[self._pointer_words] += addresses[self._pointer_slots]
        return arguments

    def enqueue(self, words: bytes, bases: bytes, stream: int) -> None:
        """One launch after another, through cuda-python."""
        if not self.device.is_current():
            with self.device:
                return self.enqueue(words, bases, stream)
        arguments = self.relocated(words, bases)
        first = arguments.ctypes.data
        for index, (launch, start) in enumerate(zip(self.launches, self.starts)):
            if isinstance(launch, Product):
                launch.enqueue(arguments[start : start + 4].tolist(), stream)
            else:
                shape = launch.blocks, 1, 1, launch.threads, 1, 1
                listed = first + index * WORD
                driver.call("cuLaunchKernel", launch.function, *shape, 0, stream, listed, 0)
