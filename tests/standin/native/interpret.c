/* The instruction loop of one thread: control flow and data movement. */
#include "machine.h"

/* Turns an endless loop into a fault after some seconds. */
#define JUMP_LIMIT (1ull << 29)
#define OPERAND(position) registers[instruction->operand[position]]

/* Operand 0 is the address, and the values follow. */
static void transfer(Machine *machine, Thread *thread, const Instruction *instruction) {
    uint64_t *registers = thread->registers;
    uint64_t address = OPERAND(0) + (uint64_t)instruction->offset;
    if (HAS(instruction, NARROW_ADDRESS)) address = (uint32_t)address;
    uint32_t size = instruction->bits / 8, count = (uint32_t)instruction->count - 1;
    bool write = instruction->opcode == OP_STORE;
    uint8_t *host = access_memory(machine, thread, address, size * count, write);
    for (uint32_t position = 1; position <= count; position++, host += size) {
        uint64_t value = write ? OPERAND(position) : 0;
        void *target = write ? (void *)host : &value, *source = write ? (void *)&value : host;
        switch (size) { /* constant sizes become single moves */
        case 1: memcpy(target, source, 1); break;
        case 2: memcpy(target, source, 2); break;
        case 4: memcpy(target, source, 4); break;
        default: memcpy(target, source, 8);
        }
        if (!write) OPERAND(position) = extend(value, instruction->kind, instruction->bits);
    }
}

static int compare(const Instruction *instruction, uint64_t left, uint64_t right) {
    if (instruction->kind > KIND_SIGNED) return compare_floats(instruction, left, right);
    left = extend(left, instruction->kind, instruction->bits);
    right = extend(right, instruction->kind, instruction->bits);
    if (left == right) return OUTCOME_EQUAL;
    bool less = instruction->kind == KIND_SIGNED ? (int64_t)left < (int64_t)right : left < right;
    return less ? OUTCOME_LESS : OUTCOME_GREATER;
}

/* The vector is operands 1 and up in both directions. */
static void repack(const Instruction *instruction, uint64_t *registers) {
    unsigned parts = (unsigned)instruction->count - 1, width = instruction->bits / parts;
    uint64_t whole = instruction->opcode == OP_PACK ? 0 : OPERAND(0);
    for (unsigned part = 0; part < parts; part++) {
        if (instruction->opcode == OP_UNPACK) OPERAND(part + 1) = whole >> part * width;
        else whole |= low_bits(OPERAND(part + 1), width) << part * width;
    }
    if (instruction->opcode == OP_PACK) OPERAND(0) = whole;
}

void run_thread(Machine *machine, Thread *thread) {
    uint64_t *registers = thread->registers;
    const Instruction *start = machine->launch->instructions, *next = thread->next;
    while (thread->state == RUNNABLE) {
        const Instruction *instruction = thread->current = next++;
        if ((registers[instruction->guard] & 1) == HAS(instruction, NEGATED_GUARD)) continue;
        switch (instruction->opcode) {
        case OP_MOVE: OPERAND(0) = OPERAND(1); break;
        case OP_PACK:
        case OP_UNPACK: repack(instruction, registers); break;
        case OP_SELECT: OPERAND(0) = OPERAND(3) & 1 ? OPERAND(1) : OPERAND(2); break;
        case OP_LOAD:
        case OP_STORE: transfer(machine, thread, instruction); break;
        case OP_COPY_FRAME:
            memcpy(thread->frame + OPERAND(0), thread->frame + OPERAND(1), OPERAND(2));
            break;
        case OP_CALL:
            if (thread->depth == CALL_DEPTH)
                fail(machine, thread, "unsupported", "calls are nested too deeply");
            thread->returns[thread->depth++] = next;
            next = start + instruction->offset;
            break;
        case OP_BRANCH:
            if (++thread->jumps == JUMP_LIMIT) fail(machine, thread, "timeout", "endless loop");
            next = start + instruction->offset;
            break;
        case OP_RETURN:
            if (thread->depth) next = thread->returns[--thread->depth];
            else thread->state = EXITED;
            break;
        case OP_EXIT: thread->state = EXITED; break;
        case OP_TRAP: fail(machine, thread, "trap", "the kernel trapped");
        case OP_BARRIER: thread->state = AT_BARRIER; break;
        case OP_WARP_BARRIER:
        case OP_SHUFFLE:
        case OP_VOTE: thread->state = AT_WARP_OPERATION; break;
        case OP_COMPARE:
            OPERAND(0) = instruction->mode >> compare(instruction, OPERAND(1), OPERAND(2)) & 1;
            break;
        case OP_CONVERT: OPERAND(0) = convert(instruction, OPERAND(1)); break;
        case OP_CONVERT_PAIR:
            OPERAND(0) = convert(instruction, OPERAND(1)) << 16 | convert(instruction, OPERAND(2));
            break;
        case OP_ADD ... OP_BFIND: OPERAND(0) = integer_operation(instruction, registers); break;
        default: OPERAND(0) = float_operation(instruction, registers);
        }
    }
    thread->next = next;
}
