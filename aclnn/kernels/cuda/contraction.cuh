// A matrix product in tiles. A block computes SIDE by SIDE results, and each thread 4 by 4 of them.

// DEPTH steps of one factor, for the SIDE rows or columns of a tile.
template <typename T>
struct Panel {
  static constexpr int SIDE = 64, DEPTH = 16;
  struct alignas(16) Four { T values[4]; };
  Four fours[DEPTH][SIDE / 4 + 1];  // one spare, which moves each step to other banks
};

// Room for a left and a right panel of any type. All the products of a kernel share it.
__device__ __forceinline__ void *shared_pool() {
  __shared__ Panel<double> pool[2];
  return pool;
}

template <typename T>
__device__ __forceinline__ T multiply_add(T a, T b, T sum) {
  if constexpr ((T)0.5 == (T)0) return wrapping_add(wrapping_multiply(a, b), sum);
  else return fma(a, b, sum);
}

// The place in a panel that a thread fills. It holds the row or column `line()` of the tile.
template <bool ALONG_DEPTH>
struct Cell {
  int step, slot;
  // Neighbouring threads go the way that the factor is contiguous.
  __device__ __forceinline__ Cell(int item) {
    const int position = item * 256 + threadIdx.x;
    step = ALONG_DEPTH ? position & 15 : position >> 6;
    slot = ALONG_DEPTH ? position >> 4 : position & 63;
  }
  // A thread's results lie 16 apart, so that neighbours store side by side.
  __device__ __forceinline__ int line() const { return (slot & 3) * 16 + (slot >> 2); }
  template <typename T>
  __device__ __forceinline__ T &in(Panel<T> &panel) const {
    return panel.fours[step][slot >> 2].values[slot & 3];
  }
};

// The outer axes count a batch, then `height` rows, then `width` columns. So does `tile`, in tiles.
template <typename Index, int AXES>
__device__ __forceinline__ Place<Index, AXES> locate_in_product(
    const Space<Index, AXES> &space, Index height, Index width, const Place<Index, 3> &tile,
    int down, int across) {
  const Index row = tile.coordinates[1] * 64 + down, column = tile.coordinates[2] * 64 + across;
  const bool inside = row < height && column < width;
  Place<Index, AXES> place =
      unravel(space, inside ? (tile.coordinates[0] * height + row) * width + column : 0);
  place.valid = inside;
  return place;
}

// Each pair of panels is summed apart, so that a total takes few roundings.
template <typename T>
__device__ __forceinline__ void multiply_panels(const Panel<T> *panels, T (&totals)[4][4]) {
  T sums[4][4] = {};
  #pragma unroll
  for (int step = 0; step < Panel<T>::DEPTH; ++step) {
    const auto left = panels[0].fours[step][threadIdx.x >> 4];
    const auto right = panels[1].fours[step][threadIdx.x & 15];
    #pragma unroll
    for (int at = 0; at < 16; ++at) {
      T &sum = sums[at / 4][at % 4];
      sum = multiply_add(left.values[at / 4], right.values[at % 4], sum);
    }
  }
  #pragma unroll
  for (int at = 0; at < 16; ++at) totals[at / 4][at % 4] += sums[at / 4][at % 4];
}
