// Swish: y = x * sigmoid(x) = x / (1 + exp(-x)).
#include "elementwise.cuh"
#include "fast_math.cuh"

// exp(89) overflows a float, so the exponent is clamped at 88. Past the clamp the quotient would
// grow with x, while the true value is below 1e-36: answer 0 there.
__device__ float swish_of(float x) {
  const float y = x / (1.0f + expf(fminf(-x, 88.0f)));
  return x < -88.0f ? 0.0f : y;
}

__global__ void swish_naive_kernel(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = swish_of(x[i]);
  }
}

Tensor swish_naive(Tensor input) {
  const Tensor x = dense_float32(input);
  Tensor y = output_like(x);
  const int64_t n = x.numel();
  if (n == 0) return y;
  swish_naive_kernel<<<blocks_for(n, 256), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n);
  return y;
}

// One thread, four elements.
__global__ void swish_float4_kernel(const float* x, float* y, int64_t n, bool aligned) {
  const int64_t first = 4 * (int64_t(blockIdx.x) * blockDim.x + threadIdx.x);
  if (aligned && first + 4 <= n) {
    const float4 in = *reinterpret_cast<const float4*>(x + first);
    const float4 out = make_float4(swish_of(in.x), swish_of(in.y), swish_of(in.z), swish_of(in.w));
    *reinterpret_cast<float4*>(y + first) = out;
  } else {
    // The tail, or an x that does not start on a 16-byte boundary.
#pragma unroll 1
    for (int64_t i = first; i < first + 4 && i < n; ++i) y[i] = swish_of(x[i]);
  }
}

Tensor swish_float4(Tensor input) {
  const Tensor x = dense_float32(input);
  Tensor y = output_like(x);  // fresh memory is always aligned
  const int64_t n = x.numel();
  if (n == 0) return y;
  swish_float4_kernel<<<blocks_for(n, 4 * 256), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n, is_aligned(x.data_ptr()));
  return y;
}

// The same clamp. It needs no test here, since fast_sigmoid(-88) is exactly 0.
struct Swish {
  __device__ float operator()(float x) const { return x * fast_sigmoid(fmaxf(x, -88.0f)); }
  __device__ double operator()(double x) const { return x * fast_sigmoid(x); }
};

// The sigmoid is computed again from x: that is cheaper than storing it and reading it back.
struct SwishGradient {
  template <class Real>
  __device__ Real operator()(Real grad_y, Real x) const {
    const Real s = fast_sigmoid(x);
    return grad_y * (s + x * s * (1 - s));
  }
};

ACTLAB_OPERATOR(swish_naive, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(swish_float4, "(Tensor x) -> Tensor")

// Registers swish(x), which is elementwise(Swish{}, x),
// and swish_backward(grad_y, x), which is elementwise_backward(SwishGradient{}, grad_y, x).
ACTLAB_ELEMENTWISE(swish, "(Tensor x) -> Tensor", Swish, SwishGradient)
