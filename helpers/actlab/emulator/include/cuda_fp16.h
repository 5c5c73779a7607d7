#pragma once

#include <torch/headeronly/util/Half.h>

#include "emulator/narrow_float.h"

namespace emulator {
struct Float16 {
  using Torch = c10::Half;
#ifdef __CUDA_NO_HALF_CONVERSIONS__
  static constexpr bool has_conversions = false;
#else
  static constexpr bool has_conversions = true;
#endif
  EMULATOR_OUT_OF_LINE static uint16_t round(float x) {
    return torch::headeronly::detail::fp16_ieee_from_fp32_value(x);
  }
  EMULATOR_OUT_OF_LINE static float widen(uint16_t bits) {
    return torch::headeronly::detail::fp16_ieee_to_fp32_value(bits);
  }
};
}  // namespace emulator

using __half = emulator::Narrow<emulator::Float16>;
using __half2 = emulator::NarrowPair<emulator::Float16>;
using half = __half;
using half2 = __half2;

#ifndef __CUDA_NO_HALF_OPERATORS__
EMULATOR_OPERATORS(__half, , EMULATOR_FOR_ONE)
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
EMULATOR_OPERATORS(__half2, 2, EMULATOR_FOR_BOTH)
#endif

inline __half __float2half(float x) { return __half::of(x); }
inline __half __float2half_rn(float x) { return __half::of(x); }
inline float __half2float(__half x) { return x.wide(); }
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
inline __half __ushort_as_half(unsigned short bits) { return {bits, nullptr}; }
inline __half2 __floats2half2_rn(float x, float y) { return __half2::of(x, y); }
inline __half2 __float2half2_rn(float x) { return __half2::of(x, x); }
inline __half2 __float22half2_rn(float2 v) { return __half2::of(v.x, v.y); }
inline float2 __half22float2(__half2 v) { return {v.x.wide(), v.y.wide()}; }
inline __half2 __halves2half2(__half x, __half y) { return {x, y}; }
inline __half2 make_half2(__half x, __half y) { return {x, y}; }
inline __half2 __half2half2(__half x) { return {x, x}; }
inline __half __low2half(__half2 v) { return v.x; }
inline __half __high2half(__half2 v) { return v.y; }
