// Training passes of an activation that is linear on each side of zero. Backward needs only the
// side, so forward saves one bit an element, and backward reads that in place of the whole input.
#pragma once

#include "elementwise.cuh"

// A thread owns one byte of the mask and the 8 elements behind it, so no byte has two writers.
// They are 8 / N packs, a stretch of `bytes` packs apart, which keeps every access coalesced.
template <int N>
__device__ int64_t element_of_bit(int64_t byte, int bit, int64_t bytes) {
  return (bit / N * bytes + byte) * N + bit % N;
}

// step(value, bit, mask) gives an element's result, and may read or set its bit of the mask.
template <class T, class Step>
__device__ void map_mask_byte(Step step, const T* x, T* y, unsigned& mask, int64_t n, bool aligned) {
  constexpr int N = pack_size<T>;
  const int64_t byte = thread_index(), bytes = (n + 7) / 8;
  if (aligned && element_of_bit<N>(byte, 7, bytes) < n) {
    Pack<Wide<T>, N> packs[8 / N];
#pragma unroll
    for (int p = 0; p < 8 / N; ++p) packs[p] = widen(load_pack<N>(x + element_of_bit<N>(byte, p * N, bytes)));
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) packs[bit / N].value[bit % N] = step(packs[bit / N].value[bit % N], bit, mask);
#pragma unroll
    for (int p = 0; p < 8 / N; ++p) store_pack(y + element_of_bit<N>(byte, p * N, bytes), packs[p]);
  } else {
#pragma unroll 1
    for (int bit = 0; bit < 8; ++bit) {
      const int64_t i = element_of_bit<N>(byte, bit, bytes);
      if (i < n) y[i] = narrow<T>(step(widen(x[i]), bit, mask));
    }
  }
}

template <class Formula, class T>
__global__ void save_signs_kernel(Formula formula, const T* x, T* y, uint8_t* signs, int64_t n,
                                  bool aligned) {
  if (thread_index() * 8 >= n) return;
  unsigned mask = 0;
  const auto step = [=](Wide<T> value, int bit, unsigned& bits) {
    bits |= unsigned(value > 0) << bit;
    return formula(value);
  };
  map_mask_byte(step, x, y, mask, n, aligned);
  signs[thread_index()] = mask;
}

template <class Gradient, class T>
__global__ void use_signs_kernel(Gradient gradient, const T* grad_y, T* grad_x, const uint8_t* signs,
                                 int64_t n, bool aligned) {
  if (thread_index() * 8 >= n) return;
  unsigned mask = signs[thread_index()];
  const auto step = [=](Wide<T> value, int bit, unsigned& bits) { return gradient(value, bool(bits >> bit & 1)); };
  map_mask_byte(step, grad_y, grad_x, mask, n, aligned);
}

// y = formula(x), and the mask of x > 0, which follows the memory order of y.
template <class Formula>
std::tuple<Tensor, Tensor> elementwise_saving_signs(Formula formula, const Tensor& input) {
  const Tensor x = dense(input);
  const int64_t n = x.numel();
  const Tensor y = output_like(x), signs = new_vector(x, ScalarType::Byte, (n + 7) / 8);
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    if (n == 0) return;
    save_signs_kernel<<<blocks_for(n, 8 * threads_per_block), threads_per_block, 0, current_stream(x)>>>(
        formula, elements<const T>(x), elements<T>(y), elements<uint8_t>(signs), n, is_aligned(x.data_ptr()));
  });
  return {y, signs};
}

// grad_x = gradient(grad_y, x > 0), for a grad_y in the memory order of y.
template <class Gradient>
Tensor elementwise_using_signs(Gradient gradient, const Tensor& grad_y, const Tensor& signs) {
  const int64_t n = grad_y.numel();
  REQUIRE(signs.scalar_type() == ScalarType::Byte && signs.is_contiguous() && signs.numel() == (n + 7) / 8,
          "expected signs of " + std::to_string((n + 7) / 8) + " contiguous uint8, got " + dtype_name(signs) +
              " of shape " + shape_name(signs));
  const Tensor grad_x = output_like(grad_y);
  dispatch(grad_y, [&](auto type) {
    using T = decltype(type);
    if (n == 0) return;
    use_signs_kernel<<<blocks_for(n, 8 * threads_per_block), threads_per_block, 0, current_stream(grad_y)>>>(
        gradient, elements<const T>(grad_y), elements<T>(grad_x), elements<const uint8_t>(signs), n,
        is_aligned(grad_y.data_ptr()));
  });
  return grad_x;
}
