// The two 8-bit floating types, and their conversions.
#pragma once

#include "cuda_bf16.h"
#include "cuda_fp16.h"

// For a conversion, which a GPU does in one instruction. Here a copy in every kernel would slow each build.
#define EMULATOR_OUT_OF_LINE __attribute__((noinline, flatten, const))

using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

// e4m3 has no infinity, and so reaches 448 with its top exponent.
EMULATOR_OUT_OF_LINE inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturation,
                                                                      __nv_fp8_interpretation_t format) {
  const bool is_e4m3 = format == __NV_E4M3;
  const int digits = is_e4m3 ? 3 : 2, least_exponent = is_e4m3 ? -6 : -14, largest = is_e4m3 ? 0x7e : 0x7b;
  if (x != x) return 0x7f;
  const double size = fmin(fabs(x), 1e6);
  const int exponent = size < ldexp(1, least_exponent) ? least_exponent : ilogb(size);
  const int bits = ((exponent - least_exponent) << digits) + int(rint(ldexp(size, digits - exponent)));
  return (bits <= largest ? bits : largest + (saturation == __NV_NOSAT)) | (__builtin_signbit(x) ? 0x80 : 0);
}

inline __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t saturation, __nv_fp8_interpretation_t format) {
  return __nv_cvt_double_to_fp8(x, saturation, format);
}
inline __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 v, __nv_saturation_t saturation,
                                                     __nv_fp8_interpretation_t format) {
  return __nv_cvt_double_to_fp8(v.x, saturation, format) | __nv_cvt_double_to_fp8(v.y, saturation, format) << 8;
}

namespace emulator {

EMULATOR_OUT_OF_LINE inline float from_fp8(__nv_fp8_storage_t bits, __nv_fp8_interpretation_t format) {
  if (format == __NV_E5M2) return Float16::widen(bits << 8);
  return (bits & 0x7f) == 0x7f ? NAN : 256 * Float16::widen((bits & 0x80) << 8 | (bits & 0x7f) << 7);
}

// Their constructors saturate.
template <__nv_fp8_interpretation_t format>
struct Fp8 {
  __nv_fp8_storage_t __x;

  Fp8() = default;
  explicit Fp8(double x) : __x(__nv_cvt_double_to_fp8(x, __NV_SATFINITE, format)) {}
  template <class F> explicit Fp8(Narrow<F> x) : Fp8(x.wide()) {}
  template <class T, std::enable_if_t<std::is_floating_point_v<T>, int> = 0>
  explicit operator T() const { return from_fp8(__x, format); }
  template <class F> explicit operator Narrow<F>() const { return Narrow<F>::of(from_fp8(__x, format)); }
};

template <__nv_fp8_interpretation_t format>
struct Fp8x2 {
  __nv_fp8x2_storage_t __x;

  Fp8x2() = default;
  explicit Fp8x2(float2 v) : __x(__nv_cvt_float2_to_fp8x2(v, __NV_SATFINITE, format)) {}
  template <class F> explicit Fp8x2(NarrowPair<F> v) : Fp8x2(float2{v.x.wide(), v.y.wide()}) {}
  explicit operator float2() const { return {from_fp8(__x, format), from_fp8(__x >> 8, format)}; }
  explicit operator __half2() const { return __float22half2_rn(float2(*this)); }
};

template <__nv_fp8_interpretation_t format>
struct Fp8x4 {
  __nv_fp8x4_storage_t __x;

  Fp8x4() = default;
  explicit Fp8x4(float4 v) : __x(Fp8x2<format>(float2{v.x, v.y}).__x | unsigned(Fp8x2<format>(float2{v.z, v.w}).__x) << 16) {}
  explicit operator float4() const {
    return {from_fp8(__x, format), from_fp8(__x >> 8, format), from_fp8(__x >> 16, format), from_fp8(__x >> 24, format)};
  }
};

}  // namespace emulator

using __nv_fp8_e4m3 = emulator::Fp8<__NV_E4M3>;
using __nv_fp8_e5m2 = emulator::Fp8<__NV_E5M2>;
using __nv_fp8x2_e4m3 = emulator::Fp8x2<__NV_E4M3>;
using __nv_fp8x2_e5m2 = emulator::Fp8x2<__NV_E5M2>;
using __nv_fp8x4_e4m3 = emulator::Fp8x4<__NV_E4M3>;
using __nv_fp8x4_e5m2 = emulator::Fp8x4<__NV_E5M2>;
