/* Runs a grid: one block at a time, and each thread until it has to wait for others. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

/* Ends the launch. A NULL format keeps the message that is already in the fault. */
void fail(Machine *machine, const Thread *thread, const char *kind, const char *format, ...) {
    Fault *fault = machine->fault;
    fault->kind = kind;
    fault->instruction = (uint32_t)(thread->current - machine->launch->instructions);
    for (int axis = 0; axis < 3; axis++) {
        fault->block[axis] = (uint32_t)thread->registers[REGISTER_CTAID_X + axis];
        fault->thread[axis] = (uint32_t)thread->registers[REGISTER_TID_X + axis];
    }
    if (format) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(fault->message, sizeof fault->message, format, arguments);
        va_end(arguments);
    }
    longjmp(machine->escape, 1);
}

static void start_thread(const Launch *launch, Thread *thread, uint32_t index,
                         const uint32_t block[3]) {
    uint32_t rest = index;
    for (int axis = 0; axis < 3; axis++) {
        thread->registers[REGISTER_TID_X + axis] = rest % launch->block[axis];
        rest /= launch->block[axis];
        thread->registers[REGISTER_NTID_X + axis] = launch->block[axis];
        thread->registers[REGISTER_CTAID_X + axis] = block[axis];
        thread->registers[REGISTER_NCTAID_X + axis] = launch->grid[axis];
    }
    thread->registers[REGISTER_LANEID] = index % WARP_SIZE;
    memset(thread->frame, 0xFF, launch->frame_size);
    thread->next = launch->instructions;
    thread->index = index;
    thread->depth = 0;
    thread->jumps = 0;
    thread->state = RUNNABLE;
}

/* Runs a warp until each of its lanes has exited or waits at a block barrier. */
static void run_warp(Machine *machine, Thread *first, Thread *end) {
    for (bool progress = true; progress;) {
        progress = false;
        for (Thread *thread = first; thread < end; thread++)
            if (thread->state == RUNNABLE) run_thread(machine, thread);
        for (Thread *thread = first; thread < end; thread++)
            if (thread->state == AT_WARP_OPERATION)
                progress |= complete_warp_operation(machine, thread);
    }
    for (Thread *thread = first; thread < end; thread++)
        if (thread->state == AT_WARP_OPERATION)
            fail(machine, thread, "shuffle", "waits for lanes that never come with the same mask");
}

/* Releases the block from its barrier; false when all the threads have exited instead. */
static bool pass_barrier(Machine *machine) {
    Thread *waiting = machine->threads, *end = waiting + machine->thread_count;
    while (waiting < end && waiting->state == EXITED) waiting++;
    if (waiting == end) return false;
    for (Thread *thread = machine->threads; thread < end; thread++) {
        if (thread->state == EXITED || thread->current != waiting->current)
            fail(machine, waiting, "barrier", "waits at a barrier while thread %u %s",
                 thread->index, thread->state == EXITED ? "has exited" : "waits at another");
        thread->state = RUNNABLE;
    }
    machine->barrier_time = ++machine->time;
    return true;
}

static void run_block(Machine *machine, const uint32_t block[3]) {
    const Launch *launch = machine->launch;
    Thread *threads = machine->threads;
    uint32_t count = machine->thread_count;
    memset(machine->shared, 0xFF, launch->shared_size);
    machine->barrier_time = ++machine->time;
    if (!launch->cooperative) { /* nothing waits, so one set of registers serves all */
        for (uint32_t index = 0; index < count; index++) {
            start_thread(launch, threads, index, block);
            run_thread(machine, threads);
        }
        return;
    }
    for (uint32_t index = 0; index < count; index++)
        start_thread(launch, &threads[index], index, block);
    do {
        for (uint32_t first = 0; first < count; first += WARP_SIZE)
            run_warp(machine, threads + first,
                     threads + (first + WARP_SIZE < count ? first + WARP_SIZE : count));
    } while (pass_barrier(machine));
}

static void run_grid(Machine *machine) {
    if (setjmp(machine->escape)) return;
    const uint32_t *grid = machine->launch->grid;
    uint32_t block[3];
    for (block[2] = 0; block[2] < grid[2]; block[2]++)
        for (block[1] = 0; block[1] < grid[1]; block[1]++)
            for (block[0] = 0; block[0] < grid[0]; block[0]++) run_block(machine, block);
}

/* Leaves fault->kind NULL when the launch ran cleanly. */
void standin_run(const Launch *launch, Fault *fault) {
    Machine machine = {.launch = launch, .fault = fault};
    machine.thread_count = launch->block[0] * launch->block[1] * launch->block[2];
    size_t live = launch->cooperative ? machine.thread_count : 1;
    size_t register_bytes = launch->register_count * sizeof(uint64_t);
    uint64_t *registers = malloc(live * register_bytes);
    uint8_t *frames = malloc(live * launch->frame_size + 1);
    machine.threads = calloc(live, sizeof(Thread));
    machine.shared = malloc(launch->shared_size + 1);
    machine.history = calloc(launch->shared_size + 1, sizeof(History));
    if (registers && frames && machine.threads && machine.shared && machine.history) {
        for (size_t index = 0; index < live; index++) {
            Thread *thread = &machine.threads[index];
            thread->registers = registers + index * launch->register_count;
            thread->frame = frames + index * launch->frame_size;
            memcpy(thread->registers, launch->initial_registers, register_bytes);
        }
        run_grid(&machine);
    } else {
        fault->kind = "internal";
        strcpy(fault->message, "the host is out of memory");
    }
    free(registers);
    free(frames);
    free(machine.threads);
    free(machine.shared);
    free(machine.history);
}
