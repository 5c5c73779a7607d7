// What threads do together: barriers, and the votes, shuffles, matches and reductions of a warp.
#pragma once

#include "device_math.h"
#include "integers.h"
#include "launch.h"
#include "vectors.h"

// Always inlined, since the runtime tells one barrier from another, and finds a line, by its address.
#define EMULATOR_MEETING __attribute__((always_inline)) inline
EMULATOR_MEETING void __syncthreads() { emulator_barrier(false); }
EMULATOR_MEETING int __syncthreads_count(int vote) { return emulator_barrier(vote); }
EMULATOR_MEETING int __syncthreads_or(int vote) { return emulator_barrier(vote) != 0; }
EMULATOR_MEETING int __syncthreads_and(int vote) { return emulator_barrier(!vote) == 0; }
EMULATOR_MEETING void __syncwarp(unsigned mask = ~0u) { emulator_meet_warp("__syncwarp", mask, 0); }
inline void __threadfence() { emulator_fence(true); }
inline void __threadfence_block() { emulator_fence(false); }
inline void __threadfence_system() { emulator_fence(true); }
[[noreturn]] inline void __trap() { emulator_trap("called __trap()"); }

namespace emulator {

inline int thread_in_block() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline int lane() { return thread_in_block() % 32; }

EMULATOR_MEETING void mma(float* d, const float* a, const float* b) { emulator_mma(d, a, b); }

template <class T>
EMULATOR_MEETING T shuffle(const char* intrinsic, unsigned mask, T value, int source, int width) {
  static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  const Exchange exchange = emulator_meet_warp(intrinsic, mask, bits, source, width);
  bits = exchange.lanes >> source & 1 ? exchange.value[source] : ~uint64_t(2);  // a NaN that failure.py knows
  emulator_note_shuffle(intrinsic, type_of<T>(), exchange.lanes >> source & 1 ? source : source + 32, &bits, sizeof(T));
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

EMULATOR_MEETING unsigned ballot(const char* intrinsic, unsigned mask, bool vote) {
  const Exchange exchange = emulator_meet_warp(intrinsic, mask, vote);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= unsigned(exchange.value[lane]) << lane;
  return votes & exchange.lanes;
}

// The lanes that offer the same bits as this one, and all that take part.
template <class T>
EMULATOR_MEETING uint2 match(const char* intrinsic, unsigned mask, T value) {
  static_assert(sizeof(T) <= 8, "a match compares at most 8 bytes");
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  const Exchange exchange = emulator_meet_warp(intrinsic, mask, bits);
  unsigned same = 0;
  for (int lane = 0; lane < 32; ++lane) same |= unsigned(exchange.value[lane] == bits) << lane;
  return {same & exchange.lanes, exchange.lanes};
}

}  // namespace emulator

template <class T>
EMULATOR_MEETING T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle("__shfl_sync", mask, value, (emulator::lane() & -width) + (source & (width - 1)), width);
}
template <class T>
EMULATOR_MEETING T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = emulator::lane();
  delta %= 32;
  const bool is_inside = (lane & (width - 1)) + delta < unsigned(width);
  return emulator::shuffle("__shfl_down_sync", mask, value, is_inside ? lane + delta : lane, width);
}
template <class T>
EMULATOR_MEETING T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = emulator::lane();
  delta %= 32;
  return emulator::shuffle("__shfl_up_sync", mask, value, (lane & (width - 1)) >= delta ? lane - delta : lane, width);
}
template <class T>
EMULATOR_MEETING T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = emulator::lane(), source = lane ^ (flip & 31);
  return emulator::shuffle("__shfl_xor_sync", mask, value, (source & -width) <= (lane & -width) ? source : lane, width);
}

EMULATOR_MEETING unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::ballot("__ballot_sync", mask, vote);
}
EMULATOR_MEETING int __any_sync(unsigned mask, int vote) { return emulator::ballot("__any_sync", mask, vote) != 0; }
EMULATOR_MEETING int __all_sync(unsigned mask, int vote) { return emulator::ballot("__all_sync", mask, !vote) == 0; }
EMULATOR_MEETING int __uni_sync(unsigned mask, int vote) {
  const uint2 lanes = emulator::match("__uni_sync", mask, vote != 0);
  return lanes.x == lanes.y;
}
EMULATOR_MEETING unsigned __activemask(int line = __builtin_LINE()) { return emulator_active_lanes(line); }

template <class T>
EMULATOR_MEETING unsigned __match_any_sync(unsigned mask, T value) {
  return emulator::match("__match_any_sync", mask, value).x;
}
template <class T>
EMULATOR_MEETING unsigned __match_all_sync(unsigned mask, T value, int* are_equal) {
  const uint2 lanes = emulator::match("__match_all_sync", mask, value);
  return (*are_equal = lanes.x == lanes.y) ? lanes.y : 0;
}

#define EMULATOR_REDUCTION(name, T, result)                                                  \
  EMULATOR_MEETING T name(unsigned mask, T a) {                                              \
    const emulator::Exchange exchange = emulator_meet_warp(#name, mask, unsigned(a));        \
    for (int lane = 0; lane < 32; ++lane) {                                                  \
      const T b = T(exchange.value[lane]);                                                   \
      if (exchange.lanes >> lane & 1 && lane != emulator::lane()) a = result;                \
    }                                                                                        \
    return a;                                                                                \
  }
EMULATOR_REDUCTION(__reduce_add_sync, int, a + b) EMULATOR_REDUCTION(__reduce_add_sync, unsigned, a + b)
EMULATOR_REDUCTION(__reduce_min_sync, int, min(a, b)) EMULATOR_REDUCTION(__reduce_min_sync, unsigned, min(a, b))
EMULATOR_REDUCTION(__reduce_max_sync, int, max(a, b)) EMULATOR_REDUCTION(__reduce_max_sync, unsigned, max(a, b))
EMULATOR_REDUCTION(__reduce_and_sync, unsigned, a & b)
EMULATOR_REDUCTION(__reduce_or_sync, unsigned, a | b)
EMULATOR_REDUCTION(__reduce_xor_sync, unsigned, a ^ b)
#undef EMULATOR_REDUCTION
