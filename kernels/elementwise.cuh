// The one loop that moves bytes for every activation: packs, tail, alignment, 64-bit indices.
#pragma once

#include "packs.cuh"
#include "torch_glue.cuh"

// Small blocks end sooner and make room for the next; 256 and 512 measured slower.
constexpr int threads_per_block = 128;

// An input with one element for each element of the output, in the same order.
template <class T>
struct Dense {
  const T* data;

  explicit Dense(const Tensor& x) : data(elements<T>(x)) {}
  bool aligned() const { return is_aligned(data); }
  __device__ Wide<T> at(int64_t i) const { return widen(data[i]); }
  template <int N>
  __device__ Stored<T, N> pack_at(int64_t i) const { return load_pack<N>(data + i); }
};

template <int N, class Formula, class Real, class... More>
__device__ Pack<Real, N> map_pack(Formula formula, const Pack<Real, N>& x, const More&... more) {
  Pack<Real, N> y;
#pragma unroll
  for (int k = 0; k < N; ++k) y.value[k] = formula(x.value[k], more.value[k]...);
  return y;
}

// Takes its packs as arguments, so that all their loads are under way before the first is needed.
template <class Formula, class... Packs>
__device__ auto map_stored(Formula formula, const Packs&... x) { return map_pack(formula, widen(x)...); }

template <class Formula, class T, class... Inputs>
__global__ void elementwise_kernel(Formula formula, T* y, int64_t n, bool aligned, Inputs... x) {
  constexpr int N = pack_size<T>;
  const int64_t first = thread_index() * N;
  if (aligned && first + N <= n) {
    store_pack(y + first, map_stored(formula, x.template pack_at<N>(first)...));
  } else {
    // The tail, or memory that does not start on a 16-byte boundary: one element at a time.
#pragma unroll 1
    for (int64_t i = first; i < first + N && i < n; ++i) y[i] = narrow<T>(formula(x.at(i)...));
  }
}

template <class T, class Formula, class... Inputs>
void launch_elementwise(Formula formula, const Tensor& y, Inputs... x) {
  const int64_t n = y.numel();
  if (n == 0) return;
  const unsigned blocks = blocks_for(n, threads_per_block * pack_size<T>);
  elementwise_kernel<<<blocks, threads_per_block, 0, current_stream(y)>>>(
      formula, elements<T>(y), n, (x.aligned() && ...), x...);
}

// y = formula(x), for any floating dtype and any view.
template <class Formula>
Tensor elementwise(Formula formula, const Tensor& input) {
  const Tensor x = dense(input);
  Tensor y = output_like(x);
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    launch_elementwise<T>(formula, y, Dense<T>(x));
  });
  return y;
}

// Kernels pair elements by their place in memory, so a gradient must be laid out like x.
inline void require_same_layout(const Tensor& grad_y, const Tensor& x, ScalarType dtype) {
  bool same = grad_y.scalar_type() == dtype && grad_y.sizes().equals(x.sizes());
  for (int64_t d = 0; same && x.numel() > 0 && d < x.dim(); ++d) {
    same = x.size(d) == 1 || grad_y.stride(d) == x.stride(d);
  }
  REQUIRE(same, "expected grad_y with the dtype and strides of y and shape " + shape_name(x) + ", got " +
                    dtype_name(grad_y) + " of shape " + shape_name(grad_y));
}

// grad_x = gradient(grad_y, x).
template <class Gradient>
Tensor elementwise_backward(Gradient gradient, const Tensor& grad_y, const Tensor& input) {
  const Tensor x = dense(input);
  require_same_layout(grad_y, x, x.scalar_type());
  Tensor grad_x = output_like(x);
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    launch_elementwise<T>(gradient, grad_x, Dense<T>(grad_y), Dense<T>(x));
  });
  return grad_x;
}
