// The chain: y = hardtanh(gelu(tanh(swish(x + add_value)))), add_value running along the last dimension.
#include "chain.cuh"
#include "detail/broadcasting.cuh"
#include "elementwise.cuh"
#include "fast_math.cuh"

// `run` neighbours in memory share a column: 1 in an ordinary matrix, a whole column in a transposed one.
__global__ void fused_chain_naive_kernel(const float* x, const float* add_value, float* y, int64_t n,
                                         int64_t width, int64_t run) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) {
    y[i] = chain_of(x[i], add_value[i / run % width]);
  }
}

Tensor fused_chain_naive(Tensor input, Tensor add_value) {
  actlab::require_row_vector(input, add_value, "add_value");
  const Tensor x = dense_float32(input), row = dense_float32(add_value);
  Tensor y = output_like(x);
  const int64_t n = x.numel();
  if (n == 0) return y;
  fused_chain_naive_kernel<<<blocks_for(n, 256), 256, 0, current_stream(x)>>>(
      x.const_data_ptr<float>(), row.const_data_ptr<float>(), y.mutable_data_ptr<float>(), n,
      row.numel(), actlab::last_dimension_run(x));
  return y;
}

// T is the type of the result, which decides how many digits the functions must get right.
template <class T>
struct Chain {
  __device__ static Wide<T> squash(Wide<T> x) {
    if constexpr (sizeof(T) == 2) return actlab::tanh_approx(x);
    else return fast_tanh(x);
  }
  // The result lies between -0.11 and 0.85, where hardtanh changes nothing.
  __device__ Wide<T> operator()(Wide<T> x, Wide<T> add_value) const {
    const Wide<T> sum = x + add_value;
    const Wide<T> t = squash(sum * fast_sigmoid(sum));
    if constexpr (sizeof(T) == 2) return rough_unit_gelu(t);
    else return unit_gelu(t);
  }
};

// The chain rule, on values computed again from the input.
template <class T>
struct ChainGradient {
  __device__ Wide<T> operator()(Wide<T> grad_y, Wide<T> x, Wide<T> add_value) const {
    const Wide<T> sum = x + add_value, s = fast_sigmoid(sum), swish = sum * s, t = Chain<T>::squash(swish);
    return grad_y * unit_gelu_slope(t) * (1 - t * t) * (s + swish * (1 - s));
  }
};

ACTLAB_OPERATOR(fused_chain_naive, "(Tensor x, Tensor add_value) -> Tensor")
ACTLAB_ELEMENTWISE_WITH_ROW(fused_chain, "(Tensor x, Tensor add_value) -> Tensor", Chain, ChainGradient)
