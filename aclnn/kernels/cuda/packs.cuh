// Moving packs. Only the first `valid` lanes touch memory, and the others read as zero.

template <typename T, int LANES>
struct Scalars {
  T lanes[LANES];
  __device__ __forceinline__ T operator[](int lane) const { return lanes[lane]; }
};

// A pack as it lies in memory. Unpacking it on use keeps the load from being waited for earlier.
template <typename T, int LANES>
struct Vector {
  static constexpr int WORDS = LANES * sizeof(T) / 4;
  unsigned words[WORDS];
  __device__ __forceinline__ T operator[](int lane) const {
    const int word = lane * sizeof(T) / 4, shift = lane * sizeof(T) % 4 * 8;
    if constexpr (sizeof(T) < 8) return from_bits<T>(words[word] >> shift);
    else return from_bits<T>((unsigned long long)words[word + 1] << 32 | words[word]);
  }
  // The lane must still be zero.
  __device__ __forceinline__ void set(int lane, T value) {
    const int word = lane * sizeof(T) / 4, shift = lane * sizeof(T) % 4 * 8;
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof(T));
    words[word] |= (unsigned)bits << shift;
    if constexpr (sizeof(T) == 8) words[word + 1] = bits >> 32;
  }
};

template <typename T>
__device__ __forceinline__ Scalars<T, 1> load_scalar(const T *from, int valid) {
  return {valid ? *from : T()};
}

// For memory that the kernel does not write. Given a branch, the compiler would move the whole
// address computation into it, once for each tap of a window.
template <typename T>
__device__ __forceinline__ T load_if(const T *from, bool guard) {
#define LOAD_IF(type, kind, bits)                                                   \
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc." type " %0, [%1]; }" \
      : "+" kind(bits) : "l"(from), "r"((unsigned)guard))
  if constexpr (sizeof(T) == 8) {
    unsigned long long bits = 0;
    LOAD_IF("u64", "l", bits);
    return from_bits<T>(bits);
  } else if constexpr (sizeof(T) == 4) {
    unsigned bits = 0;
    LOAD_IF("u32", "r", bits);
    return from_bits<T>(bits);
  } else {
    unsigned short bits = 0;
    if constexpr (sizeof(T) == 2) LOAD_IF("u16", "h", bits);
    else LOAD_IF("u8", "h", bits);
    return from_bits<T>(bits);
  }
#undef LOAD_IF
}

template <int LANES, typename T, typename Index>
__device__ __forceinline__ Scalars<T, LANES> load_strided(const T *from, Index stride, int valid) {
  Scalars<T, LANES> pack;
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    pack.lanes[lane] = lane < valid ? from[lane * stride] : T();
  }
  return pack;
}

template <int LANES, typename T>
__device__ __forceinline__ Vector<T, LANES> load_vector(const T *from, int valid) {
  Vector<T, LANES> pack = {};
  if (valid == LANES) {
    if constexpr (pack.WORDS == 1) {
      pack.words[0] = *(const unsigned *)from;
    } else if constexpr (pack.WORDS == 2) {
      const uint2 pair = *(const uint2 *)from;
      memcpy(pack.words, &pair, 8);
    } else {
      #pragma unroll
      for (int at = 0; at < pack.WORDS; at += 4) {
        const uint4 four = ((const uint4 *)from)[at / 4];
        memcpy(pack.words + at, &four, 16);
      }
    }
  } else if (valid) {
    #pragma unroll
    for (int lane = 0; lane < LANES - 1; ++lane) {
      if (lane < valid) pack.set(lane, from[lane]);
    }
  }
  return pack;
}

template <typename T, int LANES, typename Index>
__device__ __forceinline__ void store_strided(
    T *to, Index stride, const T (&values)[LANES], int valid) {
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    if (lane < valid) to[lane * stride] = values[lane];
  }
}

template <typename T, int LANES>
__device__ __forceinline__ void store_vector(T *to, const T (&values)[LANES], int valid) {
  if (valid != LANES) return store_strided(to, 1, values, valid);
  Vector<T, LANES> pack = {};
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) pack.set(lane, values[lane]);
  if constexpr (pack.WORDS == 1) {
    *(unsigned *)to = pack.words[0];
  } else if constexpr (pack.WORDS == 2) {
    *(uint2 *)to = make_uint2(pack.words[0], pack.words[1]);
  } else {
    #pragma unroll
    for (int at = 0; at < pack.WORDS / 4; ++at) {
      const unsigned *words = pack.words + 4 * at;
      ((uint4 *)to)[at] = make_uint4(words[0], words[1], words[2], words[3]);
    }
  }
}

// The word lies in the host's memory, which only a failed check touches. An earlier code stays.
__device__ __forceinline__ void report(volatile int *status, int code) {
  if (*status == 0) *status = code;
}
