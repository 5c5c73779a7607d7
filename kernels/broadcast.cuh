// A tensor as a vector along the last dimension of x: the host side of broadcast_input.cuh.
#pragma once

#include "broadcast_input.cuh"
#include "torch_glue.cuh"

using actlab::Divisor;

// In the memory of a dense x, the last index stays the same for `run` elements and then steps on.
inline int64_t last_dimension_run(const Tensor& x) {
  return x.dim() == 0 || x.size(x.dim() - 1) == 1 ? 1 : x.stride(x.dim() - 1);
}

inline void require_row_vector(const Tensor& x, const Tensor& vector, const char* name) {
  const int64_t width = x.dim() == 0 ? 1 : x.size(x.dim() - 1);
  const bool is_row = vector.dim() == 0 || vector.size(vector.dim() - 1) == vector.numel();
  const bool keeps_rank = vector.dim() <= x.dim();
  REQUIRE(is_row && keeps_rank && (vector.numel() == width || vector.numel() == 1),
          "expected " + name + " of shape " + (x.dim() ? "(" + std::to_string(width) + ",)" : "()") +
              " or a single value to go with x of shape " + shape_name(x) + ", got " + shape_name(vector));
}

template <class T>
struct Broadcast : actlab::BroadcastInput<T> {
  Broadcast(const Tensor& vector, const Tensor& x)
      : actlab::BroadcastInput<T>(elements<T>(vector), vector.numel(), last_dimension_run(x), x.numel()) {}
};
