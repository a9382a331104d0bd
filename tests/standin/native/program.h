/* A decoded kernel and its launch. program.py mirrors the structs and reads the enums. */
#pragma once
#include <stdint.h>

enum {
    OP_MOVE, OP_PACK, OP_UNPACK, OP_SELECT, OP_LOAD, OP_STORE, OP_COPY_FRAME,
    OP_BRANCH, OP_CALL, OP_RETURN, OP_EXIT, OP_TRAP,
    OP_BARRIER, OP_WARP_BARRIER, OP_SHUFFLE, OP_VOTE,
    OP_COMPARE, OP_CONVERT, OP_CONVERT_PAIR,
    OP_ADD, OP_SUB, OP_MUL, OP_MAD, OP_AND, OP_OR, OP_XOR, OP_NOT, OP_SHL, OP_SHR,
    OP_DIV, OP_REM, OP_MIN, OP_MAX, OP_ABS, OP_NEG, OP_CNOT, OP_SHF, OP_PRMT, OP_BFE, OP_BFI,
    OP_LOP3, OP_CLZ, OP_POPC, OP_BREV, OP_DP4A, OP_BFIND,
    OP_FLOAT_ADD, OP_FLOAT_SUB, OP_FLOAT_MUL, OP_FLOAT_FMA, OP_FLOAT_DIV, OP_FLOAT_MIN,
    OP_FLOAT_MAX, OP_FLOAT_ABS, OP_FLOAT_NEG, OP_FLOAT_COPYSIGN, OP_FLOAT_RCP, OP_FLOAT_SQRT,
    OP_FLOAT_RSQRT, OP_FLOAT_EX2, OP_FLOAT_LG2, OP_FLOAT_SIN, OP_FLOAT_COS, OP_FLOAT_TANH,
    OP_FLOAT_TESTP
};
enum { KIND_UNSIGNED, KIND_SIGNED, KIND_F16, KIND_BF16, KIND_F32, KIND_F64 };
enum { SPACE_GENERIC, SPACE_GLOBAL, SPACE_SHARED, SPACE_LOCAL, SPACE_CONST, SPACE_PARAM };
enum { STORAGE_MODULE, STORAGE_ARGUMENTS, STORAGE_BLOCK, STORAGE_THREAD };

/* Values of Instruction.mode. The first of each group is what no modifier means. */
enum { MODE_RN, MODE_RZ, MODE_RM, MODE_RP };
enum { MODE_LO, MODE_HI, MODE_WIDE };
enum { MODE_UP, MODE_DOWN, MODE_BFLY, MODE_IDX };
enum { MODE_ALL, MODE_ANY, MODE_UNI, MODE_BALLOT };
enum { MODE_FINITE, MODE_INFINITE, MODE_NUMBER, MODE_NOTANUMBER, MODE_NORMAL, MODE_SUBNORMAL };
/* A comparison's mode is the set of outcomes for which it holds. */
enum { OUTCOME_LESS, OUTCOME_EQUAL, OUTCOME_GREATER, OUTCOME_UNORDERED };

/* Bit positions in Instruction.flags. */
enum {
    FLAG_NEGATED_GUARD, FLAG_NARROW_ADDRESS, FLAG_FTZ, FLAG_SAT, FLAG_SATFINITE, FLAG_NAN,
    FLAG_RELU, FLAG_APPROX, FLAG_INTEGRAL, FLAG_CARRY_IN, FLAG_CARRY_OUT, FLAG_LEFT, FLAG_CLAMP,
    FLAG_SHIFTAMT
};
#define HAS(instruction, flag) ((instruction)->flags >> FLAG_##flag & 1)

/* The registers that every thread starts with; the first four are triples (x, y, z). */
enum {
    REGISTER_TID_X, REGISTER_TID_Y, REGISTER_TID_Z,
    REGISTER_NTID_X, REGISTER_NTID_Y, REGISTER_NTID_Z,
    REGISTER_CTAID_X, REGISTER_CTAID_Y, REGISTER_CTAID_Z,
    REGISTER_NCTAID_X, REGISTER_NCTAID_Y, REGISTER_NCTAID_Z,
    REGISTER_LANEID, REGISTER_CARRY, REGISTER_DISCARD, REGISTER_ZERO, REGISTER_ONE
};

/* Operands are register numbers in PTX order; constants live in registers too. */
typedef struct {
    uint8_t opcode, kind, bits, mode, source_kind, source_bits;
    uint16_t flags;
    int32_t count, guard, operand[10];
    int64_t offset; /* of an address, or the target of a jump */
} Instruction;

/* One variable. Its address is (index + 1) << REGION_SHIFT, plus `skew`, in every state space,
 * so that an overrun cannot land in a neighbour. */
typedef struct {
    uint32_t space, storage, offset, size, skew;
} Region;
#define REGION_SHIFT 20
#define ALLOCATION_SHIFT 40

typedef struct {
    const Instruction *instructions;
    const uint64_t *initial_registers;
    const Region *regions;
    uint8_t *module_data, *arguments;
    uint32_t register_count, region_count, frame_size, shared_size, cooperative, device;
    uint32_t grid[3], block[3];
} Launch;

typedef struct {
    const char *kind;
    uint32_t instruction, block[3], thread[3];
    char message[256];
} Fault;
