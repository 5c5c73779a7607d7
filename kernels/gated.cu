// The gates of a transformer's MLP: y = activation(gate) * up, where gate and up are often two halves of one matrix.
#include "elementwise.cuh"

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
ACTLAB_ACTIVATION(swiglu, "(Tensor gate, Tensor up) -> Tensor")
ACTLAB_ACTIVATION(geglu, "(Tensor gate, Tensor up) -> Tensor")
ACTLAB_ACTIVATION(geglu_tanh, "(Tensor gate, Tensor up) -> Tensor")
