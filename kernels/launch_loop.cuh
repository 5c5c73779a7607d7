// Launches the elementwise loop, on inputs that are read where they lie.
#pragma once

#include "elementwise_kernel.cuh"
#include "layouts.cuh"
#include "strided_input.cuh"

namespace actlab {

// Small blocks end sooner and let the next one start; 256 and 512 measured slower.
constexpr int threads_per_block = 128;

// `output` points into y, or into several tensors like it.
template <class Formula, class Output, class... Inputs>
void launch_loop(Formula formula, Output output, const Tensor& y, Inputs... x) {
  const int64_t n = y.numel();
  if (n == 0) return;
  const unsigned blocks = blocks_for(n, threads_per_block * pack_size_of<Output>);
  elementwise_kernel<<<blocks, threads_per_block, 0, current_stream(y)>>>(
      formula, output, n, (x.aligned() && ...), x...);
}

// Neighbouring dimensions that x crosses in equal steps count as one. If too many are left, x becomes a copy.
inline Layout layout_along(Tensor& x, const Tensor& y) {
  Layout layout{};
  int64_t size = 1, stride = 0;  // of the dimension under way
  for (int64_t filled = 1; filled < y.numel();) {
    int64_t d = 0;
    while (y.size(d) == 1 || y.stride(d) != filled) ++d;
    if (filled == 1 || stride_along(x, y, d) != size * stride) {
      if (++layout.rank > Layout::most_dimensions) return layout_along(x = laid_out_like(x, y), y);
      size = 1, stride = stride_along(x, y, d);
    }
    size *= y.size(d), filled *= y.size(d);
    layout.sizes[layout.rank - 1] = Divisor(size), layout.strides[layout.rank - 1] = stride;
  }
  layout.rank = std::max(layout.rank, 1);
  return layout;
}

template <class T>
StridedInput<T> strided(Tensor& x, const Tensor& y) {
  const Layout layout = layout_along(x, y);
  return {elements<T>(x), layout};
}

// Each x has the dtype of the dense y, and a shape that can be broadcast to y's.
template <class T, class Formula, class Output, class... Tensors>
void launch_on_any_layout(Formula formula, Output output, const Tensor& y, Tensors... x) {
  if ((is_laid_out_like(x, y) && ...)) launch_loop(formula, output, y, DenseInput<T>{elements<T>(x)}...);
  else launch_loop(formula, output, y, strided<T>(x, y)...);
}

}  // namespace actlab
