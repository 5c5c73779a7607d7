// __half and __nv_bfloat16, with the operators and implicit conversions that the build's flags leave them.
// PyTorch's flags leave only the operators of bfloat16.
#pragma once

#include <type_traits>

#include "abi.h"
#include "device_math.h"
#include "vectors.h"

namespace emulator {

template <class Format>
struct Narrow {
  uint16_t bits;

  static Narrow of(float x) { return {Format::round(x), nullptr}; }
  float wide() const { return Format::widen(bits); }

  Narrow() = default;
  constexpr Narrow(uint16_t bits, std::nullptr_t) : bits(bits) {}
  Narrow(typename Format::Torch x) : bits(x.x) {}
  operator typename Format::Torch() const { return {bits, Format::Torch::from_bits()}; }

  template <class T, std::enable_if_t<Format::has_conversions && std::is_arithmetic_v<T>, int> = 0>
  Narrow(T x) : bits(Format::round(float(x))) {}
  template <class T, std::enable_if_t<Format::has_conversions && std::is_arithmetic_v<T>, int> = 0>
  operator T() const { return T(wide()); }
};

template <class Format>
struct alignas(4) NarrowPair {
  Narrow<Format> x, y;

  static NarrowPair of(float x, float y) { return {Narrow<Format>::of(x), Narrow<Format>::of(y)}; }
};

// Each function of one value, and its version for a pair.
#define EMULATOR_UNARY(name, pair_name, result)                                              \
  template <class F> Narrow<F> name(Narrow<F> v) { const float a = v.wide(); return v.of(result); } \
  template <class F> NarrowPair<F> pair_name(NarrowPair<F> v) { return {name(v.x), name(v.y)}; }
#define EMULATOR_BINARY(name, suffix, result)                                                \
  template <class F> Narrow<F> name##suffix(Narrow<F> v, Narrow<F> w) {                      \
    const float a = v.wide(), b = w.wide();                                                  \
    return v.of(result);                                                                     \
  }                                                                                          \
  template <class F> NarrowPair<F> name##2##suffix(NarrowPair<F> v, NarrowPair<F> w) {       \
    return {name##suffix(v.x, w.x), name##suffix(v.y, w.y)};                                 \
  }
#define EMULATOR_IN_THREE_FORMS(name, result) \
  EMULATOR_BINARY(name, , result) EMULATOR_BINARY(name, _rn, result) EMULATOR_BINARY(name, _sat, __saturatef(result))
#define EMULATOR_FUSED(suffix, result)                                                       \
  template <class F> Narrow<F> __hfma##suffix(Narrow<F> a, Narrow<F> b, Narrow<F> c) {       \
    const float sum = fmaf(a.wide(), b.wide(), c.wide());                                    \
    return a.of(result);                                                                     \
  }                                                                                          \
  template <class F> NarrowPair<F> __hfma2##suffix(NarrowPair<F> a, NarrowPair<F> b, NarrowPair<F> c) { \
    return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)};                   \
  }
#define EMULATOR_COMPARISON(name, is, of_nan)                                                \
  template <class F> bool __h##name(Narrow<F> v, Narrow<F> w) {                              \
    return __builtin_isunordered(v.wide(), w.wide()) ? of_nan : v.wide() is w.wide();        \
  }                                                                                          \
  template <class F> NarrowPair<F> __h##name##2(NarrowPair<F> v, NarrowPair<F> w) {          \
    return v.of(__h##name(v.x, w.x), __h##name(v.y, w.y));                                   \
  }                                                                                          \
  template <class F> unsigned __h##name##2_mask(NarrowPair<F> v, NarrowPair<F> w) {          \
    return 0xffffu * __h##name(v.x, w.x) | 0xffff0000u * __h##name(v.y, w.y);                \
  }                                                                                          \
  template <class F> bool __hb##name##2(NarrowPair<F> v, NarrowPair<F> w) { return __h##name##2_mask(v, w) == ~0u; }
#define EMULATOR_COMPARISONS(name, is) EMULATOR_COMPARISON(name, is, false) EMULATOR_COMPARISON(name##u, is, true)
EMULATOR_UNARY(__hneg, __hneg2, -a)
EMULATOR_UNARY(__habs, __habs2, fabsf(a))
EMULATOR_UNARY(hexp, h2exp, expf(a))
EMULATOR_UNARY(hlog, h2log, logf(a))
EMULATOR_UNARY(hexp2, h2exp2, exp2f(a))
EMULATOR_UNARY(hlog2, h2log2, log2f(a))
EMULATOR_UNARY(htanh, h2tanh, tanhf(a))
EMULATOR_UNARY(hrsqrt, h2rsqrt, 1.0f / sqrtf(a))
EMULATOR_UNARY(hrcp, h2rcp, 1.0f / a)
EMULATOR_UNARY(hsqrt, h2sqrt, sqrtf(a))
EMULATOR_UNARY(htanh_approx, h2tanh_approx, tanhf(a))
EMULATOR_UNARY(hexp10, h2exp10, exp10f(a))
EMULATOR_UNARY(hlog10, h2log10, log10f(a))
EMULATOR_UNARY(hsin, h2sin, sinf(a))
EMULATOR_UNARY(hcos, h2cos, cosf(a))
EMULATOR_UNARY(hceil, h2ceil, ceilf(a))
EMULATOR_UNARY(hfloor, h2floor, floorf(a))
EMULATOR_UNARY(hrint, h2rint, rintf(a))
EMULATOR_UNARY(htrunc, h2trunc, truncf(a))
EMULATOR_IN_THREE_FORMS(__hadd, a + b)
EMULATOR_IN_THREE_FORMS(__hsub, a - b)
EMULATOR_IN_THREE_FORMS(__hmul, a * b)
EMULATOR_BINARY(__hdiv, , a / b)
EMULATOR_BINARY(__hmax, , fmaxf(a, b))
EMULATOR_BINARY(__hmin, , fminf(a, b))
EMULATOR_BINARY(__hmax, _nan, a != a || b != b ? NAN : fmaxf(a, b))
EMULATOR_BINARY(__hmin, _nan, a != a || b != b ? NAN : fminf(a, b))
EMULATOR_FUSED(, sum)
EMULATOR_FUSED(_sat, __saturatef(sum))
EMULATOR_FUSED(_relu, sum < 0 ? 0 : sum)
EMULATOR_COMPARISONS(eq, ==)
EMULATOR_COMPARISONS(ne, !=)
EMULATOR_COMPARISONS(gt, >)
EMULATOR_COMPARISONS(ge, >=)
EMULATOR_COMPARISONS(lt, <)
EMULATOR_COMPARISONS(le, <=)
#undef EMULATOR_UNARY
#undef EMULATOR_BINARY
#undef EMULATOR_IN_THREE_FORMS
#undef EMULATOR_FUSED
#undef EMULATOR_COMPARISON
#undef EMULATOR_COMPARISONS

template <class F> NarrowPair<F> __h2div(NarrowPair<F> v, NarrowPair<F> w) { return __hdiv2(v, w); }
template <class F> NarrowPair<F> __hcmadd(NarrowPair<F> a, NarrowPair<F> b, NarrowPair<F> c) {
  return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}
template <class F> int __hisinf(Narrow<F> v) { return __builtin_isinf_sign(v.wide()); }
template <class F> bool __hisnan(Narrow<F> v) { return v.wide() != v.wide(); }
template <class F> NarrowPair<F> __hisnan2(NarrowPair<F> v) { return v.of(__hisnan(v.x), __hisnan(v.y)); }
template <class F> NarrowPair<F> __lowhigh2highlow(NarrowPair<F> v) { return {v.y, v.x}; }
template <class F> float __low2float(NarrowPair<F> v) { return v.x.wide(); }
template <class F> float __high2float(NarrowPair<F> v) { return v.y.wide(); }

}  // namespace emulator

#define EMULATOR_ARITHMETIC(T, sign, function)                                   \
  inline T operator sign(const T& v, const T& w) { return function(v, w); }      \
  inline T& operator sign##=(T& v, const T& w) { return v = function(v, w); }
#define EMULATOR_ORDER(T, sign, holds) inline bool operator sign(const T& v, const T& w) { return holds(sign); }
#define EMULATOR_FOR_ONE(sign) v.wide() sign w.wide()
#define EMULATOR_FOR_BOTH(sign) v.x.wide() sign w.x.wide() && v.y.wide() sign w.y.wide()
#define EMULATOR_OPERATORS(T, two, holds)                                                            \
  namespace emulator {                                                                               \
  EMULATOR_ARITHMETIC(T, +, __hadd##two) EMULATOR_ARITHMETIC(T, -, __hsub##two)                      \
  EMULATOR_ARITHMETIC(T, *, __hmul##two) EMULATOR_ARITHMETIC(T, /, __hdiv##two)                      \
  EMULATOR_ORDER(T, ==, holds) EMULATOR_ORDER(T, !=, holds) EMULATOR_ORDER(T, <, holds)              \
  EMULATOR_ORDER(T, <=, holds) EMULATOR_ORDER(T, >, holds) EMULATOR_ORDER(T, >=, holds)              \
  inline T operator-(const T& v) { return __hneg##two(v); }                                          \
  inline T operator+(const T& v) { return v; }                                                       \
  }
