// The gates of a transformer's MLP: y = activation(gate) * up, where gate and up are often two halves of one matrix.
#include <cuda_fp8.h>

#include "elementwise.cuh"
#include "reduce.cuh"

// One thread, one element. It reads two numbers and writes one.
__global__ void swiglu_naive_kernel(const float* gate, const float* up, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = gate[i] / (1.0f + expf(-gate[i])) * up[i];
  }
}

__global__ void geglu_naive_kernel(const float* gate, const float* up, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = gate[i] * normcdff(gate[i]) * up[i];
  }
}

// Those kernels pair elements by their place in memory, so a half of a matrix has to be copied first.
Tensor naive_gate(void (*kernel)(const float*, const float*, float*, int64_t), Tensor gate_input, Tensor up_input) {
  const Tensor gate = dense_float32(gate_input), up = actlab::laid_out_like(dense_float32(up_input), gate);
  Tensor y = output_like(gate);
  const int64_t n = y.numel();
  if (n == 0) return y;
  kernel<<<blocks_for(n, 256), 256, 0, current_stream(y)>>>(
      gate.const_data_ptr<float>(), up.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n);
  return y;
}

Tensor swiglu_naive(Tensor gate, Tensor up) { return naive_gate(swiglu_naive_kernel, gate, up); }
Tensor geglu_naive(Tensor gate, Tensor up) { return naive_gate(geglu_naive_kernel, gate, up); }

// SwiGLU as float8, with a scale for each 128 values. One block, one group; one thread, one element.
__global__ void swiglu_float8_naive_kernel(const float* gate, const float* up, uint8_t* values, float* scales) {
  const int64_t i = int64_t(blockIdx.x) * 128 + threadIdx.x;
  const float y = gate[i] / (1.0f + expf(-gate[i])) * up[i];
  const float largest = actlab::over_block(fabsf(y), [](float a, float b) { return fmaxf(a, b); });
  const float scale = fmaxf(largest / 448, FLT_MIN);
  values[i] = __nv_cvt_float_to_fp8(y / scale, __NV_SATFINITE, __NV_E4M3);
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}

std::tuple<Tensor, Tensor> swiglu_float8_naive(Tensor gate_input, Tensor up_input) {
  const Tensor gate = actlab::contiguous(dense_float32(gate_input));
  const Tensor up = actlab::laid_out_like(dense_float32(up_input), gate);
  actlab::Numbers shape = actlab::broadcast_shape({&gate});
  REQUIRE(!shape.empty() && shape.back() % 128 == 0, "expected rows of whole groups of 128, got " + shape_name(gate));
  shape.back() /= 128;
  const Tensor values = output_like(gate, ScalarType::Float8_e4m3fn);
  const Tensor scales = actlab::allocate_contiguous(gate, ScalarType::Float, shape);
  if (values.numel() == 0) return {values, scales};
  swiglu_float8_naive_kernel<<<blocks_for(values.numel(), 128), 128, 0, current_stream(gate)>>>(
      elements<float>(gate), elements<float>(up), elements<uint8_t>(values), elements<float>(scales));
  return {values, scales};
}

// The tuned ones read their inputs where they lie. Backward is one kernel, which computes the activation again.
template <class Real>
__device__ Real swiglu(Real gate, Real up) { return gate * sigmoid(gate) * up; }

template <class Real>
__device__ Real geglu(Real gate, Real up) { return gate * normcdf(gate) * up; }

// As gelu_tanh in catalog.cu.
template <class Real>
__device__ Real geglu_tanh(Real gate, Real up) {
  return gate * sigmoid(gate * (1.5957691216057308 + 0.07135481627260025 * gate * gate)) * up;
}

ACTLAB_OPERATOR(swiglu_naive, "(Tensor gate, Tensor up) -> Tensor")
ACTLAB_OPERATOR(geglu_naive, "(Tensor gate, Tensor up) -> Tensor")
ACTLAB_OPERATOR(swiglu_float8_naive, "(Tensor gate, Tensor up) -> (Tensor, Tensor)")
ACTLAB_ACTIVATION(swiglu, "(Tensor gate, Tensor up) -> Tensor")
ACTLAB_ACTIVATION(geglu, "(Tensor gate, Tensor up) -> Tensor")
ACTLAB_ACTIVATION(geglu_tanh, "(Tensor gate, Tensor up) -> Tensor")
