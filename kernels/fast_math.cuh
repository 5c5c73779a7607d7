// Functions cheap enough to hide behind memory traffic, within 1e-5 of the true value in float.
// Each has a double overload that calls the library.
#pragma once

#include "detail/instructions.cuh"

__device__ inline float fast_exp(float x) { return actlab::exp2_approx(x * 1.44269504f); }
__device__ inline double fast_exp(double x) { return exp(x); }

// exp(x) - 1 for x <= 0. Near zero the subtraction would cancel, so a short series takes over.
__device__ inline float fast_expm1(float x) {
  const float series = x * (1.0f + x * (1.0f / 2 + x * (1.0f / 6 + x * (1.0f / 24))));
  return x > -0.0625f ? series : fast_exp(x) - 1.0f;
}
__device__ inline double fast_expm1(double x) { return expm1(x); }

// Exactly 0 from x = -88 down, where the reciprocal falls below 2^-126 and is flushed.
__device__ inline float fast_sigmoid(float x) { return actlab::reciprocal_approx(1.0f + fast_exp(-x)); }
__device__ inline double fast_sigmoid(double x) { return 1.0 / (1.0 + exp(-x)); }

__device__ inline float fast_tanh(float x) {
  const float square = x * x;
  const float series = x * (1.0f + square * (-1.0f / 3 + square * (2.0f / 15)));
  const float elsewhere = 1.0f - 2.0f * actlab::reciprocal_approx(1.0f + fast_exp(2.0f * x));
  return fabsf(x) < 0.125f ? series : elsewhere;
}
__device__ inline double fast_tanh(double x) { return tanh(x); }

// Exact (erf) GELU for |x| <= 1 only: a least-squares fit at Chebyshev points, in powers of x * x.
__device__ inline float unit_gelu(float x) {
  const float s = x * x;
  const float p = 0.398942262f + s * (-0.0664897636f + s * (0.00996796414f +
                  s * (-0.00117047899f + s * 9.47677108e-05f)));
  return x * (0.5f + x * p);
}
// The same to 1e-4, a fifth of float16's finest step.
__device__ inline float rough_unit_gelu(float x) {
  const float s = x * x;
  return x * (0.5f + x * (0.3989255f + s * (-0.06598495f + s * 0.00843902f)));
}
__device__ inline double unit_gelu(double x) { return 0.5 * x * (1.0 + erf(x * 0.70710678118654752)); }

// The derivative of unit_gelu, fitted in the same way.
__device__ inline float unit_gelu_slope(float x) {
  const float s = x * x;
  const float p = 0.797884464f + s * (-0.265954345f + s * (0.0597760864f +
                  s * (-0.00930139516f + s * 0.000910828006f)));
  return 0.5f + x * p;
}
__device__ inline double unit_gelu_slope(double x) {
  return 0.5 * (1.0 + erf(x * 0.70710678118654752)) + x * exp(-0.5 * x * x) * 0.39894228040143268;
}
