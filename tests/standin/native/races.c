/* Shared-memory races, found from who touched each byte and not from the values, so that the
 * order in which the threads happen to run here cannot hide one. */
#include "machine.h"

enum { NOBODY = 0xFFFF };

static bool ordered(const Thread *thread, uint32_t other, uint64_t time) {
    if (other == thread->index) return true;
    return other / WARP_SIZE == thread->index / WARP_SIZE &&
           time < thread->ordered_until[other % WARP_SIZE];
}

/* The earlier readers in the first reader's warp that nothing orders before this thread. */
static uint32_t unordered_lanes(const Thread *thread, const History *byte) {
    uint32_t first = byte->reader / WARP_SIZE * WARP_SIZE, result = 0;
    for (uint32_t lanes = byte->reader_lanes; lanes; lanes &= lanes - 1) {
        uint32_t lane = (uint32_t)__builtin_ctz(lanes);
        if (!ordered(thread, first + lane, byte->read_time)) result |= 1u << lane;
    }
    return result;
}

static void note_read(const Machine *machine, const Thread *thread, History *byte) {
    if (byte->read_time < machine->barrier_time) {
        byte->reader = (uint16_t)thread->index;
        byte->reader_lanes = 0;
        byte->reader_in_other_warp = NOBODY;
    }
    if (byte->reader / WARP_SIZE != thread->index / WARP_SIZE) {
        byte->reader_in_other_warp = (uint16_t)thread->index;
        return;
    }
    /* A write ordered after this read is also after the reads that this one is after. */
    if (byte->read_time != machine->time) byte->reader_lanes = unordered_lanes(thread, byte);
    byte->reader_lanes |= 1u << thread->index % WARP_SIZE;
    byte->read_time = machine->time;
}

static uint32_t unordered_reader(const Machine *machine, const Thread *thread,
                                 const History *byte) {
    if (byte->read_time < machine->barrier_time) return NOBODY;
    uint32_t lanes = unordered_lanes(thread, byte);
    if (!lanes) return byte->reader_in_other_warp;
    return byte->reader / WARP_SIZE * WARP_SIZE + (uint32_t)__builtin_ctz(lanes);
}

void check_shared_race(Machine *machine, Thread *thread, uint32_t offset, uint32_t size,
                       bool write) {
    for (History *byte = machine->history + offset; size; size--, byte++) {
        if (byte->write_time >= machine->barrier_time &&
            !ordered(thread, byte->writer, byte->write_time))
            fail(machine, thread, "race", "%s shared byte %u with no barrier since thread %u wrote",
                 write ? "writes" : "reads", offset, byte->writer);
        if (!write) {
            note_read(machine, thread, byte);
            continue;
        }
        uint32_t reader = unordered_reader(machine, thread, byte);
        if (reader != NOBODY)
            fail(machine, thread, "race",
                 "writes shared byte %u with no barrier since thread %u read", offset, reader);
        byte->writer = (uint16_t)thread->index;
        byte->write_time = machine->time;
    }
}
