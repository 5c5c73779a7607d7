// The one loop that moves bytes for every activation: packs, tail, alignment, 64-bit indices.
#pragma once

#include "packs.cuh"

namespace actlab {

// An input with one element for each element of the output, in the same order.
template <class T>
struct DenseInput {
  const T* data;

  bool aligned() const { return is_aligned(data); }
  __device__ Wide<T> at(int64_t i) const { return widen(data[i]); }
  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const { return load_pack<N>(data + i); }
};

template <int N, class Formula, class Real, class... More>
__device__ Pack<Real, N> map_pack(Formula formula, const Pack<Real, N>& x, const More&... more) {
  Pack<Real, N> y;
#pragma unroll
  for (int k = 0; k < N; ++k) y.value[k] = formula(x.value[k], more.value[k]...);
  return y;
}

// Takes its packs as arguments, so that all their loads are under way before the first is needed.
template <class Formula, class... Packs>
__device__ auto map_stored(Formula formula, const Packs&... x) { return actlab::map_pack(formula, widen(x)...); }

template <class Formula, class T, class... Inputs>
__global__ void elementwise_kernel(Formula formula, T* y, int64_t n, bool aligned, Inputs... x) {
  constexpr int N = pack_size<T>;
  const int64_t first = thread_index() * N;
  if (aligned && first + N <= n) {
    store_pack(y + first, map_stored(formula, x.template pack_at<N>(first)...));
  } else {
    // The tail, or memory that does not start on a 16-byte boundary: one element at a time.
#pragma unroll 1
    for (int64_t i = first; i < first + N && i < n; ++i) y[i] = narrow<T>(formula(x.at(i)...));
  }
}

}  // namespace actlab
