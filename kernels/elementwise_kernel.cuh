// The one loop that moves bytes for every activation: packs, tail, alignment, 64-bit indices.
#pragma once

#include "dense_input.cuh"

namespace actlab {

template <class Formula, class Output, class... Inputs>
__global__ void elementwise_kernel(Formula formula, Output y, int64_t n, bool aligned, Inputs... x) {
  constexpr int N = pack_size_of<Output>;
  const int64_t first = thread_index() * N;
  if (aligned && first + N <= n) {
    store_pack(y + first, map_stored(formula, x.template pack_at<N>(first)...));
  } else {
    // The tail, or inputs that cannot be read a pack at a time: one element at a time.
#pragma unroll 1
    for (int64_t i = first; i < first + N && i < n; ++i) store_one(y + i, formula(x.at(i)...));
  }
}

}  // namespace actlab
