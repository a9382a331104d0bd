// For a few columns, the time goes into reading the cache. A team of neighbouring threads loads a
// key and its value in packs of 16 bytes, straight into registers, for all HEIGHT columns. Each
// team has its own peaks and sums, which the block merges at the end.

constexpr int LANES = 16 / sizeof(Stored), TEAM = HEAD / LANES, TEAMS = 32 * WARPS / TEAM;
constexpr int ITEMS = 4;  // the keys that a team has in flight

using Pack = Vector<Stored, LANES>;

struct Partial {
  Real peak, total, sums[LANES];
};

// The keys `first`, `first + TEAMS` and so on. Those from `stop` on, or in no page, are zeros.
__device__ __forceinline__ void fetch(Pack (&keys)[ITEMS], Pack (&values)[ITEMS], const Arguments &a,
                                      const Task &task, int first, int stop, int index) {
  int pages[ITEMS], tokens[ITEMS];
  #pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    pages[item] = first + item * TEAMS < stop ? task.batch : -1;
    tokens[item] = task.keys.start + first + item * TEAMS;
  }
  if (a.table_bytes) {
    #pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      if (pages[item] < 0) continue;
      const long long page = a.table.entry(a.table_bytes, task.sequence, tokens[item] / a.key_tokens);
      pages[item] = page >= 0 && page < a.pages ? page : -1;
      tokens[item] %= a.key_tokens;
    }
  }
  #pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const auto load = [&](const Operand &cache, int size) {
      const Stored *row = (const Stored *)cache.at(pages[item], task.head, tokens[item]);
      return load_vector<LANES>(row + index, pages[item] >= 0 && index < size ? LANES : 0);
    };
    keys[item] = load(a.key, a.size);
    values[item] = load(a.value, a.value_size);
  }
}

__device__ __forceinline__ Real product_of(const Real (&query)[LANES], const Pack &key) {
  Real sum = 0;
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) sum = fma(query[lane], widened(key[lane]), sum);
  #pragma unroll
  for (int distance = 1; distance < TEAM; distance *= 2) sum += from_lane(sum, distance);
  return sum;
}

__device__ __forceinline__ void take(Partial &partial, const Real (&scores)[ITEMS],
                                     const Pack (&values)[ITEMS]) {
  // It passes over a NaN, which reaches the total all the same.
  Real peak = partial.peak;
  #pragma unroll
  for (int item = 0; item < ITEMS; ++item) peak = fmax(peak, scores[item]);
  const Real base = peak == LOWEST ? 0 : peak, factor = exp(partial.peak - base);
  // These terms are summed apart, which bounds the error of a long sum.
  Real total = 0, terms[LANES] = {};
  #pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const Real weight = exp(scores[item] - base);
    total += weight;
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      terms[lane] = fma(weight, widened(values[item][lane]), terms[lane]);
    }
  }
  partial.peak = peak;
  partial.total = fma(partial.total, factor, total);
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    partial.sums[lane] = fma(partial.sums[lane], factor, terms[lane]);
  }
}

// Writes one column's sums, total and peak. Every thread of the block must call it.
__device__ __forceinline__ void merge(Real *row, int size, const Partial &partial) {
  __shared__ Real peaks[TEAMS], shares[TEAMS][HEAD + 1];
  const int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;
  if (member == 0) peaks[team] = partial.peak;
  __syncthreads();
  Real peak = LOWEST;
  #pragma unroll 4
  for (int other = 0; other < TEAMS; ++other) peak = fmax(peak, peaks[other]);
  const Real factor = exp(partial.peak - (peak == LOWEST ? 0 : peak));
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) {
    shares[team][member * LANES + lane] = partial.sums[lane] * factor;
  }
  if (member == 0) shares[team][HEAD] = partial.total * factor;
  __syncthreads();
  #pragma unroll 1
  for (int index = threadIdx.x; index <= size; index += 32 * WARPS) {
    Real sum = 0;
    #pragma unroll 4
    for (int other = 0; other < TEAMS; ++other) sum += shares[other][index < size ? index : HEAD];
    row[index] = sum;
  }
  if (threadIdx.x == 0) row[size + 1] = peak;
}

__device__ __forceinline__ void attend(const Arguments &a, const Task &task, int first, int stop) {
  const int team = threadIdx.x / TEAM, index = threadIdx.x % TEAM * LANES;
  const auto [real, shift, low, high] = reach_of(a, task, first, stop);

  int tokens[HEIGHT], heads[HEIGHT];
  Real queries[HEIGHT][LANES] = {};
  Partial partials[HEIGHT];
  #pragma unroll
  for (int own = 0; own < HEIGHT; ++own) {
    tokens[own] = (first + own) / a.group;
    heads[own] = task.head * a.group + (first + own) % a.group;
    partials[own] = {LOWEST};
    if (first + own >= real || index >= a.size) continue;
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      const char *address = a.query.at(task.batch, heads[own], tokens[own], index + lane);
      queries[own][lane] = read_stored(address) * from_bits<Real>(a.scale);
    }
  }

  #pragma unroll 1
  for (int block = low; block < high; block += ITEMS * TEAMS) {
    Pack keys[ITEMS], values[ITEMS];
    fetch(keys, values, a, task, block + team, high, index);
    #pragma unroll
    for (int own = 0; own < HEIGHT; ++own) {
      Real scores[ITEMS];
      #pragma unroll
      for (int item = 0; item < ITEMS; ++item) {
        const int key = block + team + item * TEAMS;
        const Real product = product_of(queries[own], keys[item]);
        const bool exists = first + own < real && key < high;
        scores[item] = score_of(a, task, product, exists, heads[own], tokens[own], shift, key);
      }
      take(partials[own], scores, values);
    }
  }

  #pragma unroll
  for (int own = 0; own < HEIGHT; ++own) {
    if (first + own >= stop) break;
    merge((Real *)a.result.at(task.batch, heads[own], tokens[own], task.part), a.value_size,
          partials[own]);
  }
}
