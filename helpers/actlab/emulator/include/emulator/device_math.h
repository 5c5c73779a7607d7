// CUDA's built-in functions of one thread. The approximate ones are as exact as the C library's.
#pragma once

#include <math.h>
#include <stdlib.h>

#include <cstdint>
#include <type_traits>

#include "launch.h"

namespace emulator {
template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}
template <class A, class B>
using Common = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, decltype(A() + B())>;
}  // namespace emulator

// As fminf and fmaxf do, these return the other argument when one is NaN.
template <class A, class B>
constexpr emulator::Common<A, B> min(A a, B b) {
  const emulator::Common<A, B> x = a, y = b;
  return x < y || y != y ? x : y;
}
template <class A, class B>
constexpr emulator::Common<A, B> max(A a, B b) {
  const emulator::Common<A, B> x = a, y = b;
  return x > y || y != y ? x : y;
}

// glibc declares these names for itself, and does not export them.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf
#define __powf(...) ::emulator::approximate_power(__VA_ARGS__)

namespace emulator {
// It goes through the logarithm, so a negative x gives NaN whatever y is.
inline float approximate_power(float x, float y) { return exp2f(y * log2f(x)); }

// Under --use_fast_math. With an argument that is no float, pow works in double and stays exact.
inline float fast_powf(float x, float y) { return in_kernel() ? approximate_power(x, y) : powf(x, y); }
inline float fast_pow(float x, float y) { return fast_powf(x, y); }
template <class X, class Y> auto fast_pow(X x, Y y) { return pow(x, y); }

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
}  // namespace emulator
#if __GLIBC__ == 2 && __GLIBC_MINOR__ < 42  // from then on the C library has them
using emulator::rsqrt, emulator::rsqrtf;
#endif

inline float normcdff(float x) { return 0.5f * erfcf(-x * float(M_SQRT1_2)); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float fdividef(float x, float y) { return x / y; }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * 0.0f : x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fsub_rn(float x, float y) { return x - y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return 1.0f / sqrtf(x); }
inline float __int2float_rn(int x) { return float(x); }
inline float __uint2float_rn(unsigned x) { return float(x); }

inline int __float_as_int(float x) { return emulator::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::bit_cast<double>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return uint64_t(x) * y >> 32; }
inline uint64_t __umul64hi(uint64_t x, uint64_t y) { return (unsigned __int128)x * y >> 64; }

// Loads and stores with a cache hint.
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stcg(T* address, std::common_type_t<T> value) { *address = value; }
template <class T> void __stcs(T* address, std::common_type_t<T> value) { *address = value; }
template <class T> void __stwt(T* address, std::common_type_t<T> value) { *address = value; }
