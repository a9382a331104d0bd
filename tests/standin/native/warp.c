/* Operations on which the lanes of a warp meet: shuffles, votes and __syncwarp. */
#include "machine.h"

#define FOR_EACH_LANE(lane, mask) \
    for (uint32_t rest = (mask), lane; rest && (lane = __builtin_ctz(rest), 1); rest &= rest - 1)

static uint32_t operand(const Thread *thread, int position) {
    return (uint32_t)thread->registers[thread->current->operand[position]];
}

static uint32_t member_mask(const Thread *thread) {
    return operand(thread, thread->current->count - 1);
}

static void shuffle(Machine *machine, Thread *warp, uint32_t lanes) {
    uint32_t values[WARP_SIZE];
    FOR_EACH_LANE(lane, lanes) values[lane] = operand(&warp[lane], 2);
    FOR_EACH_LANE(lane, lanes) {
        Thread *thread = &warp[lane];
        int self = (int)lane, step = operand(thread, 3) & 31, source;
        int clamp = operand(thread, 4) & 31, segment = operand(thread, 4) >> 8 & 31;
        int limit = (self & segment) | (clamp & ~segment);
        switch (thread->current->mode) {
        case MODE_UP: source = self - step; break;
        case MODE_DOWN: source = self + step; break;
        case MODE_BFLY: source = self ^ step; break;
        default: source = (self & segment) | (step & ~segment);
        }
        bool in_range = thread->current->mode == MODE_UP ? source >= limit : source <= limit;
        if (!in_range) source = self;
        if (!(lanes >> source & 1))
            fail(machine, thread, "shuffle", "reads lane %d, which takes no part (mask 0x%08x)",
                 source, member_mask(thread));
        thread->registers[thread->current->operand[0]] = values[source];
        thread->registers[thread->current->operand[1]] = in_range;
    }
}

static void vote(Thread *warp, uint32_t lanes) {
    uint32_t ballot = 0;
    FOR_EACH_LANE(lane, lanes) ballot |= (operand(&warp[lane], 1) & 1) << lane;
    const uint32_t results[] = {[MODE_ALL] = ballot == lanes, [MODE_ANY] = ballot != 0,
                                [MODE_UNI] = ballot == lanes || !ballot, [MODE_BALLOT] = ballot};
    FOR_EACH_LANE(lane, lanes) {
        const Instruction *instruction = warp[lane].current;
        warp[lane].registers[instruction->operand[0]] = results[instruction->mode];
    }
}

/* Only __syncwarp orders memory; shuffles and votes do not. */
static void order_memory(Machine *machine, Thread *warp, uint32_t lanes) {
    uint64_t known[WARP_SIZE] = {0};
    FOR_EACH_LANE(lane, lanes) {
        for (int other = 0; other < WARP_SIZE; other++)
            if (warp[lane].ordered_until[other] > known[other])
                known[other] = warp[lane].ordered_until[other];
    }
    machine->time++;
    FOR_EACH_LANE(lane, lanes) known[lane] = machine->time;
    FOR_EACH_LANE(lane, lanes) memcpy(warp[lane].ordered_until, known, sizeof known);
}

/* Carries out the operation that `thread` waits at, if all the lanes it names have arrived. */
bool complete_warp_operation(Machine *machine, Thread *thread) {
    uint32_t own_lane = thread->index % WARP_SIZE, mask = member_mask(thread), lanes = 0;
    Thread *warp = thread - own_lane;
    if (!(mask >> own_lane & 1))
        fail(machine, thread, "shuffle", "lane %u is not in its mask 0x%08x", own_lane, mask);
    FOR_EACH_LANE(lane, mask) {
        const Thread *other = &warp[lane];
        /* PTX lets a mask name lanes that have exited. */
        if (warp->index + lane >= machine->thread_count || other->state == EXITED) continue;
        if (other->state != AT_WARP_OPERATION || member_mask(other) != mask ||
            other->current->opcode != thread->current->opcode ||
            other->current->mode != thread->current->mode)
            return false;
        lanes |= 1u << lane;
    }
    if (thread->current->opcode == OP_SHUFFLE) shuffle(machine, warp, lanes);
    else if (thread->current->opcode == OP_VOTE) vote(warp, lanes);
    else order_memory(machine, warp, lanes);
    FOR_EACH_LANE(lane, lanes) warp[lane].state = RUNNABLE;
    return true;
}
