// Packs: 16 bytes that a thread moves with one instruction, widened to the type it computes in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

// 16-bit types are only stored; their arithmetic is done in float and rounded once.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
constexpr int pack_size = 16 / sizeof(T);

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T value[N];
};

inline bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

__device__ inline int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class T>
__device__ Wide<T> widen(T x) {
  if constexpr (std::is_same_v<T, __half>) return __half2float(x);
  else if constexpr (std::is_same_v<T, __nv_bfloat16>) return __bfloat162float(x);
  else return x;
}

template <class T>
__device__ T narrow(Wide<T> x) {
  if constexpr (std::is_same_v<T, __half>) return __float2half_rn(x);
  else if constexpr (std::is_same_v<T, __nv_bfloat16>) return __float2bfloat16_rn(x);
  else return x;
}

template <int N, class T>
__device__ Pack<Wide<T>, N> load_pack(const T* address) {
  const Pack<T, N> stored = *reinterpret_cast<const Pack<T, N>*>(address);
  Pack<Wide<T>, N> wide;
#pragma unroll
  for (int k = 0; k < N; ++k) wide.value[k] = widen(stored.value[k]);
  return wide;
}

template <class T, int N>
__device__ void store_pack(T* address, const Pack<Wide<T>, N>& wide) {
  if constexpr (sizeof(T) == 2) {
    // One instruction rounds two values, and it does not compete with exp for the same unit.
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    Pack<Pair, N / 2> stored;
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      const float first = wide.value[2 * k], second = wide.value[2 * k + 1];
      if constexpr (std::is_same_v<T, __half>) stored.value[k] = __floats2half2_rn(first, second);
      else stored.value[k] = __floats2bfloat162_rn(first, second);
    }
    *reinterpret_cast<Pack<Pair, N / 2>*>(address) = stored;
  } else {
    *reinterpret_cast<Pack<T, N>*>(address) = wide;
  }
}
