// Where the elements of tensors lie. Brings them to one shape, dtype or memory order, by PyTorch's rules.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "strided_input.cuh"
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

// That in which x's elements are computed with.
inline ScalarType wide_dtype(const Tensor& x) {
  return x.scalar_type() == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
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

inline void require_gradient_of(const Tensor& x, const Tensor& grad_y, ScalarType dtype) {
  REQUIRE(grad_y.scalar_type() == dtype && grad_y.sizes().equals(x.sizes()),
          "expected grad_y like y, with its dtype and the shape " + shape_name(x) + ", got " + dtype_name(grad_y) +
              " of shape " + shape_name(grad_y));
}

// Adds the next dimension outwards. One that goes on in the same steps as the last counts as a part of that.
// False if there are too many.
inline bool add_dimension(Layout& layout, int64_t size, int64_t stride) {
  if (size == 1) return true;
  const int last = layout.rank - 1;
  if (last >= 0 && stride == int64_t(layout.sizes[last].value) * layout.strides[last]) {
    return layout.sizes[last] = Divisor(size * layout.sizes[last].value), true;
  }
  if (layout.rank == Layout::most_dimensions) return false;
  layout.sizes[layout.rank] = Divisor(size), layout.strides[layout.rank++] = layout.outermost_stride = stride;
  return true;
}

// x in the order of the dense y's memory. If that takes too many dimensions, x becomes a copy.
inline Layout layout_along(Tensor& x, const Tensor& y) {
  Layout layout{};
  for (int64_t filled = 1, d = 0; filled < y.numel(); filled *= y.size(d)) {
    for (d = 0; y.size(d) == 1 || y.stride(d) != filled;) ++d;
    if (!add_dimension(layout, y.size(d), stride_along(x, y, d))) return layout_along(x = laid_out_like(x, y), y);
  }
  layout.rank = std::max(layout.rank, 1);
  return layout;
}

// x in the order of its own indices, the last one innermost.
inline Layout layout_by_index(const Tensor& x) {
  Layout layout{};
  for (int64_t d = x.dim() - 1; d >= 0; --d) {
    REQUIRE(x.stride(d) != 0 || x.size(d) < 2 || x.numel() == 0, "cannot write to a view that repeats an element");
    REQUIRE(add_dimension(layout, x.size(d), x.stride(d)), "cannot write to a view with gaps in so many dimensions");
  }
  layout.rank = std::max(layout.rank, 1);
  return layout;
}

// The dense and aligned, which most are, need no index arithmetic.
inline bool lies_in_packs(const Tensor& x, const Tensor& y) {
  return is_laid_out_like(x, y) && is_aligned(x.data_ptr());
}

template <class T>
StridedInput<T> strided(Tensor& x, const Tensor& y) {
  const Layout layout = layout_along(x, y);
  return {elements<T>(x), layout};
}

// For an input that has neighbours side by side in another dimension than the output has. `found` is another's.
template <class T>
Tiles tiles_for(const StridedInput<T>& x, Tiles found = {}) {
  const Layout& layout = x.layout;
  int64_t row = 1;
  for (int d = 1; d < layout.rank && layout.strides[0] * sizeof(T) >= 32; ++d) {
    row *= layout.sizes[d - 1].value;
    if (layout.strides[d] == 1 && row >= 2 * Tiles::packs * pack_size<T>) return {row, pack_size<T>};
  }
  return found;
}

}  // namespace actlab
