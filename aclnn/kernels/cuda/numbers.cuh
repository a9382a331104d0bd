// Conversions and exact arithmetic. A 16-bit float is held as its bits, which needs no header.

using float16 = unsigned short;

using bfloat16 = unsigned short;

template <typename T, typename Bits>
__device__ __forceinline__ T from_bits(Bits bits) {
  static_assert(sizeof(T) <= sizeof(Bits), "too few bits");
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

__device__ __forceinline__ float from_float16(float16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
}

__device__ __forceinline__ float16 to_float16(float x) {
  float16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
}

__device__ __forceinline__ float from_bfloat16(bfloat16 x) {
  return __uint_as_float((unsigned)x << 16);
}

__device__ __forceinline__ bfloat16 to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  bfloat16 result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(x));
  return result;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Converting a pair is quicker than converting one, and leaves the bits in place.
__device__ __forceinline__ float round_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
  return __uint_as_float(pair);
#else
  return from_bfloat16(to_bfloat16(x));
#endif
}

// Such that rounding the result to fewer bits equals rounding x once.
__device__ __forceinline__ float round_to_odd(double x) {
  const float truncated = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(truncated) | (truncated != x));
}

// Truncates, and gives 0 for NaN.
template <typename T, typename Float>
__device__ __forceinline__ T saturate(Float x) {
  constexpr bool IS_SIGNED = (T)-1 < (T)1;
  constexpr T HIGHEST = (T)(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED));
  constexpr T LOWEST = IS_SIGNED ? -HIGHEST - 1 : 0;
  return x != x ? 0 : x <= (Float)LOWEST ? LOWEST : x >= (Float)HIGHEST ? HIGHEST : (T)x;
}

// NaN in either operand wins, and a tie gives the first.
template <typename T>
__device__ __forceinline__ T maximum(T a, T b) {
  return a < b || b != b ? b : a;
}

// NaN in either operand wins, and a tie gives the first.
template <typename T>
__device__ __forceinline__ T minimum(T a, T b) {
  return a > b || b != b ? b : a;
}

// As `maximum`, but a tie may give either.
template <typename T>
__device__ __forceinline__ T larger(T a, T b) {
  return maximum(a, b);
}
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// As `minimum`, but a tie may give either.
template <typename T>
__device__ __forceinline__ T smaller(T a, T b) {
  return minimum(a, b);
}
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// Signed overflow is undefined, so integers that may wrap are unsigned while they do.
template <typename T>
__device__ __forceinline__ auto as_unsigned(T x) {
  if constexpr (sizeof(T) == 8) return (unsigned long long)x;
  else return (unsigned)x;
}

template <typename T>
__device__ __forceinline__ bool is_within(T x, T limit) {
  return as_unsigned(x) < as_unsigned(limit);
}

template <typename T, int SIZE>
struct Entries {
  static constexpr int WORDS = (SIZE * sizeof(T) + 7) / 8;
  union {
    unsigned long long words[WORDS];
    T values[SIZE];
  };
};

// Arguments lie in constant memory, which would serve a warp's different entries in turn.
template <typename T, int SIZE>
__device__ __forceinline__ void share_entries(Entries<T, SIZE> &shared, const Entries<T, SIZE> &given) {
  __syncthreads();  // the block may still be reading them for its last unit
  for (int word = threadIdx.x; word < Entries<T, SIZE>::WORDS; word += blockDim.x)
    shared.words[word] = given.words[word];
  __syncthreads();
}

// A lane past the end of a tensor holds no real index, and must stay inside the table too.
template <typename T, int SIZE, typename Index>
__device__ __forceinline__ T look_up(const T (&table)[SIZE], Index index) {
  return table[min((unsigned)index, SIZE - 1u)];
}

template <typename T>
__device__ __forceinline__ T wrapping_add(T a, T b) {
  return (T)(as_unsigned(a) + as_unsigned(b));
}

template <typename T>
__device__ __forceinline__ T wrapping_subtract(T a, T b) {
  return (T)(as_unsigned(a) - as_unsigned(b));
}

template <typename T>
__device__ __forceinline__ T wrapping_multiply(T a, T b) {
  return (T)(as_unsigned(a) * as_unsigned(b));
}

template <typename T>
__device__ __forceinline__ T wrapping_negate(T x) {
  return (T)(0 - as_unsigned(x));
}

template <typename T>
__device__ __forceinline__ T wrapping_abs(T x) {
  return x > 0 ? x : wrapping_negate(x);
}

template <typename T>
__device__ __forceinline__ T wrapping_shift(T x, T places) {
  return (T)(as_unsigned(x) << places);
}

// It rounds towards 0, and a divisor of 0 gives 0.
template <typename T>
__device__ __forceinline__ T wrapping_divide(T x, T y) {
  if ((long long)y == -1) return wrapping_negate(x);
  return y ? (T)(x / y) : (T)0;
}

// By squaring. A negative exponent counts only by its parity, for a base of 1 or -1.
template <typename T>
__device__ __forceinline__ T wrapping_power(T base, T exponent) {
  if ((long long)exponent < 0) return base == 1 || base == (T)-1 ? (exponent & 1 ? base : 1) : 0;
  T result = 1;
  for (; exponent; exponent >>= 1, base = wrapping_multiply(base, base)) {
    if (exponent & 1) result = wrapping_multiply(result, base);
  }
  return result;
}
