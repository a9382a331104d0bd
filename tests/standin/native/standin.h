/* What the stand-in libcuda.so.1 offers to other stand-in libraries, such as a cuBLAS.
 * Results are CUresult values. */
#pragma once
#include <stdint.h>

/* Finds the host memory behind [address, address + size) of `device` (-1: the current context's).
 * A range that is not inside one live allocation of that device records a fault and fails.
 * Call it inside the work, because the memory may be freed before deferred work runs. */
int standin_resolve(uint64_t address, uint64_t size, int device, void **host);

/* Logs `name` as a launch on `stream` and orders `work` there as a kernel would be: checked
 * against the current context, deferred and captured. `work` may be NULL. It gets the stream's
 * device and a copy of the `size` bytes at `data`, and runs once for each replay of a graph. */
typedef int (*StandinWork)(int device, void *data);
int standin_enqueue(void *stream, const char *name, StandinWork work, const void *data,
                    uint64_t size);
