/* Integer and bit instructions. */
#include "machine.h"

#define OPERAND(position) registers[instruction->operand[position]]

static uint64_t add(const Instruction *instruction, uint64_t *registers, uint64_t left,
                    uint64_t right) {
    bool subtract = instruction->opcode == OP_SUB;
    if (!instruction->flags) return subtract ? left - right : left + right;
    if (HAS(instruction, SAT)) {
        int64_t exact = (int64_t)(subtract ? left - right : left + right);
        return (uint64_t)(exact > INT32_MAX ? INT32_MAX : exact < INT32_MIN ? INT32_MIN : exact);
    }
    unsigned bits = instruction->bits << (instruction->mode == MODE_WIDE);
    unsigned __int128 total = low_bits(left, bits), term = low_bits(right, bits);
    if (HAS(instruction, CARRY_IN)) term += registers[REGISTER_CARRY] & 1;
    total = subtract ? total - term : total + term;
    if (HAS(instruction, CARRY_OUT)) registers[REGISTER_CARRY] = total >> bits & 1;
    return (uint64_t)total;
}

static uint64_t multiply(const Instruction *instruction, uint64_t left, uint64_t right) {
    if (instruction->mode != MODE_HI) return left * right;
    if (instruction->kind == KIND_SIGNED)
        return (uint64_t)((__int128)(int64_t)left * (int64_t)right >> instruction->bits);
    return (uint64_t)((unsigned __int128)left * right >> instruction->bits);
}

static uint64_t divide(const Instruction *instruction, uint64_t left, uint64_t right) {
    bool quotient = instruction->opcode == OP_DIV;
    if (!right) return UINT64_MAX; /* unspecified, and no trap on a GPU */
    if (instruction->kind != KIND_SIGNED) return quotient ? left / right : left % right;
    if (right == UINT64_MAX) return quotient ? -left : 0; /* the host traps on minimum / -1 */
    return (uint64_t)(quotient ? (int64_t)left / (int64_t)right : (int64_t)left % (int64_t)right);
}

static uint64_t funnel_shift(const Instruction *instruction, uint64_t pair, uint32_t amount) {
    amount = !HAS(instruction, CLAMP) ? amount & 31 : amount > 32 ? 32 : amount;
    return HAS(instruction, LEFT) ? pair << amount >> 32 : pair >> amount;
}

static uint64_t permute(uint64_t pair, uint64_t selectors) {
    uint64_t result = 0;
    for (int position = 0; position < 4; position++, selectors >>= 4) {
        uint64_t byte = pair >> (selectors & 7) * 8 & 0xFF;
        if (selectors & 8) byte = byte >> 7 ? 0xFF : 0;
        result |= byte << position * 8;
    }
    return result;
}

/* `value` is already extended to 64 bits, which supplies the bits past the top of the type. */
static uint64_t extract_field(unsigned kind, uint64_t value, uint8_t start, uint8_t length) {
    if (!length) return 0;
    if (kind == KIND_SIGNED) value = (uint64_t)((int64_t)value >> (start > 63 ? 63 : start));
    else value = start > 63 ? 0 : value >> start;
    return extend(value, kind, length > 64 ? 64 : length);
}

static uint64_t insert_field(uint64_t field, uint64_t base, uint8_t start, uint8_t length) {
    if (!length || start > 63) return base;
    uint64_t mask = low_bits(UINT64_MAX, length > 64 ? 64 : length) << start;
    return (base & ~mask) | (field << start & mask);
}

static uint64_t look_up_bits(uint64_t first, uint64_t second, uint64_t third, uint64_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? first : ~first) & (row & 2 ? second : ~second) &
                      (row & 1 ? third : ~third);
    return result;
}

static uint64_t reverse_bits(uint64_t value, unsigned bits) {
    uint64_t result = 0;
    for (; bits; bits--, value >>= 1) result = result << 1 | (value & 1);
    return result;
}

static uint64_t dot_of_bytes(uint64_t left, uint64_t right) {
    int64_t sum = 0;
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(left >> shift) * (int8_t)(right >> shift);
    return (uint64_t)sum;
}

static unsigned bit_length(uint64_t value) {
    return value ? 64 - (unsigned)__builtin_clzll(value) : 0;
}

uint64_t integer_operation(const Instruction *instruction, uint64_t *registers) {
    unsigned kind = instruction->kind, bits = instruction->bits;
    uint64_t left = extend(OPERAND(1), kind, bits), right = extend(OPERAND(2), kind, bits);
    bool negative = kind == KIND_SIGNED && (int64_t)left < 0;
    uint32_t amount = (uint32_t)OPERAND(2);
    switch (instruction->opcode) {
    case OP_ADD:
    case OP_SUB: return add(instruction, registers, left, right);
    case OP_MUL: return multiply(instruction, left, right);
    case OP_MAD: return add(instruction, registers, multiply(instruction, left, right), OPERAND(3));
    case OP_AND: return left & right;
    case OP_OR: return left | right;
    case OP_XOR: return left ^ right;
    case OP_NOT: return ~left;
    case OP_CNOT: return !left;
    case OP_SHL: return amount >= bits ? 0 : left << amount;
    case OP_SHR:
        if (amount >= bits) return negative ? UINT64_MAX : 0;
        return negative ? ~(~left >> amount) : left >> amount;
    case OP_DIV:
    case OP_REM: return divide(instruction, left, right);
    case OP_MIN:
    case OP_MAX: {
        bool less = kind == KIND_SIGNED ? (int64_t)left < (int64_t)right : left < right;
        uint64_t result = less == (instruction->opcode == OP_MIN) ? left : right;
        return HAS(instruction, RELU) && (int64_t)result < 0 ? 0 : result;
    }
    case OP_ABS: return negative ? -left : left;
    case OP_NEG: return -left;
    case OP_SHF: return funnel_shift(instruction, right << 32 | left, (uint32_t)OPERAND(3));
    case OP_PRMT: return permute(right << 32 | left, OPERAND(3));
    case OP_BFE: return extract_field(kind, left, (uint8_t)amount, (uint8_t)OPERAND(3));
    case OP_BFI: return insert_field(left, right, (uint8_t)OPERAND(3), (uint8_t)OPERAND(4));
    case OP_LOP3: return look_up_bits(left, right, OPERAND(3), OPERAND(4));
    case OP_CLZ: return bits - bit_length(left);
    case OP_POPC: return (uint64_t)__builtin_popcountll(left);
    case OP_BREV: return reverse_bits(left, bits);
    case OP_DP4A: return dot_of_bytes(left, right) + OPERAND(3);
    default: { /* OP_BFIND */
        unsigned length = bit_length(negative ? ~left : left);
        return length && HAS(instruction, SHIFTAMT) ? bits - length : length - 1;
    }
    }
}
