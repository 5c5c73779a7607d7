// An input that is read where it lies: transposed, sliced, broadcast, or off a 16-byte boundary.
#pragma once

#include "../packs.cuh"

// The emulator's compiler would copy these functions into every kernel, which only makes a build slower.
#ifdef EMULATOR_ARCH
#define ACTLAB_COMPILED_ONCE __attribute__((noinline, flatten))
#else
#define ACTLAB_COMPILED_ONCE
#endif

namespace actlab {

// A GPU has no integer divider. Multiplying by a reciprocal that the host has prepared is several times cheaper.
struct Divisor {
  uint64_t value, reciprocal;

  Divisor() = default;
  explicit Divisor(int64_t d) : value(d > 0 ? d : 1), reciprocal(~uint64_t(0) / value) {}
  __device__ uint64_t quotient(uint64_t i) const {
    const uint64_t estimate = __umul64hi(i, reciprocal);  // right, or one too small
    return estimate + (i - estimate * value >= value);
  }
  __device__ uint64_t remainder(uint64_t i) const { return i - quotient(i) * value; }
  // Cheaper still, for i and value below 2^32: the whole part of i / value, and its fraction times value.
  __device__ uint32_t small_quotient(uint32_t i) const { return __umul64hi(reciprocal + 1, i); }  // for a value above 1
  __device__ uint32_t small_remainder(uint32_t i) const { return __umul64hi((reciprocal + 1) * i, uint32_t(value)); }
};

// Where an input keeps the element that goes with the output's i-th.
struct Layout {
  static constexpr int most_dimensions = 4;

  int rank;  // the dimensions are in the order of the output's memory, innermost first
  Divisor sizes[most_dimensions];
  int64_t strides[most_dimensions];  // 0 repeats an element
  int64_t outermost_stride;          // strides[rank - 1], which as an index would put all this in local memory
  bool is_small_matrix;              // two dimensions and under 2^32 elements, as most views are

  struct Place {
    int64_t offset, left;  // how many elements, from this one on, the innermost dimension still has
  };

  ACTLAB_COMPILED_ONCE __device__ Place place(uint64_t i) const {
    if (is_small_matrix) {
      const uint32_t row = sizes[0].small_quotient(i), width = sizes[0].value, column = uint32_t(i) - row * width;
      return {column * strides[0] + row * strides[1], width - column};
    }
    Place found{0, INT64_MAX};
#pragma unroll
    for (int d = 0; d < most_dimensions - 1; ++d) {
      if (d >= rank - 1) break;
      const uint64_t rest = sizes[d].quotient(i), index = i - rest * sizes[d].value;
      found.offset += index * strides[d];
      if (d == 0) found.left = sizes[0].value - index;
      i = rest;
    }
    return {found.offset + int64_t(i) * outermost_stride, found.left};
  }
};

// Neighbouring lanes share these loads' sectors, and the L1 fetches each only once.
template <int N, class T>
__device__ Stored<T, N> gather_pack(const T* first, int64_t step) {
  Pack<T, N> pack;
#pragma unroll
  for (int k = 0; k < N; ++k) pack.value[k] = first[k * step];
  return same_bits<Stored<T, N>>(pack);
}

// A pack that starts `shift` bytes into two aligned ones. It is cut out only when it is needed, so that the loads
// of all inputs are under way together.
template <class T, int N>
struct Shifted {
  Stored<T, N> first, second;
  unsigned shift;

  ACTLAB_COMPILED_ONCE __device__ friend Pack<Wide<T>, N> widen(Shifted pack) {
    if constexpr (sizeof(pack.first) == 16 && sizeof(T) == 2) {
      if (pack.shift != 0) {
        auto& words = pack.first.words.value;
        uint32_t all[8];
#pragma unroll
        for (int k = 0; k < 8; ++k) all[k] = k < 4 ? words[k] : pack.second.words.value[k - 4];
#pragma unroll
        for (int k = 0; k < 6; ++k) all[k] = pack.shift & 8 ? all[k + 2] : all[k];
#pragma unroll
        for (int k = 0; k < 5; ++k) all[k] = pack.shift & 4 ? all[k + 1] : all[k];
#pragma unroll
        for (int k = 0; k < 4; ++k) words[k] = (uint64_t(all[k + 1]) << 32 | all[k]) >> (8 * pack.shift & 31);
      }
    }
    return ::widen(pack.first);
  }
};

template <class T>
struct StridedInput {
  T* data;
  Layout layout;
  int64_t last = 0;      // the offset of the last element
  bool has_dense_packs;  // each is 16 aligned bytes

  StridedInput(T* data, Layout layout) : data(data), layout(layout) {
    has_dense_packs = is_aligned(data) && layout.strides[0] == 1;
    has_dense_packs &= layout.rank == 1 || layout.sizes[0].value % pack_size<T> == 0;
    for (int d = 1; d < layout.rank; ++d) has_dense_packs &= layout.strides[d] % pack_size<T> == 0;
    for (int d = 0; d < layout.rank; ++d) last += (int64_t(layout.sizes[d].value) - 1) * layout.strides[d];
    this->layout.is_small_matrix = layout.rank == 2 && layout.sizes[0].value * layout.sizes[1].value <= UINT32_MAX;
  }

  // Whether pack_at can step over the ends of rows: any number in a matrix, and else one.
  bool aligned() const { return layout.rank <= 2 || layout.sizes[0].value >= pack_size<T>; }
  __device__ T* address(int64_t i) const { return data + layout.place(i).offset; }
  __device__ Wide<T> at(int64_t i) const { return widen(*address(i)); }

  template <int N>
  ACTLAB_COMPILED_ONCE __device__ Shifted<T, N> pack_at(int64_t i) const {
    const Layout::Place place = layout.place(i);
    const T* from = data + place.offset;
    if (has_dense_packs) return {load_pack<N>(from)};
    if (place.left >= N) {
      // Eight loads of two bytes would keep the L1 busy for longer than memory takes.
      const bool is_inside = place.offset >= N && place.offset + 2 * N <= last;
      if (N != 8 || layout.strides[0] != 1 || !is_inside) return {gather_pack<N>(from, layout.strides[0])};
      const unsigned shift = uintptr_t(from) % 16;
      return {load_pack<N>(from - shift / 2), load_pack<N>(from - shift / 2 + N), shift};
    }
    int left = place.left;
    const T* next_row = address(i + left);
    const int width = layout.sizes[0].value < N ? int(layout.sizes[0].value) : N;
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      pack.value[k] = *from;
      from += layout.strides[0];
      if (k + 1 == left) from = next_row, next_row += layout.strides[1], left += width;
    }
    return {same_bits<Stored<T, N>>(pack)};
  }
};

// The order in which threads take the output's packs, when an input lies the other way round. In their usual order, a
// block's threads would take one element from each of the input's sectors. So they take a tile instead, 4 packs from
// each of 32 rows, and what one of them fetches serves the others from the L1.
struct Tiles {
  static constexpr int rows = 32, packs = 4;

  int64_t row = 0;  // how far apart the output has elements that the input has side by side; 0 for the usual order
  Divisor across;   // tiles in a row

  Tiles() = default;
  Tiles(int64_t row, int pack) : row(row), across((row + packs * pack - 1) / (packs * pack)) {}

  // How many it takes to cover so many packs of N elements.
  int64_t threads(int64_t count, int N) const {
    return row == 0 ? count : (count * N + rows * row - 1) / (rows * row) * across.value * rows * packs;
  }

  // Past any end, for a thread that has none: rows of an odd length do not all have the same number.
  template <int N>
  ACTLAB_COMPILED_ONCE __device__ int64_t pack_of(uint64_t thread) const {
    if (row == 0) return thread;
    const uint64_t tile = thread / (rows * packs), down = across.quotient(tile), width = packs * N;
    const uint64_t start = (down * rows + thread / packs % rows) * row;
    const uint64_t group = (start + width - 1) / width + tile - down * across.value;
    return group * width < start + row ? group * packs + thread % packs : INT64_MAX / 32;
  }
};

}  // namespace actlab
