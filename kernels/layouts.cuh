// Brings tensors to one shape, dtype or memory order, by PyTorch's rules.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "torch_glue.cuh"

namespace actlab {

using Numbers = std::vector<int64_t>;

inline Tensor allocate_contiguous(const Tensor& beside, ScalarType dtype, const Numbers& sizes) {
  Numbers strides(sizes.size(), 1);
  for (size_t d = sizes.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * std::max<int64_t>(sizes[d - 1], 1);
  return allocate(beside, dtype, sizes.size(), sizes.data(), strides.data());
}

// Dense, with its dimensions in the order that those of x have in memory: what torch.empty_like gives.
inline Tensor output_for_view(const Tensor& x, ScalarType dtype) {
  if (is_dense(x)) return output_like(x, dtype);
  const auto sizes = x.sizes(), steps = x.strides();
  Numbers inner_first(x.dim()), strides(x.dim());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  for (int64_t next = 1; next < x.dim(); ++next) {
    for (int64_t other = next - 1, own = next; other >= 0; --other) {
      const int64_t a = inner_first[other], b = inner_first[own];
      if (steps[a] == 0 || steps[b] == 0) continue;  // a repeat says nothing of the order
      if (steps[a] < steps[b]) break;
      if (steps[a] > steps[b] || sizes[a] > sizes[b]) std::swap(inner_first[other], inner_first[own]), own = other;
    }
  }
  int64_t filled = 1;
  for (const int64_t d : inner_first) strides[d] = filled, filled *= std::max<int64_t>(sizes[d], 1);
  return allocate(x, dtype, x.dim(), sizes.data(), strides.data());
}

inline Tensor copied_into(const Tensor& to, const Tensor& from) {
  REQUIRE(aoti_torch_copy_(to.get(), from.get(), 0) == 0, out_of_memory(from));
  return to;
}

// x itself if its elements lie row after row, else a copy whose elements do.
inline Tensor contiguous(const Tensor& x) {
  if (x.is_contiguous()) return x;
  return copied_into(allocate_contiguous(x, x.scalar_type(), {x.sizes().begin(), x.sizes().end()}), x);
}

inline Tensor in_dtype(const Tensor& x, ScalarType dtype) {
  return x.scalar_type() == dtype ? x : copied_into(output_like(dense(x), dtype), x);
}

// The step in x's memory along dimension d of y, to whose shape it is broadcast.
inline int64_t stride_along(const Tensor& x, const Tensor& y, int64_t d) {
  d -= y.dim() - x.dim();
  return d < 0 || x.size(d) == 1 ? 0 : x.stride(d);
}

inline bool is_laid_out_like(const Tensor& x, const Tensor& y) {
  if (x.get() == y.get() || (x.numel() == y.numel() && x.is_contiguous() && y.is_contiguous())) return true;
  for (int64_t d = 0; d < y.dim(); ++d) {
    if (y.size(d) != 1 && stride_along(x, y, d) != y.stride(d)) return false;
  }
  return true;
}

inline Numbers broadcast_shape(std::initializer_list<const Tensor*> tensors) {
  Numbers shape;
  for (const Tensor* x : tensors) {
    const auto sizes = x->sizes();
    if (sizes.size() > shape.size()) shape.insert(shape.begin(), sizes.size() - shape.size(), 1);
    for (size_t d = 0, place = shape.size() - sizes.size(); d < sizes.size(); ++d, ++place) {
      if (shape[place] == 1) shape[place] = sizes[d];
      if (sizes[d] == 1 || sizes[d] == shape[place]) continue;
      std::string shapes;
      for (const Tensor* one : tensors) shapes += (shapes.empty() ? "" : " and ") + shape_name(*one);
      throw std::runtime_error("the shapes " + shapes + " cannot be broadcast together");
    }
  }
  return shape;
}

// x itself if its i-th element in memory goes with that of the dense y. Else a copy, broadcast if need be, whose does.
inline Tensor laid_out_like(const Tensor& x, const Tensor& y) {
  REQUIRE(y.sizes().equals(broadcast_shape({&x, &y})),
          "a tensor of shape " + shape_name(x) + " cannot be laid out like one of shape " + shape_name(y));
  return is_laid_out_like(x, y) ? x : copied_into(output_like(y, x.scalar_type()), x);
}

// The widest dtype. A 0-dimensional tensor counts only among its like.
inline ScalarType common_dtype(std::initializer_list<const Tensor*> tensors) {
  const bool has_dimensions = std::any_of(tensors.begin(), tensors.end(), [](const Tensor* x) { return x->dim() > 0; });
  std::optional<ScalarType> common;
  for (const Tensor* x : tensors) {
    dispatch(*x, [](auto) {});
    if (has_dimensions && x->dim() == 0) continue;
    const ScalarType own = x->scalar_type(), other = common.value_or(own);
    const bool has_double = own == ScalarType::Double || other == ScalarType::Double;
    common = own == other ? own : has_double ? ScalarType::Double : ScalarType::Float;
  }
  return *common;
}

// For a result of all these: laid out like the first that has its whole shape and is dense, or else contiguous.
inline Tensor output_for(std::initializer_list<const Tensor*> tensors) {
  const Numbers shape = broadcast_shape(tensors);
  const ScalarType dtype = common_dtype(tensors);
  for (const Tensor* x : tensors) {
    if (x->sizes().equals(shape) && is_dense(*x)) return output_like(*x, dtype);
  }
  return allocate_contiguous(**tensors.begin(), dtype, shape);
}

}  // namespace actlab
