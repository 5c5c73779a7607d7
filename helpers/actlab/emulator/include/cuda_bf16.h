#pragma once

#include <torch/headeronly/util/BFloat16.h>

#include "emulator/narrow_float.h"

namespace emulator {
struct BFloat16 {
  using Torch = c10::BFloat16;
#ifdef __CUDA_NO_BFLOAT16_CONVERSIONS__
  static constexpr bool has_conversions = false;
#else
  static constexpr bool has_conversions = true;
#endif
  EMULATOR_OUT_OF_LINE static uint16_t round(float x) {
    return c10::BFloat16(x).x;
  }
  EMULATOR_OUT_OF_LINE static float widen(uint16_t bits) {
    return c10::BFloat16(bits, c10::BFloat16::from_bits());
  }
};
}  // namespace emulator

using __nv_bfloat16 = emulator::Narrow<emulator::BFloat16>;
using __nv_bfloat162 = emulator::NarrowPair<emulator::BFloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
EMULATOR_OPERATORS(__nv_bfloat16, , EMULATOR_FOR_ONE)
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
EMULATOR_OPERATORS(__nv_bfloat162, 2, EMULATOR_FOR_BOTH)
#endif

inline __nv_bfloat16 __float2bfloat16(float x) { return __nv_bfloat16::of(x); }
inline __nv_bfloat16 __float2bfloat16_rn(float x) { return __nv_bfloat16::of(x); }
inline float __bfloat162float(__nv_bfloat16 x) { return x.wide(); }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return __nv_bfloat162::of(x, y); }
inline __nv_bfloat162 __float2bfloat162_rn(float x) { return __nv_bfloat162::of(x, x); }
inline __nv_bfloat162 __float22bfloat162_rn(float2 v) { return __nv_bfloat162::of(v.x, v.y); }
inline __nv_bfloat162 __halves2bfloat162(__nv_bfloat16 x, __nv_bfloat16 y) { return {x, y}; }
inline __nv_bfloat162 make_bfloat162(__nv_bfloat16 x, __nv_bfloat16 y) { return {x, y}; }
inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 x) { return {x, x}; }
inline __nv_bfloat16 __low2bfloat16(__nv_bfloat162 v) { return v.x; }
inline __nv_bfloat16 __high2bfloat16(__nv_bfloat162 v) { return v.y; }
inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return {bits, nullptr}; }
inline float2 __bfloat1622float2(__nv_bfloat162 v) { return {v.x.wide(), v.y.wide()}; }
