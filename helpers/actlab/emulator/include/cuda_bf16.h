#pragma once

#include <torch/headeronly/util/BFloat16.h>

#include "emulator/narrow_float.h"

namespace emulator {
struct BFloat16 {
  static uint16_t round(float x) { return c10::BFloat16(x).x; }
  static float widen(uint16_t bits) { return c10::BFloat16(bits, c10::BFloat16::from_bits()); }
};
}  // namespace emulator

using __nv_bfloat16 = emulator::Narrow<emulator::BFloat16>;
using __nv_bfloat162 = emulator::NarrowPair<emulator::BFloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

inline __nv_bfloat16 __float2bfloat16(float x) { return __nv_bfloat16::of(x); }
inline __nv_bfloat16 __float2bfloat16_rn(float x) { return __nv_bfloat16::of(x); }
inline float __bfloat162float(__nv_bfloat16 x) { return x.wide(); }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return __nv_bfloat162::of(x, y); }
inline __nv_bfloat162 __float2bfloat162_rn(float x) { return __nv_bfloat162::of(x, x); }
inline __nv_bfloat162 __float22bfloat162_rn(float2 v) { return __nv_bfloat162::of(v.x, v.y); }
inline float2 __bfloat1622float2(__nv_bfloat162 v) { return {v.x.wide(), v.y.wide()}; }
