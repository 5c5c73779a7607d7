// Forward and backward with one saved bit an element: the host side of sign_mask_kernel.cuh.
#pragma once

#include "elementwise.cuh"
#include "sign_mask_kernel.cuh"

using actlab::element_of_bit, actlab::map_mask_byte, actlab::save_signs_kernel, actlab::use_signs_kernel;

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
