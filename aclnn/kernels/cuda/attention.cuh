// Attention that stores no scores. `attention.py` writes the constants and readers that it uses.
//
// A block has a few columns, which are the queries of a head's group, and a part of their keys.
// `attention_tiles.cuh` or `attention_decoding.cuh` follows this file, and defines `attend`.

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

// Columns from `real` on lie past their sequence's length. A token plus `shift` is its own key,
// and the block has the keys from `low` up to `high`.
struct Reach {
  int real, shift, low, high;
};

__device__ __forceinline__ Reach reach_of(const Arguments &a, const Task &task, int first, int stop) {
  const int real = min(stop, (task.queries.start + task.queries.length) * a.group);
  const int shift = a.from_end * (task.keys.length - task.queries.length) - task.queries.start;
  int low = max(first / a.group + shift - a.before, 0), high = low;
  if (first < real) high = min((real - 1) / a.group + shift + a.after + 1, task.keys.length);
  // By the length and not the capacity, so that the parts stay even.
  const int share = ((max(high - low, 0) + a.parts - 1) / a.parts + 31) & -32;
  low += share * task.part;
  return {real, shift, low, min(high, low + share)};
}

// A scaled product with its bias, or LOWEST if the query does not see the key.
__device__ __forceinline__ Real score_of(const Arguments &a, const Task &task, Real product,
                                         bool exists, int head, int token, int shift, int key) {
  const int ahead = key - (token + shift), query = token - task.queries.start;
  bool sees = exists && ahead >= -a.before && ahead <= a.after;
  if (HAS_MASK && sees) sees = !*a.mask.at(task.sequence, head, query, key);
  if (HAS_BIAS && sees) {
    const Real bias = read_bias(a.bias.at(task.sequence, head, query, key));
    product += a.scales_bias ? bias * from_bits<Real>(a.scale) : bias;
  }
  return sees ? product : LOWEST;
}

// The columns from `first` up to `stop`, which belong to one sequence.
__device__ __forceinline__ void attend(const Arguments &a, const Task &task, int first, int stop);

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
