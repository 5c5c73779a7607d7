// A tensor as rows, and how the kernels for rows read and write them.
#pragma once

#include "loop.cuh"

namespace actlab {

inline int64_t divide_up(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

inline int power_of_two_for(int64_t count, int most) {
  int power = 1;
  while (power < count && 2 * power <= most) power *= 2;
  return power;
}

template <class T>
struct Rows {
  T* data;
  Layout starts;
  int64_t step;  // from one element of a row to the next

  __device__ T* row(int64_t number) const { return data + starts.place(number).offset; }
};

// Rows that are equally far apart, as most are. Finding one takes a single instruction.
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, step;

  explicit Matrix(const Rows<const T>& rows) : data(rows.data), row_stride(rows.starts.strides[0]), step(rows.step) {}
  __device__ const T* row(int64_t number) const { return data + number * row_stride; }
  bool lies_in_packs() const { return step == 1 && is_aligned(data) && row_stride % pack_size<T> == 0; }
  bool is_contiguous(int64_t width) const { return step == 1 && is_aligned(data) && row_stride == width; }
};

template <class T>
struct OneElement {
  T value;

  __device__ friend Pack<Wide<T>, 1> widen(OneElement one) { return {::widen(one.value)}; }
};

// An aligned pack, or with N = 1 any element.
template <int N, class T>
__device__ auto load_elements(const T* from) {
  if constexpr (N == 1) return OneElement<T>{*from};
  else return load_pack<N>(from);
}

template <class T, int N>
__device__ void store_elements(T* to, const Pack<Wide<T>, N>& values) {
  if constexpr (N == 1) {
    store_one(to, values.value[0]);
  } else {  // where an address takes much arithmetic, nvcc turns store_pack into four stores
    Stored<T, N> stored;
    store_pack(reinterpret_cast<T*>(&stored), values);
    __stwb(reinterpret_cast<uint4*>(to), same_bits<uint4>(stored));
  }
}

// x as the rows of y along `dim`. If their starts take too many dimensions, x becomes a copy.
template <class T>
Rows<T> rows_of(Tensor& x, const Tensor& y, int64_t dim) {
  Layout starts{};
  for (int64_t d = y.dim() - 1; d >= 0; --d) {
    if (d != dim && !add_dimension(starts, y.size(d), stride_along(x, y, d))) {
      return rows_of<T>(x = laid_out_like(x, y), y, dim);
    }
  }
  starts.rank = std::max(starts.rank, 1);
  return {elements<T>(x), starts, y.dim() ? stride_along(x, y, dim) : 0};
}

// Likewise along the last dimension. If the rows are not equally far apart, x becomes a copy.
template <class T>
Matrix<T> matrix_of(Tensor& x, const Tensor& y) {
  const Rows<const T> rows = rows_of<const T>(x, y, y.dim() - 1);
  return rows.starts.rank == 1 ? Matrix<T>(rows) : matrix_of<T>(x = laid_out_like(x, y), y);
}

}  // namespace actlab
