// Runs a formula over tensors. This is all that a cell needs; the loop itself is in detail/loop.cuh.
#pragma once

#include "detail/activation.cuh"
#include "detail/loop.cuh"

// y = formula(x), for any floating dtype and any view.
template <class Formula>
Tensor elementwise(Formula formula, const Tensor& x) {
  const Tensor y = actlab::output_for_view(x, x.scalar_type());
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(formula, elements<T>(y), y, x);
  });
  return y;
}

// y = formula(a, b, ...), with broadcasting, and each tensor in any layout.
template <class Formula, class... Tensors>
Tensor elementwise(Formula formula, const Tensor& a, const Tensor& b, const Tensors&... more) {
  const Tensor y = actlab::output_for({&a, &b, &more...});
  const auto converted = [&](const Tensor& x) { return actlab::in_dtype(x, y.scalar_type()); };
  dispatch(y, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(formula, elements<T>(y), y, converted(a), converted(b), converted(more)...);
  });
  return y;
}

// grad_x = gradient(grad_y, x), however the two are laid out.
template <class Gradient>
Tensor elementwise_backward(Gradient gradient, const Tensor& grad_y, const Tensor& x) {
  actlab::require_gradient_of(x, grad_y, x.scalar_type());
  const Tensor grad_x = actlab::output_for_view(x, x.scalar_type());
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(gradient, elements<T>(grad_x), grad_x, grad_y, x);
  });
  return grad_x;
}

namespace actlab {

// x = formula(x). A view with gaps is quickest with its dimensions in the order of memory.
template <class Formula>
Tensor map_in_place(Formula formula, const Tensor& x) {
  dispatch(x, [&](auto type) { launch_in_place<decltype(type)>(formula, x); });
  return x;
}

}  // namespace actlab

// These come last, because their operators call the three functions above.
#include "detail/declarations.cuh"
#include "detail/signs.cuh"
