// An input that is read where it lies: transposed, sliced, broadcast, or off a 16-byte boundary.
#pragma once

#include "divisor.cuh"
#include "packs.cuh"

namespace actlab {

// Where an input keeps the element that goes with the output's i-th.
struct Layout {
  static constexpr int most_dimensions = 4;

  int rank;  // the dimensions are in the order of the output's memory, innermost first
  Divisor sizes[most_dimensions];
  int64_t strides[most_dimensions];  // 0 repeats an element
  int64_t outermost_stride;          // strides[rank - 1], which as an index would put all this in local memory

  struct Place {
    int64_t offset, left;  // how many elements, from this one on, the innermost dimension still has
  };

  __device__ Place place(uint64_t i) const {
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

template <class T>
struct StridedInput {
  T* data;
  Layout layout;
  bool has_dense_packs;  // each is 16 aligned bytes

  StridedInput(T* data, Layout layout) : data(data), layout(layout) {
    has_dense_packs = is_aligned(data) && layout.strides[0] == 1;
    has_dense_packs &= layout.rank == 1 || layout.sizes[0].value % pack_size<T> == 0;
    for (int d = 1; d < layout.rank; ++d) has_dense_packs &= layout.strides[d] % pack_size<T> == 0;
  }

  // Whether a pack meets at most one end of the innermost dimension.
  bool aligned() const { return layout.rank == 1 || layout.sizes[0].value >= pack_size<T>; }
  __device__ T* address(int64_t i) const { return data + layout.place(i).offset; }
  __device__ Wide<T> at(int64_t i) const { return widen(*address(i)); }

  // Neighbouring lanes share these loads' sectors, and the L1 fetches each only once.
  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const {
    const Layout::Place place = layout.place(i);
    if (has_dense_packs) return load_pack<N>(data + place.offset);
    const int left = place.left < N ? int(place.left) : N;
    const T* next_row = left < N ? address(i + left) : data;
    const T* from = data + place.offset;
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      pack.value[k] = *from;
      from = k + 1 == left ? next_row : from + layout.strides[0];
    }
    return same_bits<Stored<T, N>>(pack);
  }
};

}  // namespace actlab
