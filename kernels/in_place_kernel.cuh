// x = formula(x), for a view whose elements do not lie in aligned packs.
#pragma once

#include "strided_input.cuh"

namespace actlab {

// Stores get no help from the L1, so here neighbouring lanes take neighbouring elements. A thread's
// own are 32 apart, and it loads them all before it stores any.
template <class Formula, class T>
__global__ void in_place_kernel(Formula formula, StridedInput<T> x, int64_t n) {
  constexpr int N = pack_size<T>;
  const int64_t first = thread_index() / 32 * 32 * N + threadIdx.x % 32;
  const Layout::Place place = x.layout.place(first);
  if (first + 32 * (N - 1) < n && place.left > 32 * (N - 1)) {
    T* const start = x.data + place.offset;
    const int64_t step = 32 * x.layout.strides[0];
    T values[N];
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = start[k * step];
#pragma unroll
    for (int k = 0; k < N; ++k) start[k * step] = narrow<T>(formula(widen(values[k])));
  } else {
#pragma unroll 1
    for (int64_t i = first; i < first + 32 * N && i < n; i += 32) {
      T* const element = x.address(i);
      *element = narrow<T>(formula(widen(*element)));
    }
  }
}

}  // namespace actlab
