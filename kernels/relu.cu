// ReLU: y = max(x, 0).
#include "elementwise.cuh"
#include "sign_mask.cuh"
#include "sign_views.cuh"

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

struct Relu {
  template <class Real>
  __device__ Real operator()(Real x) const { return x < 0 ? Real(0) : x; }
};

Tensor relu(Tensor x) { return elementwise(Relu{}, x); }

struct ReluGradient {
  template <class Real>
  __device__ Real operator()(Real grad_y, bool positive) const { return positive ? grad_y : Real(0); }
};

std::tuple<Tensor, Tensor> relu_with_signs(Tensor x) { return elementwise_saving_signs(Relu{}, x); }

Tensor relu_backward(Tensor grad_y, Tensor signs) {
  return elementwise_using_signs(ReluGradient{}, grad_y, signs);
}

// For what real models bring: a gradient with any strides, and inplace=True.
Tensor relu_backward_strided(Tensor grad_y, Tensor signs) {
  return actlab::map_using_signs(ReluGradient{}, grad_y, signs);
}

Tensor relu_in_place(Tensor x) { return actlab::map_in_place(Relu{}, x); }

Tensor relu_in_place_with_signs(Tensor x) { return actlab::map_saving_signs(Relu{}, x, x); }

ACTLAB_OPERATOR(relu_naive, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(relu, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(relu_with_signs, "(Tensor x) -> (Tensor, Tensor)")
ACTLAB_OPERATOR(relu_backward, "(Tensor grad_y, Tensor signs) -> Tensor")
ACTLAB_OPERATOR(relu_backward_strided, "(Tensor grad_y, Tensor signs) -> Tensor")
ACTLAB_OPERATOR(relu_in_place, "(Tensor(a!) x) -> Tensor(a!)")
ACTLAB_OPERATOR(relu_in_place_with_signs, "(Tensor(a!) x) -> Tensor")
