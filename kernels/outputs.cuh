// Where the elementwise loop writes: to a plain pointer, or to several at once, as backward does.
#pragma once

#include "packs.cuh"

namespace actlab {

template <class T, int K>
struct Outputs {
  T* data[K];

  __device__ Outputs operator+(int64_t i) const {
    Outputs moved;
#pragma unroll
    for (int k = 0; k < K; ++k) moved.data[k] = data[k] + i;
    return moved;
  }
};

// What a formula returns for Outputs<T, K>.
template <class Real, int K>
struct Results {
  Real value[K];
};

template <class Output> constexpr int pack_size_of = 0;
template <class T> constexpr int pack_size_of<T*> = pack_size<T>;
template <class T, int K> constexpr int pack_size_of<Outputs<T, K>> = pack_size<T>;

template <class T>
__device__ void store_one(T* address, Wide<T> value) { *address = narrow<T>(value); }

template <class T, int K>
__device__ void store_one(Outputs<T, K> y, Results<Wide<T>, K> results) {
#pragma unroll
  for (int k = 0; k < K; ++k) store_one(y.data[k], results.value[k]);
}

using ::store_pack;

template <class T, int K, int N>
__device__ void store_pack(Outputs<T, K> y, const Results<Results<Wide<T>, K>, N>& results) {
#pragma unroll
  for (int k = 0; k < K; ++k) {
    Pack<Wide<T>, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.value[i] = results.value[i].value[k];
    store_pack(y.data[k], pack);
  }
}

// What holds N results of a formula that takes Real and returns Result.
template <class Result, class Real, int N> struct PackFor { using Type = Pack<Real, N>; };
template <class Real, int K, int N>
struct PackFor<Results<Real, K>, Real, N> { using Type = Results<Results<Real, K>, N>; };

}  // namespace actlab
