// y = f(x, vector) and its gradients, for a vector along the last dimension, and for any view of x with no copy.
#pragma once

#include <algorithm>
#include <numeric>

#include "broadcast.cuh"
#include "broadcast_backward_kernel.cuh"
#include "views.cuh"

namespace actlab {

template <class X, class Y, class Formula>
void launch_broadcast(Formula formula, Tensor x, const Tensor& vector, const Tensor& y) {
  const BroadcastInput<Y> broadcast(elements<Y>(vector), vector.numel(), last_dimension_run(y), y.numel());
  if (lies_in_packs(x, y)) launch_loop(formula, elements<Y>(y), y, DenseInput<X>{elements<X>(x)}, broadcast);
  else launch_loop(formula, elements<Y>(y), y, strided<X>(x, y), broadcast);
}

template <class X, class Y, class Gradient>
void launch_broadcast_gradients(Gradient gradient, Tensor grad_y, Tensor x, const Tensor& vector,
                                const Tensor& grad_x, const Tensor& grad_vector) {
  constexpr int N = pack_size<Y>;
  const int64_t n = x.numel(), width = vector.numel();
  if (width == 0) return;
  const BroadcastInput<Y> broadcast(elements<Y>(vector), width, last_dimension_run(grad_x), n);
  const int64_t run = broadcast.run.value, row = width * run;

  // More visits a thread leave fewer sums to write and read again, but fewer threads to hide latency.
  const int64_t visits = std::clamp<int64_t>(n / N >> 17, 4, 64);
  const auto round_up = [](int64_t value, int64_t step) { return (value + step - 1) / step * step; };
  const int64_t period = std::min(round_up((n + visits - 1) / visits, std::lcm(row, N)), round_up(n, N));
  const Tensor sums = new_vector(x, sizeof(Y) == 8 ? ScalarType::Double : ScalarType::Float, period);
  const auto launch = [&](auto incoming, auto input) {
    if (n == 0) return;
    broadcast_backward_kernel<<<blocks_for(period, threads_per_block * N), threads_per_block, 0, current_stream(x)>>>(
        gradient, incoming, input, broadcast, elements<X>(grad_x), elements<Wide<Y>>(sums), n, period,
        incoming.aligned() && input.aligned());
  };
  if (lies_in_packs(grad_y, grad_x) && lies_in_packs(x, grad_x)) {
    launch(DenseInput<Y>{elements<Y>(grad_y)}, DenseInput<X>{elements<X>(x)});
  } else {
    launch(strided<Y>(grad_y, grad_x), strided<X>(x, grad_x));
  }

  dim3 block(run == 1 ? std::min<int64_t>(width, 32) : 1);
  while (2 * block.x * block.y <= 1024 && block.y * 4 < period / width) block.y *= 2;
  column_sums_kernel<<<blocks_for(width, block.x), block, 0, current_stream(x)>>>(
      elements<const Wide<Y>>(sums), elements<Y>(grad_vector), std::min(period, n) / row, width, broadcast.run);
}

}  // namespace actlab
