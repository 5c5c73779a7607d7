// __half and __nv_bfloat16, with the operators and implicit conversions that the build's flags leave them.
// PyTorch's flags leave only the operators of bfloat16.
#pragma once

#include <type_traits>

#include "vectors.h"

// For a conversion, which a GPU does in one instruction. Here a copy in every kernel would slow each build.
#define EMULATOR_OUT_OF_LINE __attribute__((noinline, flatten, const))

namespace emulator {

template <class Format>
struct Narrow {
  uint16_t bits;

  static Narrow of(float x) { return {Format::round(x), nullptr}; }
  float wide() const { return Format::widen(bits); }

  Narrow() = default;
  Narrow(uint16_t bits, std::nullptr_t) : bits(bits) {}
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
#define EMULATOR_BINARY(name, result)                                                        \
  template <class F> Narrow<F> name(Narrow<F> v, Narrow<F> w) {                              \
    const float a = v.wide(), b = w.wide();                                                  \
    return v.of(result);                                                                     \
  }                                                                                          \
  template <class F> NarrowPair<F> name##2(NarrowPair<F> v, NarrowPair<F> w) {               \
    return {name(v.x, w.x), name(v.y, w.y)};                                                 \
  }
#define EMULATOR_COMPARISON(name, is)                                                        \
  template <class F> bool name(Narrow<F> v, Narrow<F> w) { return v.wide() is w.wide(); }    \
  template <class F> NarrowPair<F> name##2(NarrowPair<F> v, NarrowPair<F> w) {               \
    return v.of(name(v.x, w.x), name(v.y, w.y));                                             \
  }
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
EMULATOR_BINARY(__hadd, a + b)
EMULATOR_BINARY(__hsub, a - b)
EMULATOR_BINARY(__hmul, a * b)
EMULATOR_BINARY(__hdiv, a / b)
EMULATOR_BINARY(__hmax, fmaxf(a, b))
EMULATOR_BINARY(__hmin, fminf(a, b))
EMULATOR_COMPARISON(__heq, ==)
EMULATOR_COMPARISON(__hgt, >)
EMULATOR_COMPARISON(__hge, >=)
EMULATOR_COMPARISON(__hlt, <)
EMULATOR_COMPARISON(__hle, <=)
#undef EMULATOR_UNARY
#undef EMULATOR_BINARY
#undef EMULATOR_COMPARISON

template <class F> NarrowPair<F> __h2div(NarrowPair<F> v, NarrowPair<F> w) { return __hdiv2(v, w); }
template <class F> Narrow<F> __hfma(Narrow<F> a, Narrow<F> b, Narrow<F> c) {
  return a.of(fmaf(a.wide(), b.wide(), c.wide()));
}
template <class F> NarrowPair<F> __hfma2(NarrowPair<F> a, NarrowPair<F> b, NarrowPair<F> c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <class F> bool __hisnan(Narrow<F> v) { return v.wide() != v.wide(); }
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
