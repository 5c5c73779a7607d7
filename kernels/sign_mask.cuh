// Forward and backward with one saved bit an element.
#pragma once

#include "elementwise.cuh"
#include "sign_views.cuh"

using actlab::element_of_bit, actlab::map_mask_byte, actlab::save_signs_kernel, actlab::use_signs_kernel;

// y = formula(x), and the mask of x > 0, which follows the memory order of y.
template <class Formula>
std::tuple<Tensor, Tensor> elementwise_saving_signs(Formula formula, const Tensor& x) {
  const Tensor y = actlab::output_for_view(x, x.scalar_type());
  return {y, actlab::map_saving_signs(formula, x, y)};
}

// grad_x = gradient(grad_y, x > 0), for a grad_y in the memory order of y.
template <class Gradient>
Tensor elementwise_using_signs(Gradient gradient, const Tensor& grad_y, const Tensor& signs) {
  return actlab::map_using_signs(gradient, grad_y, signs, output_like(grad_y));
}
