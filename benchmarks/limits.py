"""What the machine itself can do: loops that only multiply, or only read."""

import concurrent.futures
import ctypes
import functools

import numpy as np
import torch

from aclnn.kernels.cpu.llvm import Function, Variable, module_text
from aclnn.kernels.cpu.machine import CACHE_LINE, host
from aclnn.runtime.cpu import jit

# Enough independent sums to hide the multipliers' latency, and enough streams to keep memory busy.
SUMS, STREAMS = 12, 4


def _multiplying(function, memory, count):
    lanes = host().lanes
    vectors = [memory.offset(n * lanes, "float").load("float", lanes) for n in range(SUMS + 1)]
    sums = list(map(Variable, vectors[1:]))
    with function.count(0, count):
        for each in sums:
            each.set(vectors[0].intrinsic("fmuladd", vectors[0], each.get()))
    return sums


def _reading(function, memory, count):
    lanes = host().lanes
    sums = [Variable(function.constant(0, "float", lanes)) for _ in range(STREAMS)]
    with function.count(0, count, CACHE_LINE) as position:
        for stream, each in enumerate(sums):
            line = memory.offset(count * stream + position).load("i32", CACHE_LINE // 4)
            bits = functools.reduce(lambda a, b: a | b, line.pieces(lanes), each.get().bits())
            each.set(bits.cast("bitcast", "float"))
    return sums


def _on_every_thread(write, arrays, count):
    function = Function(host())
    memory, turns = function.arguments(memory="ptr", turns="i64")
    sums = [each.get() for each in write(function, memory, turns)]
    memory.store(functools.reduce(lambda a, b: a + b, sums))
    code = jit.Code(module_text({f"void @loop({memory}, {turns})": function}), ["loop"], host())
    loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.addresses["loop"])
    pool = concurrent.futures.ThreadPoolExecutor(len(arrays))

    def run(alive=code):
        others = [pool.submit(loop, each.ctypes.data, count) for each in arrays[1:]]
        loop(arrays[0].ctypes.data, count)
        concurrent.futures.wait(others)

    return run


def multiplying():
    """A function to time, and how many floating-point operations it does."""
    arrays, turns = [np.zeros(1024, np.float32) for _ in range(torch.get_num_threads())], 1 << 21
    return _on_every_thread(_multiplying, arrays, turns), 2 * len(
        arrays
    ) * turns * SUMS * host().lanes


def reading(size):
    """A function to time that reads about `size` bytes, and how many exactly."""
    threads = torch.get_num_threads()
    # Streams that start a whole number of pages apart would crowd into the same sets of the cache.
    length = size // threads // STREAMS // 4096 * 4096 + 1024
    arrays = [np.random.default_rng(n).random(length * STREAMS // 8 + 8) for n in range(threads)]
    aligned = [each[-each.ctypes.data % CACHE_LINE // 8 :] for each in arrays]
    return _on_every_thread(_reading, aligned, length), threads * STREAMS * length
