// A reduction climbs the hardware one level at a time: thread, warp, block, cluster. From the warp on, every thread
// brings a value, and all get the combination of them. They must all call together, and only once in a kernel.
// Value{} must be the one that changes nothing, as 0 is in a sum.
#pragma once

#include "detail/instructions.cuh"
#include "packs.cuh"

namespace actlab {

// Shuffles and shared memory take any value as words of 4 bytes.
template <class Value>
struct Words {
  uint32_t word[sizeof(Value) / 4];
};

// Over `value_at(0)` to `value_at(N - 1)`.
template <int N, class ValueAt, class Combine>
__device__ auto over_thread(ValueAt value_at, Combine combine) {
  auto value = value_at(0);
#pragma unroll
  for (int k = 1; k < N; ++k) value = combine(value, value_at(k));
  return value;
}

// Over each group of `lanes` neighbours, a power of two.
template <class Value, class Combine>
__device__ Value over_warp(Value value, Combine combine, int lanes = 32) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= lanes) continue;
    auto other = same_bits<Words<Value>>(value);
    for (uint32_t& word : other.word) word = __shfl_xor_sync(0xffffffff, word, distance);
    value = combine(value, same_bits<Value>(other));
  }
  return value;
}

// Over at most 32 values in shared memory.
template <class Value, class Combine>
__device__ Value over_list(const Words<Value>* list, int count, Combine combine) {
  const int lanes = 1 << (32 - __clz(count - 1)), own = threadIdx.x & (lanes - 1);
  return over_warp(own < count ? same_bits<Value>(list[own]) : Value{}, combine, lanes);
}

// Over a block of whole warps.
template <class Value, class Combine>
__device__ Value over_block(Value value, Combine combine) {
  __shared__ Words<Value> of_warp[32];
  value = over_warp(value, combine);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = same_bits<Words<Value>>(value);
  __syncthreads();
  return over_list(of_warp, blockDim.x / 32, combine);
}

// Over a cluster, whose threads have called announce_block(), and bring their block's value.
template <class Value, class Combine>
__device__ Value over_cluster(Value value, Combine combine, unsigned blocks) {
  __shared__ Words<Value> of_block[most_cluster_blocks];
  wait_for_cluster();  // a block that has not started has no shared memory yet
  if (threadIdx.x < blocks) *in_block(threadIdx.x, &of_block[blockIdx.x % blocks]) = same_bits<Words<Value>>(value);
  sync_cluster();
  return over_list(of_block, blocks, combine);
}

}  // namespace actlab
