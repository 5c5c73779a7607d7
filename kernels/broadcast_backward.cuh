// The gradients of y = f(x + vector), under the names that cells know.
#pragma once

#include "broadcast_views.cuh"
#include "elementwise.cuh"

using actlab::broadcast_backward_kernel, actlab::column_sums_kernel;

template <class X, class Y, class Gradient>
void launch_broadcast_backward(Gradient gradient, const Tensor& grad_y, const Tensor& x, const Tensor& vector,
                               const Tensor& grad_x, const Tensor& grad_vector) {
  actlab::launch_broadcast_gradients<X, Y>(gradient, grad_y, x, vector, grad_x, grad_vector);
}
