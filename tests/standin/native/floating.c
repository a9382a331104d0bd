/* Float and double instructions. The `.approx` ones use libm, so they are better than a GPU's,
 * unless a test gives `rcp` and `ex2` an error. */
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "machine.h"

#define OPERAND(position) registers[instruction->operand[position]]

typedef union { uint32_t bits; float value; } Single;
typedef union { uint64_t bits; double value; } Double;

static double reciprocal_error, power_error;

void standin_set_errors(double of_reciprocal, double of_power) {
    reciprocal_error = of_reciprocal;
    power_error = of_power;
}

static bool is_subnormal(const Instruction *instruction, double value) {
    return value != 0 && fabs(value) < (instruction->kind == KIND_F32 ? FLT_MIN : DBL_MIN);
}

static double flush(const Instruction *instruction, double value) {
    return HAS(instruction, FTZ) && is_subnormal(instruction, value) ? copysign(0, value) : value;
}

static double decode(const Instruction *instruction, uint64_t bits) {
    if (instruction->kind == KIND_F32) return flush(instruction, (Single){(uint32_t)bits}.value);
    return flush(instruction, (Double){bits}.value);
}

int compare_floats(const Instruction *instruction, uint64_t left_bits, uint64_t right_bits) {
    double left = decode(instruction, left_bits), right = decode(instruction, right_bits);
    if (left == right) return OUTCOME_EQUAL;
    return left < right ? OUTCOME_LESS : left > right ? OUTCOME_GREATER : OUTCOME_UNORDERED;
}

static double extreme(const Instruction *instruction, double left, double right) {
    if (isnan(left) || isnan(right))
        return HAS(instruction, NAN) ? NAN : isnan(left) ? right : left;
    bool less = left < right || (left == right && signbit(left)); /* -0 is below +0 */
    return less == (instruction->opcode == OP_FLOAT_MIN) ? left : right;
}

static bool test_class(const Instruction *instruction, double value) {
    switch (instruction->mode) {
    case MODE_FINITE: return isfinite(value);
    case MODE_INFINITE: return isinf(value);
    case MODE_NUMBER: return !isnan(value);
    case MODE_NOTANUMBER: return isnan(value);
    case MODE_NORMAL: return isfinite(value) && !is_subnormal(instruction, value);
    default: return is_subnormal(instruction, value);
    }
}

/* Floats are computed in double and rounded again. That is exact for + - * / and sqrt, as double
 * has over twice the digits, but not for fma. Not inlined, so that it stays between the changes
 * of rounding mode. */
__attribute__((noipa)) static double evaluate(const Instruction *instruction, double first,
                                              double second, double third) {
    bool single = instruction->kind == KIND_F32;
    double result;
    switch (instruction->opcode) {
    case OP_FLOAT_ADD: result = first + second; break;
    case OP_FLOAT_SUB: result = first - second; break;
    case OP_FLOAT_MUL: result = first * second; break;
    case OP_FLOAT_FMA:
        return single ? fmaf((float)first, (float)second, (float)third) : fma(first, second, third);
    case OP_FLOAT_DIV: /* div.approx multiplies by a reciprocal that flushes to zero */
        result = HAS(instruction, APPROX) && fabs(second) > 0x1p126 ? first * copysign(0, second)
                                                                    : first / second;
        break;
    case OP_FLOAT_MIN:
    case OP_FLOAT_MAX:
        result = extreme(instruction, first, second);
        return instruction->count == 4 ? extreme(instruction, result, third) : result;
    case OP_FLOAT_ABS: return fabs(first);
    case OP_FLOAT_NEG: return -first;
    case OP_FLOAT_RCP: result = (1 + HAS(instruction, APPROX) * reciprocal_error) / first; break;
    case OP_FLOAT_SQRT: result = sqrt(first); break;
    case OP_FLOAT_RSQRT: result = 1 / sqrt(first); break;
    case OP_FLOAT_EX2: result = exp2(first) * (first ? 1 + power_error : 1); break;
    case OP_FLOAT_LG2: result = log2(first); break;
    case OP_FLOAT_SIN: result = sin(first); break;
    case OP_FLOAT_COS: result = cos(first); break;
    default: result = tanh(first);
    }
    return single ? (float)result : result;
}

uint64_t float_operation(const Instruction *instruction, const uint64_t *registers) {
    static const int HOST_ROUNDING[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    if (instruction->opcode == OP_FLOAT_COPYSIGN) {
        uint64_t sign = 1ull << (instruction->bits - 1);
        return (OPERAND(1) & sign) | (OPERAND(2) & ~sign);
    }
    /* rcp and rsqrt.approx.ftz.f64 work on the upper 32 bits only. */
    uint64_t kept = instruction->kind == KIND_F64 && HAS(instruction, FTZ) ? ~0ull << 32 : ~0ull;
    double first = decode(instruction, OPERAND(1) & kept);
    if (instruction->opcode == OP_FLOAT_TESTP) return test_class(instruction, first);
    double second = decode(instruction, OPERAND(2)), third = decode(instruction, OPERAND(3));
    if (instruction->mode != MODE_RN) fesetround(HOST_ROUNDING[instruction->mode]);
    double result = evaluate(instruction, first, second, third);
    if (instruction->mode != MODE_RN) fesetround(FE_TONEAREST);
    result = flush(instruction, result);
    if (HAS(instruction, SAT)) result = result > 1 ? 1 : result > 0 ? result : 0;
    if (instruction->kind == KIND_F64) return (Double){.value = result}.bits & kept;
    return isnan(result) ? 0x7FFFFFFF : (Single){.value = (float)result}.bits;
}
