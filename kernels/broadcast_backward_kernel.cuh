// Backward of y = f(x + vector) in one sweep: it writes the gradient of x, and sums that over rows
// for the gradient of the vector. No atomics, so the sum has the same bits on every run.
#pragma once

#include "broadcast_input.cuh"
#include "dense_input.cuh"

namespace actlab {

// A thread visits a pack every `period` elements. The period is a whole number of rows, so the
// thread stays in its columns, and keeps their part of the vector and their sums in registers.
template <class Gradient, class Incoming, class Input, class X, class Y>
__global__ void broadcast_backward_kernel(Gradient gradient, Incoming grad_y, Input x,
                                          BroadcastInput<Y> vector, X* grad_x, Wide<Y>* sums, int64_t n,
                                          int64_t period, bool aligned) {
  constexpr int N = pack_size<Y>;
  const int64_t first = thread_index() * N;
  if (first >= period) return;
  const auto added = vector.template pack_at<N>(first);
  Pack<Wide<Y>, N> sum{};
  int64_t i = first;
#pragma unroll 1
  for (; aligned && i + N <= n; i += period) {
    const auto result =
        actlab::map_stored(gradient, grad_y.template pack_at<N>(i), x.template pack_at<N>(i), added);
    store_pack(grad_x + i, result);
#pragma unroll
    for (int k = 0; k < N; ++k) sum.value[k] += result.value[k];
  }
  store_pack(sums + first, sum);
#pragma unroll 1
  for (; i < n; i += period) {
#pragma unroll 1
    for (int k = 0; k < N && i + k < n; ++k) {
      const Wide<Y> result = gradient(grad_y.at(i + k), x.at(i + k), vector.at(first + k));
      grad_x[i + k] = narrow<X>(result);
      sums[first + k] += result;
    }
  }
}

// Adds up what belongs to each column in sums[rows][width][run]. The threads of a block that share
// an x share a column.
template <class Y>
__global__ void column_sums_kernel(const Wide<Y>* sums, Y* total, int64_t rows, int64_t width, Divisor run) {
  __shared__ Wide<Y> parts[1024];
  const int64_t column = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const unsigned own = threadIdx.y * blockDim.x + threadIdx.x;
  Wide<Y> sum = 0;
#pragma unroll 8
  for (uint64_t term = threadIdx.y; column < width && term < rows * run.value; term += blockDim.y) {
    const uint64_t row = run.quotient(term);
    sum += sums[(row * (width - 1) + column) * run.value + term];
  }
  parts[own] = sum;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.y < half) parts[own] += parts[own + half * blockDim.x];
  }
  if (threadIdx.y == 0 && column < width) total[column] = narrow<Y>(parts[own]);
}

}  // namespace actlab
