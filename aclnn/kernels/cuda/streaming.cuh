// A product that streams its weights. A team shares the depth of a tile, whose sides are SIDES.

// The first element of a tile, where `space` counts tiles.
template <int... SIDES, typename Index, int AXES>
__device__ __forceinline__ Place<Index, AXES> corner(const Space<Index, AXES> &space, Index tile) {
  constexpr int sides[] = {SIDES...};
  Place<Index, AXES> place = unravel(space, tile);
  #pragma unroll
  for (int axis = 0; axis < AXES; ++axis) place.coordinates[axis] *= sides[axis];
  place.valid = tile < space.count;
  return place;
}

// An element of a tile. One that would stick out starts at `last` instead, so it needs no test on
// any load, and what it then shares with its neighbour is not valid.
template <int... SIDES, typename Index, int AXES>
__device__ __forceinline__ Place<Index, AXES> in_tile(
    const Space<Index, AXES> &space, const Index (&last)[AXES], Index tile, unsigned element) {
  constexpr int sides[] = {SIDES...};
  Place<Index, AXES> place = corner<SIDES...>(space, tile);
  #pragma unroll
  for (int axis = AXES - 1; axis >= 0; --axis) {
    const Index own = place.coordinates[axis];
    place.coordinates[axis] = min(own, last[axis]) + (Index)(element % sides[axis]);
    if (place.coordinates[axis] < own) place.valid = 0;
    element /= sides[axis];
  }
  return place;
}

// Zero, which the compiler cannot tell. It keeps a constant plus this in a register, where it
// would spend an instruction on loading the constant itself again for each weight.
template <typename Index>
__device__ __forceinline__ unsigned opaque_zero(Index never_negative) {
  return never_negative < 0;
}

// The code goes into the mantissa of a power of two, which is then subtracted. That is exact, and
// the conversion instruction has an eighth of the rate of an addition.
__device__ __forceinline__ float byte_as_float(signed char code, unsigned opaque) {
  return __uint_as_float((unsigned char)code ^ (0x4b000080u + opaque)) - 8388736.0f;
}

// Likewise. Each position has its own power of two, which saves a shift.
__device__ __forceinline__ float nibble_as_float(int word, int position, unsigned opaque) {
  const int shift = (position & 3) * 4;
  const unsigned half = (unsigned)word >> (position & 4) * 4;
  const unsigned zero = (150u - shift) << 23 | 8u << shift;
  return __uint_as_float((half & 15u << shift) ^ (zero + opaque)) - __uint_as_float(zero);
}

__device__ __forceinline__ int as_word(const signed char (&bytes)[4]) {
  const unsigned char *each = (const unsigned char *)bytes;
  return (int)(each[0] | each[1] << 8 | each[2] << 16 | (unsigned)each[3] << 24);
}

// Each line has one term, or four of int8.
template <typename T, typename Sum, int ROWS, int COLUMNS, int TERMS>
__device__ __forceinline__ void multiply_lines(
    const T (&left)[ROWS][TERMS], const T (&right)[COLUMNS][TERMS], Sum (&sums)[ROWS * COLUMNS]) {
  #pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    #pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      Sum &sum = sums[row * COLUMNS + column];
      if constexpr (TERMS == 4) sum = __dp4a(as_word(left[row]), as_word(right[column]), sum);
      else sum = multiply_add(left[row][0], right[column][0], sum);
    }
  }
}

// A block has WIDTH teams. Neighbouring threads go the way that the weights are contiguous.
template <int THREADS, int WIDTH, bool ALONG_DEPTH>
struct StreamTeam {
  static constexpr int SIZE = THREADS / WIDTH;
  static constexpr int IN_WARP = ALONG_DEPTH ? (SIZE < 32 ? SIZE : 32) : 32 / WIDTH;
  __device__ static int tile() { return ALONG_DEPTH ? threadIdx.x / SIZE : threadIdx.x % WIDTH; }
  __device__ static int member() { return ALONG_DEPTH ? threadIdx.x % SIZE : threadIdx.x / WIDTH; }
  // Leaves each warp's sums in shared memory. Every thread of the block must call it.
  template <typename T, int PRODUCTS, int RESULTS>
  __device__ __forceinline__ static void share(T (&sums)[PRODUCTS][RESULTS]) {
    static_assert(SIZE / IN_WARP * WIDTH * sizeof(sums) <= 16384, "more than the pool holds");
    T *own = (T *)shared_pool() + (member() / IN_WARP * PRODUCTS * WIDTH + tile()) * RESULTS;
    __syncthreads();  // the block may still be reading those of its last unit
    #pragma unroll
    for (int product = 0; product < PRODUCTS; ++product) {
      #pragma unroll
      for (int at = 0; at < RESULTS; ++at) {
        T sum = sums[product][at];
        #pragma unroll
        for (int distance = 1; distance < IN_WARP; distance *= 2) {
          sum += from_lane(sum, distance * (ALONG_DEPTH ? 1 : WIDTH));
        }
        if (member() % IN_WARP == 0) own[product * WIDTH * RESULTS + at] = sum;
      }
    }
    __syncthreads();
  }
  // Over the warps, in their order. Each thread has shared `bytes`.
  template <typename T>
  __device__ __forceinline__ static T total(int at, int bytes) {
    const T *sums = (const T *)shared_pool() + at;
    T sum = sums[0];
    #pragma unroll
    for (int warp = 1; warp < SIZE / IN_WARP; ++warp) sum += sums[warp * WIDTH * bytes / sizeof(T)];
    return sum;
  }
};
