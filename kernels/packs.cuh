// Packs: 16 bytes that a thread moves with one instruction, widened to the type it computes in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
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

template <class To, class From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

__host__ __device__ inline bool is_aligned(const void* address) { return uintptr_t(address) % 16 == 0; }

__device__ inline int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class T>
__device__ Wide<T> widen(const T& x) {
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

// N values of T as they lie in memory. Plain words, because nvcc would move an array of 16-bit
// values piece by piece, and would wait for one load to unpack it before starting the next.
template <class T, int N>
struct Stored {
  Pack<uint32_t, sizeof(T) * N / 4> words;
};

template <int N, class T>
__device__ Stored<T, N> load_pack(const T* address) { return *reinterpret_cast<const Stored<T, N>*>(address); }

template <class T, int N>
__device__ Pack<Wide<T>, N> widen(const Stored<T, N>& stored) {
  const auto values = same_bits<Pack<T, N>>(stored);
  Pack<Wide<T>, N> wide;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {  // the upper half of a float: one instruction
      const uint32_t word = stored.words.value[k / 2];
      wide.value[k] = __uint_as_float(k % 2 ? word & 0xffff0000 : word << 16);
    } else {
      wide.value[k] = widen(values.value[k]);
    }
  }
  return wide;
}

template <class T, int N>
__device__ void store_pack(T* address, const Pack<Wide<T>, N>& wide) {
  Stored<T, N> stored;
  if constexpr (sizeof(T) == 2) {
    // One instruction rounds two values, and it does not compete with exp for the same unit.
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      const float a = wide.value[2 * k], b = wide.value[2 * k + 1];
      if constexpr (std::is_same_v<T, __half>) stored.words.value[k] = same_bits<uint32_t>(__floats2half2_rn(a, b));
      else stored.words.value[k] = same_bits<uint32_t>(__floats2bfloat162_rn(a, b));
    }
  } else {
    stored = same_bits<Stored<T, N>>(wide);
  }
  *reinterpret_cast<Stored<T, N>*>(address) = stored;
}
