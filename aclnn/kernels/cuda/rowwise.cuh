// Scans and sorts by a team of neighbouring threads. Every thread of the block must call them.

// `earlier`, then the values of the team's members up to this one. `earlier` takes in all of them.
template <typename Operation, int THREADS, typename T>
__device__ __forceinline__ T scan_adjacent(T value, T &earlier, int team) {
  T total = value;
  #pragma unroll 1
  for (int half = 1; half < min(team, 32); half *= 2) {
    const T other = Operation::exchange(total, half);
    if (threadIdx.x & half) value = Operation::combine(other, value);
    total = threadIdx.x & half ? Operation::combine(other, total) : Operation::combine(total, other);
  }
  if (team <= 32) {
    value = Operation::combine(earlier, value);
    earlier = Operation::combine(earlier, total);
    return value;
  }
  __shared__ T of_warp[THREADS / 32];
  const int warp = threadIdx.x / 32, warps = team / 32, first = warp & -warps;
  if (threadIdx.x % 32 == 0) of_warp[warp] = total;
  __syncthreads();
  #pragma unroll 1
  for (int each = first; each < first + warps; ++each) {
    if (each == warp) value = Operation::combine(earlier, value);
    earlier = Operation::combine(earlier, of_warp[each]);
  }
  __syncthreads();
  return value;
}

// It sorts after every other, so it stands for a word that is missing.
__device__ __forceinline__ long long last_word() {
  return ~0ull >> 1;
}

// All the sorts of a kernel share them.
template <int COUNT>
__device__ __forceinline__ long long *shared_words() {
  __shared__ long long words[COUNT];
  return words;
}

// A bitonic network over ITEMS words for each member. With MERGES, the words rise and then fall.
template <int ITEMS, bool MERGES>
__device__ __forceinline__ void sort_words(long long *words, int team, int member) {
  #pragma unroll 1
  for (int run = MERGES ? ITEMS * team / 2 : 1; run < ITEMS * team; run *= 2) {
    #pragma unroll 1
    for (int half = run; half; half /= 2) {
      // Two ascending runs meet as mirror images.
      const int bits = half == run && !MERGES ? 2 * half - 1 : half;
      __syncthreads();
      #pragma unroll
      for (int item = 0; item < ITEMS / 2; ++item) {
        const int pair = item * team + member, low = pair + (pair & -half);
        const long long first = words[low], second = words[low ^ bits];
        if (second < first) words[low] = second, words[low ^ bits] = first;
      }
    }
  }
  __syncthreads();
}
