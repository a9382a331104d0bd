// A block stages 32 keys at a time, and each warp takes HEIGHT of its columns. A lane computes one
// key's scores, and then owns every 32nd element of the sums.

// So many keys or values from `first` on, with zeros in the rest of the tile.
__device__ __forceinline__ void stage(Real (&tile)[32][HEAD + 1], const Arguments &a, const Task &task,
                                      const Operand &cache, int size, int first, int count) {
  __syncthreads();
  #pragma unroll 2
  for (int row = threadIdx.x >> 5; row < 32; row += WARPS) {
    long long page = task.batch;
    int token = task.keys.start + first + row;
    if (a.table_bytes && row < count) {
      page = a.table.entry(a.table_bytes, task.sequence, token / a.key_tokens);
      token %= a.key_tokens;
    }
    const bool exists = row < count && page >= 0 && page < a.pages;
    #pragma unroll
    for (int item = 0; item < HEAD / 32; ++item) {
      const int index = item * 32 + (threadIdx.x & 31);
      Real element = 0;
      if (exists && index < size) element = read_stored(cache.at(page, task.head, token, index));
      tile[row][index] = element;
    }
  }
  __syncthreads();
}

__device__ __forceinline__ void attend(const Arguments &a, const Task &task, int first, int stop) {
  __shared__ Real tile[32][HEAD + 1], queries[WARPS * HEIGHT][HEAD];
  const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  const Real scale = from_bits<Real>(a.scale);
  const auto [real, shift, low, high] = reach_of(a, task, first, stop);

  int tokens[HEIGHT], heads[HEIGHT];
  Real peaks[HEIGHT], totals[HEIGHT], sums[HEIGHT][HEAD / 32];
  __syncthreads();
  #pragma unroll
  for (int own = 0; own < HEIGHT; ++own) {
    const int column = first + own * WARPS + warp;
    tokens[own] = column / a.group;
    heads[own] = task.head * a.group + column % a.group;
    peaks[own] = LOWEST;
    totals[own] = 0;
    #pragma unroll
    for (int item = 0; item < HEAD / 32; ++item) {
      const int index = item * 32 + lane;
      Real element = 0;
      if (column < real && index < a.size) {
        element = read_stored(a.query.at(task.batch, heads[own], tokens[own], index)) * scale;
      }
      queries[own * WARPS + warp][index] = element;
      sums[own][item] = 0;
    }
  }

  #pragma unroll 1
  for (int block = low; block < high; block += 32) {
    const int count = min(high - block, 32), key = block + lane;
    Real weights[HEIGHT] = {};
    stage(tile, a, task, a.key, a.size, block, count);
    #pragma unroll 4
    for (int index = 0; index < a.size; ++index) {
      #pragma unroll
      for (int own = 0; own < HEIGHT; ++own) {
        weights[own] = fma(queries[own * WARPS + warp][index], tile[lane][index], weights[own]);
      }
    }
    #pragma unroll
    for (int own = 0; own < HEIGHT; ++own) {
      const bool exists = first + own * WARPS + warp < real && lane < count;
      const Real score = score_of(a, task, weights[own], exists, heads[own], tokens[own], shift, key);
      // It passes over a NaN, which reaches the total all the same.
      Real peak = fmax(peaks[own], score);
      #pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) peak = fmax(peak, from_lane(peak, distance));
      const Real base = peak == LOWEST ? 0 : peak, factor = exp(peaks[own] - base);
      weights[own] = exp(score - base);
      totals[own] = fma(totals[own], factor, weights[own]);
      peaks[own] = peak;
      #pragma unroll
      for (int item = 0; item < HEAD / 32; ++item) sums[own][item] *= factor;
    }
    stage(tile, a, task, a.value, a.value_size, block, count);
    // A block's terms are summed apart, which bounds the error of a long sum.
    Real terms[HEIGHT][HEAD / 32] = {};
    #pragma unroll 2
    for (int row = 0; row < count; ++row) {
      #pragma unroll
      for (int own = 0; own < HEIGHT; ++own) {
        const Real weight = __shfl_sync(0xffffffffu, weights[own], row);
        #pragma unroll
        for (int item = 0; item < HEAD / 32; ++item) {
          terms[own][item] = fma(weight, tile[row][item * 32 + lane], terms[own][item]);
        }
      }
    }
    #pragma unroll
    for (int own = 0; own < HEIGHT; ++own) {
      #pragma unroll
      for (int item = 0; item < HEAD / 32; ++item) sums[own][item] += terms[own][item];
    }
  }

  #pragma unroll
  for (int own = 0; own < HEIGHT; ++own) {
    Real total = totals[own];
    #pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) total += from_lane(total, distance);
    if (first + own * WARPS + warp >= stop) continue;
    Real *row = (Real *)a.result.at(task.batch, heads[own], tokens[own], task.part);
    #pragma unroll
    for (int item = 0; item < HEAD / 32; ++item) {
      if (item * 32 + lane < a.value_size) row[item * 32 + lane] = sums[own][item];
    }
    if (lane < 2) row[a.value_size + lane] = lane ? peaks[own] : total;
  }
}
