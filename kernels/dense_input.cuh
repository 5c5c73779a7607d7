// The plain input of the elementwise loop, and a formula applied to packs of any inputs.
#pragma once

#include "outputs.cuh"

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
__device__ auto map_pack(Formula formula, const Pack<Real, N>& x, const More&... more) {
  typename PackFor<decltype(formula(x.value[0], more.value[0]...)), Real, N>::Type y;
#pragma unroll
  for (int k = 0; k < N; ++k) y.value[k] = formula(x.value[k], more.value[k]...);
  return y;
}

// Takes its packs as arguments, so that all their loads are under way before the first is needed.
template <class Formula, class... Packs>
__device__ auto map_stored(Formula formula, const Packs&... x) { return actlab::map_pack(formula, widen(x)...); }

}  // namespace actlab
