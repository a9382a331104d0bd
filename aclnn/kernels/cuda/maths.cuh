// The maths functions for which CUDA's own will not do.

// Correctly rounded, where rsqrtf may be two units off.
__device__ __forceinline__ float inverse_root(float x) { return __frsqrt_rn(x); }

__device__ __forceinline__ double inverse_root(double x) { return rsqrt(x); }

// log10f rounds the whole natural logarithm before it scales it, and has twice this error.
__device__ __forceinline__ float decimal_log(float x) {
  int exponent;
  const float mantissa = frexpf(x, &exponent);
  const bool is_low = mantissa < 0.70710678f;
  const float twos = exponent - is_low, rest = logf(is_low ? 2.0f * mantissa : mantissa);
  return fmaf(twos, 0.30102998f, fmaf(rest, 0.43429448f, twos * 1.5481334e-08f));
}

__device__ __forceinline__ double decimal_log(double x) { return log10(x); }

// Within one unit in the last place. It takes and gives no subnormal number.
__device__ __forceinline__ float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within two units, likewise.
__device__ __forceinline__ float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float estimate_div(float x, float y) { return x * quick_reciprocal(y); }

// Squaring reaches the subnormal numbers, which bfloat16 has too.
__device__ __forceinline__ float estimate_exp(float x) {
  const float root = quick_exp2(x * 0.72134752f);
  return root * root;
}

// The tail beyond a is exp(-a^2 / 2) P(u), where u = 1 / (a + 3.75). P is a minimax polynomial,
// with a relative error of 8e-7 up to a = 14.5, past which float32 has no tail.
__device__ __forceinline__ float estimate_normal_cdf(float x) {
  const float u = quick_reciprocal(fabsf(x) + 3.75f), root = quick_exp2(x * x * -0.36067376f);
  float series = fmaf(-682.2967f, u, 507.49005f);
  series = fmaf(series, u, -38.03564f);
  series = fmaf(series, u, 26.375265f);
  series = fmaf(series, u, 4.5656614f);
  series = fmaf(series, u, 1.5183656f);
  series = fmaf(series, u, 0.39862776f);
  const float tail = series * u * root * root;
  return x < 0.0f ? tail : 1.0f - tail;
}

// normcdff is so long that GELU would wait for arithmetic rather than for memory. Here the
// tail beyond a is exp(-a^2 / 2) P(t), where P is a minimax polynomial and t = a / (a + 4).
__device__ __forceinline__ float normal_cdf(float x) {
  const float size = fabsf(x) > 15.0f ? 15.0f : fabsf(x);
  const float t = size * quick_reciprocal(size + 4.0f);
  constexpr float SCALE = 0x1p-32f;
  float scaled = -0.03622723f * SCALE;
  scaled = fmaf(scaled, t, 0.11788125f * SCALE);
  scaled = fmaf(scaled, t, -0.06106793f * SCALE);
  scaled = fmaf(scaled, t, -0.19846085f * SCALE);
  scaled = fmaf(scaled, t, 0.10419025f * SCALE);
  scaled = fmaf(scaled, t, 0.87166023f * SCALE);
  scaled = fmaf(scaled, t, -2.1064568f * SCALE);
  scaled = fmaf(scaled, t, 2.4042232f * SCALE);
  scaled = fmaf(scaled, t, -1.5957689f * SCALE);
  scaled = fmaf(scaled, t, 0.5f * SCALE);
  // 2^32 times the exponential is never subnormal where it matters, so one instruction gives it.
  const float square = size * size, exponent = fmaf(square, -0.72134752f, 32.0f);
  const float power = quick_exp2(exponent);
  // It would magnify the roundings of its argument, so what they lost is put back.
  const float lost = fmaf(fmaf(square, -0.72134752f, 32.0f - exponent), 0.69314718f,
                          fmaf(size, size, -square) * -0.5f);
  const float tail = power * fmaf(scaled, lost, scaled);
  return x < 0.0f ? tail : 1.0f - tail;
}

__device__ __forceinline__ double normal_cdf(double x) { return normcdf(x); }

// The bits of 2 / pi, after a word of zeros that stands for its integer part.
__device__ const unsigned long long TWO_OVER_PI[20] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
};

// quadrant * pi / 2 + rest, with rest within about pi / 4 of zero.
template <typename T>
struct Angle {
  T rest;
  int quadrant;
};

// Payne and Hanek's reduction. CUDA's own keeps an array on the stack, and this needs only the 192
// bits of 2 / pi that decide the product's last two integer bits and its fraction.
__device__ __noinline__ Angle<double> reduce_large_angle(double x) {
  using Word = unsigned long long;
  const Word bits = __double_as_longlong(x);
  const int exponent = bits >> 52 & 0x7ff;
  if (exponent == 0x7ff) return {x - x, 0};
  const Word mantissa = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  const int first = exponent - 1075 - 2 + 64, shift = first % 64;
  const Word *words = TWO_OVER_PI + first / 64;
  const auto window = [&](int at) {
    return words[at] << shift | words[at + 1] >> 1 >> (63 - shift);
  };
  const Word carried = __umul64hi(mantissa, window(2));
  const Word low = mantissa * window(1) + carried;
  const Word high = mantissa * window(0) + __umul64hi(mantissa, window(1)) + (low < carried);
  // Read as signed, the fraction is the distance from the nearest quadrant, in units of 2^-64.
  const int quadrant = (high + (1ull << 61)) >> 62;
  const long long fraction = high << 2 | low >> 62;
  const double head = (double)fraction;
  const double tail = (double)(fraction - __double2ll_rz(head)) + (double)(low << 2) * 0x1p-64;
  const double small = fma(head, 6.123233995736766e-17, tail * 1.5707963267948966);
  const double rest = fma(head, 1.5707963267948966, small) * 0x1p-64;
  return x < 0 ? Angle<double>{-rest, -quadrant} : Angle<double>{rest, quadrant};
}

__device__ __forceinline__ Angle<float> reduce_angle(float x) {
  if (fabsf(x) > 0x1p16f) {
    const Angle<double> angle = reduce_large_angle(x);
    return {(float)angle.rest, angle.quadrant};
  }
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const float shifted = fmaf(x, 0.63661975f, 0x1.8p23f), turns = shifted - 0x1.8p23f;
  const float rest = fmaf(turns, 4.371138828673793e-08f, fmaf(turns, -1.5707963705062866f, x));
  return {fmaf(turns, 1.7151245100058819e-15f, rest), __float_as_int(shifted) & 3};
}

__device__ __forceinline__ Angle<double> reduce_angle(double x) {
  if (fabs(x) > 0x1p30) return reduce_large_angle(x);
  const double shifted = fma(x, 0.6366197723675814, 0x1.8p52), turns = shifted - 0x1.8p52;
  const double rest = fma(turns, -6.123233995736766e-17, fma(turns, -1.5707963267948966, x));
  return {fma(turns, 1.4973849048591698e-33, rest), __double2loint(shifted) & 3};
}

// (sin x - x) / x^3, of x^2 for x within pi / 4. The series are minimax polynomials.
__device__ __forceinline__ float sine_series(float x) {
  float result = -0.00019502108326153748f;
  result = fmaf(result, x, 0.008332063620536635f);
  result = fmaf(result, x, -0.16666653073846924f);
  return result;
}

__device__ __forceinline__ double sine_series(double x) {
  double result = 1.5889654879266266e-10;
  result = fma(result, x, -2.505063540040641e-08);
  result = fma(result, x, 2.7557312912201403e-06);
  result = fma(result, x, -0.00019841269827575083);
  result = fma(result, x, 0.008333333333319648);
  result = fma(result, x, -0.1666666666666662);
  return result;
}

// (cos x - 1 + x^2 / 2) / x^4, likewise.
__device__ __forceinline__ float cosine_series(float x) {
  float result = 2.4423846171835034e-05f;
  result = fmaf(result, x, -0.001388724229499747f);
  result = fmaf(result, x, 0.04166664436696168f);
  return result;
}

__device__ __forceinline__ double cosine_series(double x) {
  double result = -1.1355200452794037e-11;
  result = fma(result, x, 2.0875638719168544e-09);
  result = fma(result, x, -2.7557313742053944e-07);
  result = fma(result, x, 2.4801587287418148e-05);
  result = fma(result, x, -0.0013888888888870911);
  result = fma(result, x, 0.04166666666666658);
  return result;
}

// sin(x + quarter_turns * pi / 2)
template <typename T>
__device__ __forceinline__ T turned_sine(T x, int quarter_turns) {
  const Angle<T> angle = reduce_angle(x);
  const int quadrant = angle.quadrant + quarter_turns;
  const T square = angle.rest * angle.rest;
  const T odd = fma(angle.rest * square, sine_series(square), angle.rest);
  const T even = fma(fma(cosine_series(square), square, (T)-0.5), square, (T)1);
  const T result = quadrant & 1 ? even : odd;
  return quadrant & 2 ? -result : result;
}

template <typename T>
__device__ __forceinline__ T sine(T x) {
  const T result = turned_sine(x, 0);
  return x == 0 ? x : result;  // keeps the sign of -0
}

template <typename T>
__device__ __forceinline__ T cosine(T x) {
  return turned_sine(x, 1);
}

template <typename T>
__device__ __forceinline__ T tangent(T x) {
  const Angle<T> angle = reduce_angle(x);
  const T square = angle.rest * angle.rest;
  const T odd = fma(angle.rest * square, sine_series(square), angle.rest);
  const T even = fma(fma(cosine_series(square), square, (T)-0.5), square, (T)1);
  const bool inverts = angle.quadrant & 1;
  return x == 0 ? x : (inverts ? -even : odd) / (inverts ? odd : even);
}

struct RandomBits {
  long long low, high;
};

// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw.
__device__ __forceinline__ RandomBits philox(long long index, long long offset, long long seed) {
  using Wide = unsigned long long;
  unsigned a = index, b = index >> 32, c = offset, d = offset >> 32;
#pragma unroll
  for (unsigned turn = 0; turn < 10; ++turn) {
    const Wide first = (Wide)a * 0xD2511F53u, second = (Wide)c * 0xCD9E8D57u;
    a = (unsigned)(second >> 32) ^ b ^ ((unsigned)seed + turn * 0x9E3779B9u);
    c = (unsigned)(first >> 32) ^ d ^ ((unsigned)(seed >> 32) + turn * 0xBB67AE85u);
    b = second;
    d = first;
  }
  return {(long long)((Wide)b << 32 | a), (long long)((Wide)d << 32 | c)};
}
