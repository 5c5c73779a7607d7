// Leaky ReLU: y = x above zero, else negative_slope * x.
#include <cfloat>

#include "elementwise.cuh"

__global__ void leaky_relu_naive_kernel(const float* x, float* y, int64_t n, float slope) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = x[i] > 0.0f ? x[i] : slope * x[i];
  }
}

Tensor leaky_relu_naive(Tensor input, double negative_slope, int64_t block_size) {
  REQUIRE(std::abs(negative_slope) <= FLT_MAX,
          "expected a negative_slope that is finite in float32, got " + number_name(negative_slope));
  REQUIRE(block_size >= 1 && block_size <= 1024,
          "expected a block_size from 1 to 1024, got " + std::to_string(block_size));
  const Tensor x = dense_float32(input);
  Tensor y = output_like(x);
  const int64_t n = x.numel();
  if (n == 0) return y;
  leaky_relu_naive_kernel<<<blocks_for(n, block_size), block_size, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n, float(negative_slope));
  return y;
}

// A slope that float cannot hold is applied in double: slow on most cards, so kept out of line.
struct Slope {
  double exact;
  float rounded;
  bool fits_float;

  explicit Slope(double slope) : exact(slope), rounded(slope), fits_float(slope == 0 || std::isnormal(rounded)) {
    REQUIRE(std::isfinite(slope), "expected a finite negative_slope, got " + number_name(slope));
  }
  __device__ __noinline__ static float in_double(double slope, float x) { return float(slope * x); }
  __device__ float operator*(float x) const { return fits_float ? rounded * x : in_double(exact, x); }
  __device__ double operator*(double x) const { return exact * x; }
};

struct LeakyRelu {
  Slope slope;

  template <class Real>
  __device__ Real operator()(Real x) const { return x > 0 ? x : slope * x; }
};

struct LeakyReluGradient {
  Slope slope;

  template <class Real>
  __device__ Real operator()(Real grad_y, bool positive) const { return positive ? grad_y : slope * grad_y; }
};

ACTLAB_OPERATOR(leaky_relu_naive, "(Tensor x, float negative_slope=0.01, int block_size=256) -> Tensor")
ACTLAB_ELEMENTWISE_WITH_SIGNS(leaky_relu, "(Tensor x, float negative_slope=0.01) -> Tensor", LeakyRelu,
                              LeakyReluGradient)
