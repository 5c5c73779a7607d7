// Runs a formula over tensors: the host side of elementwise_kernel.cuh, and all that a cell needs.
#pragma once

#include "activation.cuh"
#include "views.cuh"

using actlab::elementwise_kernel, actlab::map_pack, actlab::map_stored, actlab::threads_per_block;

template <class T>
struct Dense : actlab::DenseInput<T> {
  explicit Dense(const Tensor& x) : actlab::DenseInput<T>{elements<T>(x)} {}
};

template <class T, class Formula, class... Inputs>
void launch_elementwise(Formula formula, const Tensor& y, Inputs... x) {
  actlab::launch_loop(formula, elements<T>(y), y, x...);
}

// y = formula(x), for any floating dtype and any view.
template <class Formula>
Tensor elementwise(Formula formula, const Tensor& x) { return actlab::map_view(formula, x); }

// y = formula(a, b, ...), with broadcasting, and each tensor in any layout.
template <class Formula, class... Tensors>
Tensor elementwise(Formula formula, const Tensor& a, const Tensor& b, const Tensors&... more) {
  Tensor y = actlab::output_for({&a, &b, &more...});
  const auto converted = [&](const Tensor& x) { return actlab::in_dtype(x, y.scalar_type()); };
  dispatch(y, [&](auto type) {
    using T = decltype(type);
    actlab::launch_on_any_layout<T>(formula, elements<T>(y), y, converted(a), converted(b), converted(more)...);
  });
  return y;
}

// For a kernel that pairs elements by their place in memory.
inline void require_same_layout(const Tensor& grad_y, const Tensor& x, ScalarType dtype) {
  bool same = grad_y.scalar_type() == dtype && grad_y.sizes().equals(x.sizes());
  for (int64_t d = 0; same && x.numel() > 0 && d < x.dim(); ++d) {
    same = x.size(d) == 1 || grad_y.stride(d) == x.stride(d);
  }
  const auto layout = [](const Tensor& tensor) {
    std::string strides;
    for (int64_t stride : tensor.strides()) strides += (strides.empty() ? "" : ", ") + std::to_string(stride);
    return "shape " + shape_name(tensor) + " and strides (" + strides + (tensor.dim() == 1 ? ",)" : ")");
  };
  REQUIRE(same, "expected grad_y like y, with its dtype, " + layout(x) + ", got " + dtype_name(grad_y) + " of " +
                    layout(grad_y) + ": use torch.empty_like(y).copy_(grad_y)");
}

// grad_x = gradient(grad_y, x).
template <class Gradient>
Tensor elementwise_backward(Gradient gradient, const Tensor& grad_y, const Tensor& x) {
  return actlab::map_gradient(gradient, grad_y, x);
}
