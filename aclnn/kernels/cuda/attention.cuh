// Attention that stores no scores. `attention.py` writes the constants and readers that it uses.
//
// A block has a few columns, which are the queries of a head's group, and a part of their keys. It
// stages 32 keys at a time, and each warp takes HEIGHT of the columns. A lane computes one key's
// scores, and then owns every 32nd element of the sums.

struct Operand {
  char *address;
  long long strides[4];  // in bytes
  __device__ __forceinline__ char *at(int a, int b = 0, int c = 0, int d = 0) const {
    return address + a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
  }
  // Of a tensor of integers that have so many bytes.
  __device__ __forceinline__ long long entry(int bytes, int a, int b = 0) const {
    if (bytes == 4) return *(const int *)at(a, b);
    return *(const long long *)at(a, b);
  }
};

struct Arguments {
  Operand query, key, value, bias, mask, query_lengths, key_lengths, table, result;
  unsigned long long scale;
  int scales_bias, key_heads, group, size, value_size, sequences, packed;
  int query_tokens, key_tokens, pages, most_queries, most_keys, before, after, from_end;
  int query_length_bytes, key_length_bytes, table_bytes, parts, block_columns, blocks;
};

// The tokens from `start` up to `stop` are a sequence's, and the first `length` are real.
struct Span {
  int start, length, stop;
};

__device__ __forceinline__ int clamped(long long number, int limit) {
  return number < 0 ? 0 : number > limit ? limit : (int)number;
}

// Packed tokens past the last sequence count as one more, which has no length.
__device__ __forceinline__ Span span_of(const Operand &lengths, int bytes, int number, int count,
                                        bool totals, int tokens, int longest) {
  if (!bytes) return {0, longest, tokens};
  if (number >= count) return {0, 0, tokens};
  if (!totals) return {0, clamped(lengths.entry(bytes, number), longest), tokens};
  const int start = number ? clamped(lengths.entry(bytes, number - 1), tokens) : 0;
  const int stop = clamped(lengths.entry(bytes, number), tokens);
  return {start, clamped(stop - start, longest), stop};
}

__device__ __forceinline__ int sequence_holding(const Arguments &a, int batch, int token) {
  int low = batch, high = a.packed ? a.sequences : batch;
  while (low < high) {
    const int middle = (low + high) >> 1;
    if (a.query_lengths.entry(a.query_length_bytes, middle) > token) high = middle;
    else low = middle + 1;
  }
  return low;
}

struct Task {
  int batch, head, part, sequence;
  Span queries, keys;
};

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

// The columns from `first` up to `stop`, which belong to one sequence.
__device__ __forceinline__ void attend(const Arguments &a, const Task &task, int first, int stop) {
  __shared__ Real tile[32][HEAD + 1], queries[WARPS * HEIGHT][HEAD];
  const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
  const Real scale = from_bits<Real>(a.scale);
  const int real = min(stop, (task.queries.start + task.queries.length) * a.group);
  const int shift = a.from_end * (task.keys.length - task.queries.length) - task.queries.start;
  int low = max(first / a.group + shift - a.before, 0), high = low;
  if (first < real) high = min((real - 1) / a.group + shift + a.after + 1, task.keys.length);
  // By the length and not the capacity, so that the parts stay even.
  const int share = ((max(high - low, 0) + a.parts - 1) / a.parts + 31) & -32;
  low += share * task.part;
  high = min(high, low + share);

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
      const int ahead = key - (tokens[own] + shift), query = tokens[own] - task.queries.start;
      bool sees = first + own * WARPS + warp < real && lane < count;
      sees = sees && ahead >= -a.before && ahead <= a.after;
      if (HAS_MASK && sees) sees = !*a.mask.at(task.sequence, heads[own], query, key);
      Real score = sees ? weights[own] : LOWEST;
      if (HAS_BIAS && sees) {
        const Real bias = read_bias(a.bias.at(task.sequence, heads[own], query, key));
        score += a.scales_bias ? bias * scale : bias;
      }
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

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1)
aclnn_attention(const __grid_constant__ Arguments a) {
  const int unit = blockIdx.x / a.parts, heads = unit / a.blocks;
  Task task;
  task.part = blockIdx.x % a.parts;
  task.batch = heads / a.key_heads;
  task.head = heads % a.key_heads;
  // Later queries see more keys, so they start first.
  int first = (a.blocks - 1 - unit % a.blocks) * a.block_columns;
  const int end = min(first + a.block_columns, a.query_tokens * a.group);
  #pragma unroll 1
  while (first < end) {
    const int number = task.sequence = sequence_holding(a, task.batch, first / a.group);
    task.queries = span_of(a.query_lengths, a.query_length_bytes, number, a.sequences, a.packed,
                           a.query_tokens, a.most_queries);
    task.keys = span_of(a.key_lengths, a.key_length_bytes, number, a.sequences,
                        a.packed && !a.table_bytes, a.key_tokens, a.most_keys);
    const int stop = max(min(end, task.queries.stop * a.group), first + 1);
    attend(a, task, first, stop);
    first = stop;
  }
}
