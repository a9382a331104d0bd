// From a thread's position to its coordinates, and from those to addresses.

// Division by a number that the host knows, as a multiplication.
template <typename Index>
struct Divisor {
  Index extent, multiplier, shift;
  __device__ __forceinline__ Index quotient(Index n) const {
    if constexpr (sizeof(Index) == 8) return (__umul64hi(n, multiplier) + n) >> shift;
    else return (__umulhi(n, multiplier) + n) >> shift;
  }
};

// `count` positions in row-major order. The last axis has `length` elements, and counts in packs.
template <typename Index, int AXES>
struct Space {
  Index count, length;
  Divisor<Index> axes[AXES];
};

// The coordinates of a pack's first element, and how many of its lanes lie within the nest.
template <typename Index, int AXES>
struct Place {
  Index coordinates[AXES];
  int valid;
};

template <typename Index, int AXES>
__device__ __forceinline__ Place<Index, AXES> unravel(
    const Space<Index, AXES> &space, Index position) {
  Place<Index, AXES> place;
  #pragma unroll
  for (int axis = AXES - 1; axis > 0; --axis) {
    const Index quotient = space.axes[axis].quotient(position);
    place.coordinates[axis] = position - quotient * space.axes[axis].extent;
    position = quotient;
  }
  place.coordinates[0] = position;
  return place;
}

template <int LANES, bool RAGGED, typename Index, int AXES, typename Position>
__device__ __forceinline__ Place<Index, AXES> locate(
    const Space<Index, AXES> &space, Position position) {
  Place<Index, AXES> place = unravel(space, (Index)position);
  const Index left = space.length - (place.coordinates[AXES - 1] *= LANES);
  place.valid = position >= space.count ? 0 : RAGGED && left < LANES ? left : LANES;
  return place;
}

// As `locate`, where the last two axes count tiles of WIDTH packs by HEIGHT rows. A warp then
// covers a few packs of several rows, and uses whole sectors along either axis.
template <int LANES, bool RAGGED, int WIDTH, int HEIGHT, typename Index, int AXES>
__device__ __forceinline__ Place<Index, AXES> locate_in_tile(
    const Space<Index, AXES> &space, Index height, Index position) {
  Place<Index, AXES> place = unravel(space, position / (WIDTH * HEIGHT));
  Index &row = place.coordinates[AXES - 2], &column = place.coordinates[AXES - 1];
  row = row * HEIGHT + (position / WIDTH & (HEIGHT - 1));
  column = (column * WIDTH + (position & (WIDTH - 1))) * LANES;
  const Index left = space.length - column;
  const bool inside = position < space.count && row < height && left > 0;
  place.valid = !inside ? 0 : RAGGED && left < LANES ? left : LANES;
  return place;
}

template <typename T>
__device__ __forceinline__ T *moved(T *address, long long bytes) {
  return (T *)((const char *)address + bytes);
}

__device__ __forceinline__ long long moved(long long position, long long steps) {
  return position + steps;
}

// A tensor as a nest sees it: a stride in elements for each outer axis, then each inner one.
// `Start` is a pointer, or an integer for a coordinate that the nest computes with. The stride
// of the axis UNIT is known to be 1, and those of the first STILL axes to be 0.
template <typename Start, typename Index, int AXES, int UNIT = -1, int STILL = 0>
struct Strided {
  Start data;
  Index strides[AXES];
  template <int COUNT>
  __device__ __forceinline__ Index offset(int first, const Place<Index, COUNT> &place) const {
    Index sum = 0;
    #pragma unroll
    for (int axis = 0; axis < COUNT; ++axis) {
      const int own = first + axis;
      sum += (own == UNIT ? 1 : own < STILL ? 0 : strides[own]) * place.coordinates[axis];
    }
    return sum;
  }
  template <int OUTER>
  __device__ __forceinline__ Start at(const Place<Index, OUTER> &outer) const {
    return data + offset(0, outer);
  }
  template <int OUTER, int INNER>
  __device__ __forceinline__ Start at(
      const Place<Index, OUTER> &row, const Place<Index, INNER> &inner) const {
    return data + (offset(0, row) + offset(OUTER, inner));
  }
  template <int INNER>
  __device__ __forceinline__ Start within(const Place<Index, INNER> &inner) const {
    return data + offset(AXES - INNER, inner);
  }
};
