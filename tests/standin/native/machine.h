/* The state of a running launch, shared by the parts of the interpreter. */
#pragma once
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

#include "program.h"

enum { WARP_SIZE = 32, CALL_DEPTH = 32 };
typedef enum { RUNNABLE, AT_BARRIER, AT_WARP_OPERATION, EXITED } ThreadState;

typedef struct {
    uint64_t *registers;
    uint8_t *frame;
    const Instruction *current, *next, *returns[CALL_DEPTH];
    uint32_t index, depth;
    uint64_t jumps;
    ThreadState state;
    /* For each lane of the warp: its accesses before this time are ordered before ours. */
    uint64_t ordered_until[WARP_SIZE];
} Thread;

/* Who last touched one byte of shared memory. Times before Machine.barrier_time mean nobody. */
typedef struct {
    uint64_t write_time, read_time;
    uint32_t reader_lanes;
    uint16_t writer, reader, reader_in_other_warp;
} History;

typedef struct {
    const Launch *launch;
    Fault *fault;
    jmp_buf escape;
    Thread *threads;
    uint32_t thread_count;
    uint8_t *shared;
    History *history;
    uint64_t time, barrier_time;
} Machine;

_Noreturn void fail(Machine *, const Thread *, const char *kind, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void run_thread(Machine *, Thread *);
bool complete_warp_operation(Machine *, Thread *);
uint8_t *access_memory(Machine *, Thread *, uint64_t address, uint32_t size, bool write);
void check_shared_race(Machine *, Thread *, uint32_t offset, uint32_t size, bool write);
uint8_t *standin_locate(uint64_t address, uint64_t size, int device, Fault *);
uint64_t integer_operation(const Instruction *, uint64_t *registers);
uint64_t float_operation(const Instruction *, const uint64_t *registers);
int compare_floats(const Instruction *, uint64_t left, uint64_t right);
uint64_t convert(const Instruction *, uint64_t value);

/* Registers hold raw bits and may have anything above their width, so readers cut them down. */
static inline uint64_t low_bits(uint64_t value, unsigned bits) {
    return value << (64 - bits) >> (64 - bits);
}

static inline uint64_t extend(uint64_t value, unsigned kind, unsigned bits) {
    if (kind != KIND_SIGNED) return low_bits(value, bits);
    return (uint64_t)((int64_t)(value << (64 - bits)) >> (64 - bits));
}
