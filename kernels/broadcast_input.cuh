// An input of the elementwise loop that repeats one vector along the last dimension of x.
#pragma once

#include "divisor.cuh"
#include "packs.cuh"

namespace actlab {

template <class T>
struct BroadcastInput {
  const T* data;
  Divisor width, run, packs_in_row;
  bool whole_packs;  // no pack of x straddles the end of a row

  BroadcastInput(const T* data, int64_t columns, int64_t run_length, int64_t n)
      : data(data), width(columns), run(run_length), packs_in_row(width.value / pack_size<T>),
        whole_packs(run.value == 1 && width.value % pack_size<T> == 0 && is_aligned(data) &&
                    n / pack_size<T> <= UINT32_MAX) {}
  bool aligned() const { return true; }
  __device__ Wide<T> at(int64_t i) const { return widen(data[width.remainder(run.quotient(i))]); }

  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const {
    static_assert(N == pack_size<T>);
    if (whole_packs) return load_pack<N>(data + uint64_t(packs_in_row.small_remainder(uint64_t(i) / N)) * N);
    const uint64_t runs = run.quotient(i);
    uint64_t column = width.remainder(runs), into_run = i - runs * run.value;
    Pack<T, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      pack.value[k] = data[column];
      if (++into_run == run.value) {
        into_run = 0;
        if (++column == width.value) column = 0;
      }
    }
    return same_bits<Stored<T, N>>(pack);
  }
};

}  // namespace actlab
