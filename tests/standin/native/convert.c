/* `cvt` between every pair of types, in integer arithmetic so that it rounds exactly once. */
#include "machine.h"

/* A finite number is significand * 2^exponent. */
typedef struct {
    bool negative, infinite, nan;
    uint64_t significand;
    int exponent;
} Number;

typedef struct {
    int fraction_bits, exponent_bits;
} Format;

static const Format FORMATS[] = {
    [KIND_F16] = {10, 5}, [KIND_BF16] = {7, 8}, [KIND_F32] = {23, 8}, [KIND_F64] = {52, 11}};

/* The exponent of the smallest subnormal. */
static int least_exponent(Format format) {
    return 2 - (1 << (format.exponent_bits - 1)) - format.fraction_bits;
}

static Number unpack(const Instruction *instruction, uint64_t bits) {
    unsigned kind = instruction->source_kind;
    bits = extend(bits, kind, instruction->source_bits);
    if (kind <= KIND_SIGNED) {
        bool negative = kind == KIND_SIGNED && (int64_t)bits < 0;
        return (Number){.negative = negative, .significand = negative ? -bits : bits};
    }
    Format format = FORMATS[kind];
    int top = (1 << format.exponent_bits) - 1, field = (int)(bits >> format.fraction_bits) & top;
    Number number = {.negative = bits >> (instruction->source_bits - 1),
                     .significand = low_bits(bits, format.fraction_bits),
                     .exponent = least_exponent(format)};
    if (field == top) {
        number.nan = number.significand != 0;
        number.infinite = !number.nan;
    } else if (field) {
        number.significand |= 1ull << format.fraction_bits;
        number.exponent += field - 1;
    } else if (kind == KIND_F32 && HAS(instruction, FTZ)) {
        number.significand = 0;
    }
    return number;
}

static bool rounds_outward(unsigned mode, bool negative) {
    return mode == (negative ? MODE_RM : MODE_RP);
}

/* Rounds to a multiple of 2^exponent. */
static Number round_at(Number number, int exponent, unsigned mode) {
    int shift = exponent - number.exponent;
    if (shift <= 0) return number;
    unsigned __int128 unit = (unsigned __int128)1 << (shift > 65 ? 65 : shift);
    unsigned __int128 rest = number.significand & (unit - 1);
    uint64_t kept = shift > 63 ? 0 : number.significand >> shift;
    if (mode == MODE_RN) kept += rest > unit / 2 || (rest == unit / 2 && kept & 1);
    else kept += rest && rounds_outward(mode, number.negative);
    number.significand = kept;
    number.exponent = exponent;
    return number;
}

static uint64_t pack_integer(const Instruction *instruction, Number number) {
    unsigned bits = instruction->bits, is_signed = instruction->kind == KIND_SIGNED;
    /* PTX defines NaN to give zero, except for the top bit when either side has 64 bits. */
    if (number.nan) {
        bool wide = bits == 64 || instruction->source_bits == 64;
        return wide ? extend(1ull << (bits - 1), instruction->kind, bits) : 0;
    }
    uint64_t limit = low_bits(UINT64_MAX, bits - is_signed);
    if (number.negative) limit = is_signed ? limit + 1 : 0;
    unsigned __int128 magnitude = number.significand;
    magnitude <<= number.exponent > 64 ? 64 : number.exponent;
    if (number.infinite || magnitude > limit) magnitude = limit;
    return (uint64_t)(number.negative ? -magnitude : magnitude);
}

static uint64_t pack_float(const Instruction *instruction, Number number) {
    Format format = FORMATS[instruction->kind];
    uint64_t sign = 1ull << (instruction->bits - 1), magnitude = 0;
    uint64_t infinity = low_bits(UINT64_MAX, format.exponent_bits) << format.fraction_bits;
    if (number.nan) return HAS(instruction, SAT) ? 0 : sign - 1;
    if (number.negative && (HAS(instruction, SAT) || HAS(instruction, RELU))) return 0;
    if (number.infinite) {
        magnitude = infinity;
    } else if (number.significand) {
        int length = 64 - __builtin_clzll(number.significand), least = least_exponent(format);
        int exponent = number.exponent + length - 1 - format.fraction_bits;
        if (exponent < least) exponent = least;
        number = round_at(number, exponent, instruction->mode);
        /* The leading bit, and a carry out of rounding, add themselves to the exponent field. */
        magnitude = ((uint64_t)(exponent - least) << format.fraction_bits) +
                    (number.significand << (number.exponent - exponent));
        bool overflows =
            instruction->mode == MODE_RN || rounds_outward(instruction->mode, number.negative);
        if (magnitude >= infinity) magnitude = overflows ? infinity : infinity - 1;
    }
    uint64_t one = low_bits(UINT64_MAX, format.exponent_bits - 1) << format.fraction_bits;
    if (HAS(instruction, SAT) && magnitude > one) magnitude = one;
    if (HAS(instruction, SATFINITE) && magnitude == infinity) magnitude--;
    if (HAS(instruction, FTZ) && instruction->kind == KIND_F32 && !(magnitude & infinity))
        magnitude = 0;
    return magnitude | (number.negative ? sign : 0);
}

uint64_t convert(const Instruction *instruction, uint64_t value) {
    bool to_integer = instruction->kind <= KIND_SIGNED;
    if (to_integer && instruction->source_kind <= KIND_SIGNED && !HAS(instruction, SAT)) {
        value = extend(value, instruction->source_kind, instruction->source_bits);
        return extend(value, instruction->kind, instruction->bits);
    }
    Number number = unpack(instruction, value);
    if (HAS(instruction, INTEGRAL)) number = round_at(number, 0, instruction->mode);
    return to_integer ? pack_integer(instruction, number) : pack_float(instruction, number);
}
