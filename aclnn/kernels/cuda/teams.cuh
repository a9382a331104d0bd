// Reductions within a thread and across a team. Their order is fixed, so results repeat exactly.

// An `Operation` below is a struct that `functors.py` writes from a reduction's row.

// A running sum that carries each rounding error into the next addition.
template <typename T>
struct Compensated {
  T sum = 0, error = 0;
  __device__ __forceinline__ void add(T term) {
    term += error;
    const T next = sum + term, taken = next - sum;
    error = (sum - (next - taken)) + (term - taken);
    if (error != error) error = 0;  // after an infinity it means nothing
    sum = next;
  }
  __device__ __forceinline__ T value() const { return sum + error; }
};

template <typename T, int LANES, typename Value>
__device__ __forceinline__ void fill(T (&lanes)[LANES], Value value) {
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) lanes[lane] = value;
}

// Pairwise, over COUNT lanes.
template <typename Operation, int COUNT = 0, typename T, int LANES>
__device__ __forceinline__ T fold(const T (&lanes)[LANES], int first = 0) {
  constexpr int HALF = (COUNT ? COUNT : LANES) / 2;
  if constexpr (HALF == 0) {
    return lanes[first];
  } else {
    const T lower = fold<Operation, HALF>(lanes, first);
    return Operation::combine(lower, fold<Operation, HALF>(lanes, first + HALF));
  }
}

template <typename T>
__device__ __forceinline__ T from_lane(T value, int distance) {
  return (T)__shfl_xor_sync(0xffffffffu, +value, distance);
}

template <typename Operation, typename T>
__device__ __forceinline__ T combine_with_lane(T value, int distance) {
  return Operation::combine(value, Operation::exchange(value, distance));
}

// Two reductions as one, so that they share their barriers.
template <typename First, typename Second>
struct Both {
  struct State {
    typename First::State first;
    typename Second::State second;
  };
  __device__ static State combine(State a, State b) {
    return {First::combine(a.first, b.first), Second::combine(a.second, b.second)};
  }
  __device__ static State exchange(State a, int distance) {
    return {First::exchange(a.first, distance), Second::exchange(a.second, distance)};
  }
};

// Over each run of `count` neighbouring threads of a warp.
template <typename Operation, int MOST, typename T>
__device__ __forceinline__ T combine_in_warp(T value, int count) {
  #pragma unroll
  for (int distance = 1; distance < MOST; distance *= 2) {
    if (distance >= count) break;
    value = combine_with_lane<Operation>(value, distance);
  }
  return value;
}

// Over each run of `team` neighbouring threads. Every thread of the block must call it.
template <typename Operation, int THREADS, typename T>
__device__ __forceinline__ T combine_adjacent(T value, int team) {
  if (team < 32) return combine_in_warp<Operation, 16>(value, team);
  #pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    value = combine_with_lane<Operation>(value, distance);
  }
  if (team == 32) return value;
  __shared__ T of_warp[THREADS / 32];
  const int warp = threadIdx.x / 32, warps = team >> 5;
  if (threadIdx.x % 32 == 0) of_warp[warp] = value;
  __syncthreads();
  value = of_warp[(warp & -warps) + (threadIdx.x & (warps - 1))];
  __syncthreads();
  return combine_in_warp<Operation, THREADS / 32>(value, warps);
}

// 32 bytes for each thread, whatever the types of the reductions that take turns with it.
template <int THREADS>
__device__ __forceinline__ void *shared_scratch() {
  __shared__ unsigned long long scratch[4 * THREADS];
  return scratch;
}

// Lane by lane, over the threads that lie `stride` apart. Every thread of the block must call it.
template <typename Operation, int THREADS, typename T, int LANES>
__device__ __forceinline__ void combine_strided(T (&values)[LANES], int stride) {
  static_assert(sizeof(values) <= 32, "more than the scratch holds");
  if (stride == THREADS) return;
  #pragma unroll 1
  for (; stride < 32; stride *= 2) {
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      values[lane] = combine_with_lane<Operation>(values[lane], stride);
    }
  }
  T(*shared)[THREADS] = (T(*)[THREADS])shared_scratch<THREADS>();
  const int first = threadIdx.x & (stride - 1);
  #pragma unroll
  for (int lane = 0; lane < LANES; ++lane) shared[lane][threadIdx.x] = values[lane];
  __syncthreads();
  if (2 * stride == THREADS) {
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
      values[lane] = Operation::combine(shared[lane][first], shared[lane][first + stride]);
    }
  } else {
    // Each total is made once, and not by every thread that needs it.
    #pragma unroll 1
    for (int at = threadIdx.x; at < LANES * stride; at += THREADS) {
      T *own = shared[at >> (__ffs(stride) - 1)];
      T total = own[first];
      #pragma unroll 1
      for (int other = first + stride; other < THREADS; other += stride) {
        total = Operation::combine(total, own[other]);
      }
      own[first] = total;
    }
    __syncthreads();
    #pragma unroll
    for (int lane = 0; lane < LANES; ++lane) values[lane] = shared[lane][first];
  }
  __syncthreads();
}

__device__ __forceinline__ bool any_in_warp(bool holds) {
  return __any_sync(0xffffffffu, holds);
}

// How many lower lanes are active and have the same key, or -1 for a lane that is not active.
__device__ __forceinline__ int turn_in_warp(bool active, long long key) {
  int turn = 0;
  #pragma unroll 1
  for (unsigned rest = __ballot_sync(0xffffffffu, active); rest; rest &= rest - 1) {
    const unsigned other = __ffs(rest) - 1;
    const bool meets = __shfl_sync(0xffffffffu, key, other) == key;
    turn += meets && other < threadIdx.x % 32;
  }
  return active ? turn : -1;
}
