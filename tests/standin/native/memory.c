/* Device allocations, and the bounds and alignment checks on every access. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "machine.h"

typedef struct {
    uint8_t *host; /* NULL once freed */
    uint64_t size;
    int device;
    bool lazy;
} Allocation;

/* Numbers are never reused, so use after free shows. Host addresses fall below the first. */
enum { FIRST_ALLOCATION = 256, ALLOCATION_LIMIT = 1 << 22 };
static Allocation allocations[ALLOCATION_LIMIT];
static uint64_t next_allocation = FIRST_ALLOCATION;

uint64_t standin_allocate(uint64_t size, int device, int lazy) {
    if (next_allocation == ALLOCATION_LIMIT || size >> (ALLOCATION_SHIFT - 1)) return 0;
    int sharing = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *host = lazy ? mmap(NULL, size, PROT_READ | PROT_WRITE, sharing, -1, 0) : malloc(size);
    if (!host || host == MAP_FAILED) return 0;
    if (!lazy) memset(host, 0xFF, size); /* NaN in every float type */
    allocations[next_allocation] = (Allocation){host, size, device, lazy};
    return next_allocation++ << ALLOCATION_SHIFT;
}

void standin_free(uint64_t address) {
    Allocation *allocation = &allocations[address >> ALLOCATION_SHIFT];
    if (allocation->lazy) munmap(allocation->host, allocation->size);
    else free(allocation->host);
    allocation->host = NULL;
}

#define REJECT(fault_kind, ...) \
    (fault->kind = fault_kind, snprintf(fault->message, sizeof fault->message, __VA_ARGS__), NULL)

/* The host memory behind a device range, or NULL with `fault` filled in. Device -1 is any. */
uint8_t *standin_locate(uint64_t address, uint64_t size, int device, Fault *fault) {
    /* Round to the nearest, so that an underrun is blamed on the allocation it came from. */
    uint64_t number = (address + (1ull << (ALLOCATION_SHIFT - 1))) >> ALLOCATION_SHIFT;
    if (number < FIRST_ALLOCATION || number >= next_allocation)
        return REJECT("bounds", "0x%" PRIx64 " is not a device address", address);
    const Allocation *allocation = &allocations[number];
    uint64_t offset = address - (number << ALLOCATION_SHIFT);
    if (!allocation->host) return REJECT("bounds", "0x%" PRIx64 " was freed", address);
    if (offset > allocation->size || size > allocation->size - offset)
        return REJECT("bounds",
                      "%" PRIu64 " bytes at offset %" PRId64 " of a global allocation of %" PRIu64,
                      size, (int64_t)offset, allocation->size);
    if (device >= 0 && device != allocation->device)
        return REJECT("context", "device %d uses memory of device %d", device, allocation->device);
    return allocation->host + offset;
}

static const char *const SPACE_NAMES[] = {"generic", "global", "shared", "local", "const", "param"};

static void check_space(Machine *machine, Thread *thread, unsigned actual) {
    unsigned expected = thread->current->mode;
    if (expected != SPACE_GENERIC && expected != actual)
        fail(machine, thread, "bounds", "a %s access to a %s address", SPACE_NAMES[expected],
             SPACE_NAMES[actual]);
}

static uint8_t *access_variable(Machine *machine, Thread *thread, uint64_t address, uint32_t size,
                                bool write) {
    const Launch *launch = machine->launch;
    uint64_t number = (address + (1 << (REGION_SHIFT - 1))) >> REGION_SHIFT;
    if (number == 0 || number > launch->region_count)
        fail(machine, thread, "bounds", "0x%" PRIx64 " is not a device address", address);
    const Region *region = &launch->regions[number - 1];
    check_space(machine, thread, region->space);
    int64_t offset = (int64_t)(address - (number << REGION_SHIFT) - region->skew);
    if (offset < 0 || offset + size > region->size)
        fail(machine, thread, "bounds", "%u bytes at offset %" PRId64 " of a %s variable of %u",
             size, offset, SPACE_NAMES[region->space], region->size);
    if (write && (region->space == SPACE_CONST || region->storage == STORAGE_ARGUMENTS))
        fail(machine, thread, "bounds", "a write to %s memory", SPACE_NAMES[region->space]);
    offset += region->offset;
    switch (region->storage) {
    case STORAGE_MODULE: return launch->module_data + offset;
    case STORAGE_ARGUMENTS: return launch->arguments + offset;
    case STORAGE_THREAD: return thread->frame + offset;
    default:
        check_shared_race(machine, thread, (uint32_t)offset, size, write);
        return machine->shared + offset;
    }
}

uint8_t *access_memory(Machine *machine, Thread *thread, uint64_t address, uint32_t size,
                       bool write) {
    if (address & (size - 1))
        fail(machine, thread, "alignment", "%u bytes at 0x%" PRIx64, size, address);
    if (address >> 32 == 0) return access_variable(machine, thread, address, size, write);
    uint8_t *host = standin_locate(address, size, (int)machine->launch->device, machine->fault);
    if (!host) fail(machine, thread, machine->fault->kind, NULL);
    check_space(machine, thread, SPACE_GLOBAL);
    return host;
}
