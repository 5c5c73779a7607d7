#pragma once

#ifdef EMULATOR_KERNELS_ALONE
namespace c10 { struct BFloat16; }
#else
#include <torch/headeronly/util/BFloat16.h>
#endif

#include "emulator/narrow_conversions.h"

namespace emulator {
struct BFloat16 {
  using Torch = c10::BFloat16;
  static constexpr uint16_t infinity = 0x7f80;
#ifdef __CUDA_NO_BFLOAT16_CONVERSIONS__
  static constexpr bool has_conversions = false;
#else
  static constexpr bool has_conversions = true;
#endif
  static uint16_t round(float x) { return emulator_to_bfloat16(x); }
  static float widen(uint16_t bits) { return emulator_from_bfloat16(bits); }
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

EMULATOR_CONVERSIONS(bfloat16, __nv_bfloat16)

#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
