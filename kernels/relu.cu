// ReLU: y = max(x, 0).
#include "elementwise.cuh"

// One thread, one element. "x < 0" is false for NaN, so NaN passes through, as in PyTorch.
__global__ void relu_naive_kernel(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = x[i] < 0.0f ? 0.0f : x[i];
  }
}

Tensor relu_naive(Tensor input) {
  const Tensor x = dense_float32(input);
  Tensor y = output_like(x);
  const int64_t n = x.numel();
  if (n == 0) return y;  // a launch needs at least one block
  relu_naive_kernel<<<blocks_for(n, 256), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n);
  return y;
}

// The formula alone, for the tuned loop that lesson 4 explains.
struct Relu {
  template <class Real>
  __device__ Real operator()(Real x) const { return x < 0 ? Real(0) : x; }
};

// Backward needs only whether x was positive, so forward saves one bit an element for it, as lesson 6 explains.
struct ReluGradient {
  template <class Real>
  __device__ Real operator()(Real grad_y, bool positive) const { return positive ? grad_y : Real(0); }
};

ACTLAB_OPERATOR(relu_naive, "(Tensor x) -> Tensor")

// Makes the tuned relu of these two structs, with its backward and its in-place form.
ACTLAB_ELEMENTWISE_WITH_SIGNS(relu, "(Tensor x) -> Tensor", Relu, ReluGradient)
