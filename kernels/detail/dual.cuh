// Dual numbers: a value, and its derivative with respect to each of K inputs. A formula that runs on them gives its
// own gradient, one rule of calculus at a time. With K = 0 they are plain numbers. T is the dtype of the tensors.
#pragma once

#include <cmath>
#include <utility>

#include "../packs.cuh"
#include "instructions.cuh"

namespace actlab::dual {

// The functions behind a formula go by the dtype of its tensors. The narrower that is, the less time memory
// leaves for arithmetic, and the fewer digits a result keeps.
template <class T>
struct LibraryMath {
  __device__ static T divide(T x, T y) { return x / y; }
  __device__ static T exp(T x) { return ::exp(x); }
  __device__ static T expm1(T x) { return ::expm1(x); }
  __device__ static T log1p(T x) { return ::log1p(x); }
  __device__ static T tanh(T x) { return ::tanh(x); }
  __device__ static T sigmoid(T x) { return 1 / (1 + exp(-x)); }
  __device__ static T normpdf(T x) { return T(0.3989422804014327) * exp(x * x / -2); }
  __device__ static T normcdf(T x, bool) { return ::erfc(x * T(-0.7071067811865476)) / 2; }
};

// Each is within 1e-5 of the true value, and gives 0 for one below 2^-126.
struct FloatMath : LibraryMath<float> {
  __device__ static float sigmoid(float x) { return reciprocal_approx(1 + exp2_approx(x * -1.44269504f)); }
  __device__ static float bell(float x) { return exp2_approx(x * x * -0.72134752f); }
  __device__ static float normpdf(float x) { return 0.39894228f * bell(x); }

  // Near zero, where adding 1 would lose the digits, a short series takes over.
  __device__ static float log1p(float x) {
    const float series = x * (1 + x * (-0.5f + x * (1.0f / 3 + x * (-0.25f + x * (0.2f + x * (-1.0f / 6))))));
    const float elsewhere = 0.69314718f * log2_approx(1 + x);
    return fabsf(x) < 0.125f ? series : elsewhere;
  }

  // The tail beyond |x| is the bell curve times a smooth function, here a minimax polynomial in 1 / (1 + p |x|).
  // The rough one is within 2.4e-4, half of float16's finest step.
  __device__ static float normcdf(float x, bool is_rough) {
    const float t = reciprocal_approx(1 + (is_rough ? 0.3f : 0.265f) * fabsf(x));
    const float rough = 0.118202615f + t * (0.137497278f + t * (0.0355423541f + t * 0.208874451f));
    const float fine = 0.105599827f + t * (0.107837336f + t * (0.0829420021f + t * (0.142508529f +
                       t * (-0.0663873732f + t * (0.195292177f + t * -0.0677928139f)))));
    const float tail = (is_rough ? rough : fine) * t * bell(x);
    return x < 0 ? tail : 1 - tail;
  }
};

// Likewise, with shorter series.
struct NarrowMath : FloatMath {
  __device__ static float divide(float x, float y) { return divide_approx(x, y); }
  __device__ static float exp(float x) { return exp2_approx(x * 1.44269504f); }
  __device__ static float near_zero(float x, float series, float elsewhere) {
    return fabsf(x) < 0.03125f ? series : elsewhere;
  }
  __device__ static float expm1(float x) { return near_zero(x, x * (1 + x * (0.5f + x * (1.0f / 6))), exp(x) - 1); }
  __device__ static float log1p(float x) {
    return near_zero(x, x * (1 + x * (-0.5f + x * (1.0f / 3))), 0.69314718f * log2_approx(1 + x));
  }
  __device__ static float tanh(float x) { return near_zero(x, x - x * x * x * (1.0f / 3), 1 - 2 * sigmoid(-2 * x)); }
};

template <class T>
using MathFor =
    std::conditional_t<sizeof(T) == 2, NarrowMath, std::conditional_t<sizeof(T) == 4, FloatMath, LibraryMath<T>>>;

template <class Body, int... k>
__device__ void for_each_of(std::integer_sequence<int, k...>, Body body) { (body(k), ...); }

// Calls body(0) to body(Count - 1). With a loop, nvcc would simplify a formula only after copying it for each
// element that a thread takes, and need several times as long.
template <int Count, class Body>
__device__ void for_each(Body body) { for_each_of(std::make_integer_sequence<int, Count>(), body); }

template <class T, int K>
struct Parts {
  Wide<T> value;
  // For each input, the slope to the right and then that to the left. They part only at a kink, so elsewhere the
  // compiler computes them once.
  Wide<T> slope[K > 0 ? 2 * K : 1];
  // A bit for each input whose slopes are multiplied without a test for 0. That halves the instructions, and
  // 0 * infinity is then NaN, as in PyTorch.
  unsigned untested;
};

template <class T, int K>
struct Dual : Parts<T, K> {
  using Real = Wide<T>;

  Dual() = default;

  // A constant.
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  __device__ Dual(Number number) : Parts<T, K>{Real(number), {}, 0} {}

  // The input with this number.
  __device__ static Dual input(Real value, int number, bool is_untested) {
    Dual x(value);
    if (number < K) x.slope[2 * number] = x.slope[2 * number + 1] = 1, x.untested = is_untested << number;
    return x;
  }

  // Where the two slopes differ, the one that is nearer to level, as PyTorch has it for relu, abs and hardtanh.
  __device__ Real slope_for(int number) const {
    const Real right = this->slope[2 * number], left = this->slope[2 * number + 1];
    if (right == left || right != right) return right;
    return (right > 0 && left < 0) || (right < 0 && left > 0) ? 0 : ::fabs(right) < ::fabs(left) ? right : left;
  }

  // The chain rule, for a `value` that changes by `by_a` with a and by `by_b` with b. What does not depend on an
  // input adds nothing, not even 0 * infinity; where the compiler can see that, it costs nothing either.
  __device__ static Dual chained(Real value, const Parts<T, K>& a, Real by_a, const Parts<T, K>& b = {},
                                 Real by_b = 0) {
    Dual y(value);
    y.untested = a.untested | b.untested;
    for_each<2 * K>([&](int k) {
      if (a.untested >> k / 2 & 1 || a.slope[k] != 0) y.slope[k] = by_a * a.slope[k];
      if (b.untested >> k / 2 & 1 || b.slope[k] != 0) y.slope[k] += by_b * b.slope[k];
    });
    return y;
  }

  __device__ friend Dual operator+(Dual a) { return a; }
  __device__ friend Dual operator-(Dual a) { return chained(-a.value, a, -1); }
  __device__ friend Dual operator+(Dual a, Dual b) { return chained(a.value + b.value, a, 1, b, 1); }
  __device__ friend Dual operator-(Dual a, Dual b) { return chained(a.value - b.value, a, 1, b, -1); }
  __device__ friend Dual operator*(Dual a, Dual b) { return chained(a.value * b.value, a, b.value, b, a.value); }
  __device__ friend Dual operator/(Dual a, Dual b) {
    const Real quotient = MathFor<T>::divide(a.value, b.value), reciprocal = MathFor<T>::divide(1, b.value);
    // Over an infinite denominator the quotient has levelled off, though that one's slope has overflowed too.
    return reciprocal == 0 ? Dual(quotient) : chained(quotient, a, reciprocal, b, -quotient * reciprocal);
  }
  __device__ Dual& operator+=(Dual b) { return *this = *this + b; }
  __device__ Dual& operator-=(Dual b) { return *this = *this - b; }
  __device__ Dual& operator*=(Dual b) { return *this = *this * b; }
  __device__ Dual& operator/=(Dual b) { return *this = *this / b; }

  __device__ friend bool operator==(Dual a, Dual b) { return a.value == b.value; }
  __device__ friend bool operator!=(Dual a, Dual b) { return a.value != b.value; }
  __device__ friend bool operator<(Dual a, Dual b) { return a.value < b.value; }
  __device__ friend bool operator<=(Dual a, Dual b) { return a.value <= b.value; }
  __device__ friend bool operator>(Dual a, Dual b) { return a.value > b.value; }
  __device__ friend bool operator>=(Dual a, Dual b) { return a.value >= b.value; }
};

// The library's pow takes some fifty instructions. A constant exponent leaves only one of these cases.
template <class T>
__device__ T power(T x, T y) { return y == 1 ? x : y == 2 ? x * x : y == 3 ? x * x * x : ::pow(x, y); }

// The functions that a formula may call, each with its derivative. C++ looks for a function in the namespace of its
// arguments, so `sigmoid(x)` finds these though none of them is a global name. Each takes the base class, so that a
// function template of the formula's author, of the same name, is preferred.
// Where a function has levelled off, its slope is 0 even if that of its argument has overflowed.
#define ACTLAB_FUNCTION(name, result, derivative)                   \
  template <class T, int K>                                         \
  __device__ Dual<T, K> name(const Parts<T, K>& argument) {         \
    using Real = Wide<T>;                                           \
    using Math [[maybe_unused]] = MathFor<T>;                       \
    const Real x = argument.value, y = result, by = derivative;     \
    Dual<T, K> found = Dual<T, K>::chained(y, argument, by);        \
    for_each<2 * K>([&](int k) { if (by == 0) found.slope[k] = 0; }); \
    return found;                                                   \
  }                                                                 \
  template <class T, int K>                                         \
  __device__ Dual<T, K> name##f(const Parts<T, K>& argument) { return dual::name(argument); }
ACTLAB_FUNCTION(exp, Math::exp(x), y)
ACTLAB_FUNCTION(expm1, Math::expm1(x), Math::exp(x))
ACTLAB_FUNCTION(log, ::log(x), Math::divide(1, x))
ACTLAB_FUNCTION(log1p, Math::log1p(x), Math::divide(1, 1 + x))
ACTLAB_FUNCTION(sqrt, ::sqrt(x), 1 / (2 * y))
ACTLAB_FUNCTION(rsqrt, ::rsqrt(x), y * y * y / -2)
ACTLAB_FUNCTION(sin, ::sin(x), ::cos(x))
ACTLAB_FUNCTION(cos, ::cos(x), -::sin(x))
ACTLAB_FUNCTION(tanh, Math::tanh(x), 1 - y * y)
ACTLAB_FUNCTION(erf, ::erf(x), Real(1.1283791670955126) * Math::exp(-x * x))
ACTLAB_FUNCTION(normcdf, Math::normcdf(x, sizeof(T) == 2 && K == 0), Math::normpdf(x))
ACTLAB_FUNCTION(sigmoid, Math::sigmoid(x), y * (1 - y))
#undef ACTLAB_FUNCTION

template <class A, class B> struct DualAmong {};
template <class T, int K, class B> struct DualAmong<Dual<T, K>, B> { using Type = Dual<T, K>; };
template <class A, class T, int K> struct DualAmong<A, Dual<T, K>> { using Type = Dual<T, K>; };
template <class T, int K> struct DualAmong<Dual<T, K>, Dual<T, K>> { using Type = Dual<T, K>; };

// Either argument may be a plain number.
#define ACTLAB_FUNCTION_OF_TWO(name, result)                                          \
  template <class A, class B, class Real = typename DualAmong<A, B>::Type>            \
  __device__ Real name(A first, B second) {                                           \
    const Real a = first, b = second;                                                 \
    return result;                                                                    \
  }

template <class T, int K>
__device__ Dual<T, K> raised(Dual<T, K> base, Dual<T, K> exponent) {
  const Wide<T> a = base.value, b = exponent.value, y = power(a, b);
  return Dual<T, K>::chained(y, base, b == 0 ? 0 : b * power(a, b - 1), exponent, a == 0 && b >= 0 ? 0 : y * ::log(a));
}
ACTLAB_FUNCTION_OF_TWO(pow, raised(a, b))
ACTLAB_FUNCTION_OF_TWO(powf, raised(a, b))

// `taken` is a or b. On a tie, the steeper of the two is the larger on the right, and the smaller on the left.
template <class T, int K>
__device__ Dual<T, K> either(Dual<T, K> a, Dual<T, K> b, Dual<T, K> taken, bool is_max) {
  for_each<2 * K>([&](int k) {
    const bool takes_a = (a.slope[k] > b.slope[k]) == (is_max == (k % 2 == 0));
    if (a == b) taken.slope[k] = takes_a ? a.slope[k] : b.slope[k];
  });
  return taken;
}

// min and max keep a NaN, as PyTorch's do; fmin and fmax drop it, as C's do.
ACTLAB_FUNCTION_OF_TWO(min, either(a, b, a < b || a != a ? a : b, false))
ACTLAB_FUNCTION_OF_TWO(max, either(a, b, a > b || a != a ? a : b, true))
ACTLAB_FUNCTION_OF_TWO(fmin, either(a, b, a < b || b != b ? a : b, false))
ACTLAB_FUNCTION_OF_TWO(fmax, either(a, b, a > b || b != b ? a : b, true))
ACTLAB_FUNCTION_OF_TWO(fminf, fmin(a, b))
ACTLAB_FUNCTION_OF_TWO(fmaxf, fmax(a, b))
#undef ACTLAB_FUNCTION_OF_TWO

template <class T, int K>
__device__ Dual<T, K> fabs(const Parts<T, K>& argument) {
  const auto x = Dual<T, K>::chained(argument.value, argument, 1);
  Dual<T, K> y = either(x, -x, x < 0 ? -x : x, true);
  y.value = ::fabs(x.value);
  return y;
}
template <class T, int K> __device__ Dual<T, K> fabsf(const Parts<T, K>& x) { return dual::fabs(x); }
template <class T, int K> __device__ Dual<T, K> abs(const Parts<T, K>& x) { return dual::fabs(x); }
template <class T, int K> __device__ Dual<T, K> absf(const Parts<T, K>& x) { return dual::fabs(x); }

}  // namespace actlab::dual
