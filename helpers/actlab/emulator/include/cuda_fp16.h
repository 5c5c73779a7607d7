#pragma once

#ifdef EMULATOR_KERNELS_ALONE
namespace c10 { struct Half; }
#else
#include <torch/headeronly/util/Half.h>
#endif

#include "emulator/narrow_conversions.h"

namespace emulator {
struct Float16 {
  using Torch = c10::Half;
  static constexpr uint16_t infinity = 0x7c00;
#ifdef __CUDA_NO_HALF_CONVERSIONS__
  static constexpr bool has_conversions = false;
#else
  static constexpr bool has_conversions = true;
#endif
  static uint16_t round(float x) { return emulator_to_half(x); }
  static float widen(uint16_t bits) { return emulator_from_half(bits); }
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

EMULATOR_CONVERSIONS(half, __half)

#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
