// The gradients of y = f(x + vector): the host side of broadcast_backward_kernel.cuh.
#pragma once

#include <algorithm>
#include <numeric>

#include "broadcast.cuh"
#include "broadcast_backward_kernel.cuh"
#include "elementwise.cuh"

using actlab::broadcast_backward_kernel, actlab::column_sums_kernel;

template <class X, class Y, class Gradient>
void launch_broadcast_backward(Gradient gradient, const Tensor& grad_y, const Tensor& x, const Tensor& vector,
                               const Tensor& grad_x, const Tensor& grad_vector) {
  constexpr int N = pack_size<Y>;
  const int64_t n = x.numel(), width = vector.numel();
  if (width == 0) return;
  const actlab::BroadcastInput<Y> broadcast(elements<Y>(vector), width, last_dimension_run(x), n);
  const int64_t run = broadcast.run.value, row = width * run;

  // More visits a thread leave fewer sums to write and read again, but fewer threads to hide latency.
  const int64_t visits = std::clamp<int64_t>(n / N >> 17, 4, 64);
  const auto round_up = [](int64_t value, int64_t step) { return (value + step - 1) / step * step; };
  const int64_t period = std::min(round_up((n + visits - 1) / visits, std::lcm(row, N)), round_up(n, N));
  const Tensor sums = new_vector(x, sizeof(Y) == 8 ? ScalarType::Double : ScalarType::Float, period);
  const actlab::DenseInput<Y> incoming{elements<Y>(grad_y)};
  const actlab::DenseInput<X> input{elements<X>(x)};
  if (n > 0) {
    broadcast_backward_kernel<<<blocks_for(period, threads_per_block * N), threads_per_block, 0, current_stream(x)>>>(
        gradient, incoming, input, broadcast, elements<X>(grad_x), elements<Wide<Y>>(sums), n, period,
        incoming.aligned() && input.aligned());
  }

  dim3 block(run == 1 ? std::min<int64_t>(width, 32) : 1);
  while (2 * block.x * block.y <= 1024 && block.y * 4 < period / width) block.y *= 2;
  column_sums_kernel<<<blocks_for(width, block.x), block, 0, current_stream(x)>>>(
      elements<const Wide<Y>>(sums), elements<Y>(grad_vector), std::min(period, n) / row, width, broadcast.run);
}
