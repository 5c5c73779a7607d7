// An input of the elementwise loop that is laid out otherwise than the output: transposed, sliced or broadcast.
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

  __device__ int64_t offset(uint64_t i) const {
    int64_t sum = 0;
#pragma unroll
    for (int d = 0; d < most_dimensions - 1; ++d) {
      if (d == rank - 1) return sum + i * strides[d];
      const uint64_t rest = sizes[d].quotient(i);
      sum += (i - rest * sizes[d].value) * strides[d];
      i = rest;
    }
    return sum + i * strides[most_dimensions - 1];
  }
};

template <class T>
struct StridedInput {
  const T* data;
  Layout layout;
  bool has_dense_packs;  // each is 16 aligned bytes

  StridedInput(const T* data, Layout layout) : data(data), layout(layout) {
    has_dense_packs = is_aligned(data) && layout.strides[0] == 1;
    for (int d = 1; d < layout.rank; ++d) has_dense_packs &= layout.strides[d] % pack_size<T> == 0;
  }

  // Whether no pack straddles the end of the innermost dimension.
  bool aligned() const { return layout.rank == 1 || layout.sizes[0].value % pack_size<T> == 0; }
  __device__ Wide<T> at(int64_t i) const { return widen(data[layout.offset(i)]); }

  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const {
    const T* first = data + layout.offset(i);
    if (has_dense_packs) return load_pack<N>(first);
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) pack.value[k] = first[k * layout.strides[0]];
    return same_bits<Stored<T, N>>(pack);
  }
};

}  // namespace actlab
