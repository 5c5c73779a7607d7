// SELU: y = scale * x above zero, else scale * alpha * (exp(x) - 1).
#include "elementwise.cuh"
#include "fast_math.cuh"

constexpr double selu_scale = 1.0507009873554805;
constexpr double selu_alpha = 1.6732632423543772;

// expm1f(x) is exp(x) - 1 without the subtraction, which near zero would leave no correct digit.
__global__ void selu_naive_kernel(const float* x, float* y, int64_t n) {
  const float scale = selu_scale, alpha = selu_alpha;
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = x[i] > 0.0f ? scale * x[i] : scale * alpha * expm1f(x[i]);
  }
}

Tensor selu_naive(Tensor input) {
  const Tensor x = dense_float32(input);
  Tensor y = output_like(x);
  const int64_t n = x.numel();
  if (n == 0) return y;
  selu_naive_kernel<<<blocks_for(n, 256), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n);
  return y;
}

// The scale as the sum of two floats. Rounded to one it is a hair too large, and would turn the
// largest finite result into infinity.
__device__ float scaled(float x) {
  constexpr float high = 1.0507009f, low = selu_scale - high;
  return fmaf(x, high, x * low);
}
__device__ double scaled(double x) { return selu_scale * x; }

struct Selu {
  template <class Real>
  __device__ Real operator()(Real x) const {
    const Real below_zero = Real(selu_scale * selu_alpha) * fast_expm1(x);
    return x > 0 ? scaled(x) : below_zero;
  }
};

struct SeluGradient {
  template <class Real>
  __device__ Real operator()(Real grad_y, Real x) const {
    const Real below_zero = Real(selu_scale * selu_alpha) * fast_exp(x);
    return grad_y * (x > 0 ? Real(selu_scale) : below_zero);
  }
};

ACTLAB_OPERATOR(selu_naive, "(Tensor x) -> Tensor")
ACTLAB_ELEMENTWISE(selu, "(Tensor x) -> Tensor", Selu, SeluGradient)
